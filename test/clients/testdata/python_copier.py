"""The copier of clients_test.go. Arguments: the broker, and its certificate or an empty string."""
import itertools
import sys

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
common = dict(bootstrap_servers=sys.argv[1])
if sys.argv[2]:
    common |= dict(security_protocol="SASL_SSL", ssl_cafile=sys.argv[2], sasl_mechanism="SCRAM-SHA-256",
                   sasl_plain_username="ada", sasl_plain_password="secret")


def read_all(group, topic):
    consumer = KafkaConsumer(topic, group_id=group, auto_offset_reset="earliest", enable_auto_commit=False,
                             isolation_level="read_committed", **common)
    messages = list(itertools.islice(consumer, 100 * len(CODECS)))
    consumer.close()
    return messages


for codec in CODECS:
    producer = KafkaProducer(compression_type=None if codec == "none" else codec, **common)
    for i in range(100):
        producer.send("in", f"{codec}-{i}-{'x' * 500}".encode(), f"k{i}".encode())
    producer.close()

producer = KafkaProducer(transactional_id="copier", **common)
producer.init_transactions()
producer.begin_transaction()
for partition in range(3):
    producer.send("out", b"aborted", partition=partition)
producer.flush()
producer.abort_transaction()

offsets = {}
producer.begin_transaction()
for message in read_all("copier", "in"):
    producer.send("out", message.value, message.key)
    offsets[TopicPartition("in", message.partition)] = OffsetAndMetadata(message.offset + 1, "", -1)
producer.send_offsets_to_transaction(offsets, "copier")
producer.commit_transaction()
producer.close()

for message in read_all("reader", "out"):
    print(message.value.decode())
