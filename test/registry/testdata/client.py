"""Uses a registry through Confluent's client: client.py URL.

Standard input has the records that Go wrote, and the descriptors of the .proto files. Standard output has the records
that this program wrote. Each side checks what it reads.
"""

import base64
import datetime
import decimal
import json
import pathlib
import sys

from confluent_kafka.schema_registry import (
    Metadata, MetadataProperties, Schema, SchemaReference, SchemaRegistryClient, ServerConfig,
    header_schema_id_serializer, prefix_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, json_format, message_factory, timestamp_pb2  # noqa: F401 (fills the pool)


def connect():
    return SchemaRegistryClient({"url": sys.argv[1]})


def text(name):
    return (pathlib.Path(__file__).parent / name).read_text()


def refused(code, call, *args):
    try:
        call(*args)
    except SchemaRegistryError as e:
        assert e.error_code == code, e
    else:
        raise AssertionError(f"{call.__name__}{args} succeeded")


def manage():
    client = connect()
    old = Schema('"int"', "AVRO", metadata=Metadata(None, MetadataProperties({"release": "1"}), None))
    first = client.register_schema_full_response("managed", old)
    second = client.register_schema("managed", Schema('"long"', "AVRO"), normalize_schemas=True)
    client = connect()  # with nothing cached
    assert client.lookup_schema("managed", old).schema_id == first.schema_id
    assert client.get_schema_by_guid(first.guid).schema_str == '"int"'
    assert client.get_latest_version("managed").schema_id == second
    assert client.get_latest_with_metadata("managed", {"release": "1"}).version == 1
    assert client.get_versions("managed") == [1, 2]
    assert client.get_subjects(subject_prefix="man") == client.get_subjects_by_schema_id(second) == ["managed"]
    assert [v.version for v in client.get_schema_versions(second)] == [2]
    assert client.get_referenced_by("managed") == []
    assert sorted(client.get_schema_types()) == ["AVRO", "JSON", "PROTOBUF"] and client.get_contexts() == ["."]

    string = Schema('"string"', "AVRO")
    assert not client.test_compatibility("managed", string) and not client.test_compatibility_all_versions("managed", string)
    refused(409, client.register_schema, "managed", string)
    client.set_compatibility("managed", "NONE")
    assert client.get_compatibility("managed") == "NONE" and client.test_compatibility("managed", string)
    client.set_config("managed", ServerConfig(compatibility=client.get_config().compatibility_level))
    client.delete_config("managed")
    assert client.update_mode("managed", "READONLY") == client.get_mode("managed") == "READONLY"
    refused(42205, client.delete_subject, "managed")
    client.delete_mode("managed")
    assert client.get_global_mode() == "READWRITE"
    assert client.delete_version("managed", 2) == 2
    assert client.delete_subject("managed") == [1]
    client.delete_subject("managed", permanent=True)
    refused(40403, connect().get_schema, second)


def exchange():
    given = json.load(sys.stdin)
    pool = descriptor_pool.Default()
    for descriptor in given["Descriptors"]:
        pool.AddSerializedFile(base64.b64decode(descriptor))
    leg = message_factory.GetMessageClass(pool.FindMessageTypeByName("travel.Trip.Leg"))
    values = {
        "avro": {
            "card_id": "kårt", "amount": decimal.Decimal("-19.99"), "status": "PAID", "place": {"city": "Oslo"}, "counts": {"a": 2**40},
            "at": datetime.datetime(2030, 1, 2, 3, 4, 5, 678901, datetime.timezone.utc),
        },
        "bytes": b"\x00raw bytes",
        "json": {"item": "té", "count": 3},
        "protobuf": json_format.Parse('{"toStop": {"name": "Oslo"}, "at": "2030-01-02T03:04:05Z", "delay": "-4"}', leg()),
    }

    client = connect()
    readers = {
        "avro": AvroDeserializer(client), "bytes": AvroDeserializer(client),
        "json": JSONDeserializer(None, schema_registry_client=client), "protobuf": ProtobufDeserializer(leg, {}, client),
    }
    for record in given["Records"]:
        headers = [("__value_schema_id", base64.b64decode(record["Header"]))] if record["Header"] else []
        context = SerializationContext("go-" + record["Format"], MessageField.VALUE, headers)
        value = readers[record["Format"]](base64.b64decode(record["Value"]), context)
        assert value == values[record["Format"]], (record, value)

    client = connect()
    client.register_schema("py-place", Schema(text("place.avsc"), "AVRO"))
    client.register_schema("py-count", Schema('{"type": "integer", "minimum": 1}', "JSON"))
    payment = Schema(text("payment.avsc"), "AVRO", [SchemaReference("geo.Place", "py-place", 1)])
    order = Schema(text("order.schema.json"), "JSON", [SchemaReference("count.json", "py-count", 1)])
    written = []
    for place in prefix_schema_id_serializer, header_schema_id_serializer:
        conf = {"schema.id.serializer": place}
        writers = {
            "avro": AvroSerializer(client, payment, conf=conf), "bytes": AvroSerializer(client, '"bytes"', conf=conf),
            "json": JSONSerializer(order, client, conf=conf), "protobuf": ProtobufSerializer(leg, client, conf),
        }
        for name, write in writers.items():
            context = SerializationContext("py-" + name, MessageField.VALUE, [])
            value = write(values[name], context)
            header = dict(context.headers).get("__value_schema_id", b"")
            written.append({"Format": name, "Value": base64.b64encode(value).decode(), "Header": base64.b64encode(header).decode()})
    json.dump(written, sys.stdout)


manage()
exchange()
