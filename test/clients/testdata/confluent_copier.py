"""The copier of clients_test.go. Arguments: the broker, and its certificate or an empty string."""
import sys

from confluent_kafka import Consumer, Producer

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
common = {"bootstrap.servers": sys.argv[1]}
if sys.argv[2]:
    common |= {"security.protocol": "SASL_SSL", "ssl.ca.location": sys.argv[2], "sasl.mechanism": "SCRAM-SHA-512",
               "sasl.username": "ada", "sasl.password": "secret"}


def read_all(group, topic):
    consumer = Consumer(common | {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False})
    consumer.subscribe([topic])
    return consumer, consumer.consume(100 * len(CODECS), timeout=60)


for codec in CODECS:
    producer = Producer(common | {"compression.type": codec, "enable.idempotence": True})
    for i in range(100):
        producer.produce("in", f"{codec}-{i}-{'x' * 500}", f"k{i}")
    producer.flush()

producer = Producer(common | {"transactional.id": "copier"})
producer.init_transactions()
producer.begin_transaction()
for partition in range(3):
    producer.produce("out", "aborted", partition=partition)
producer.flush()
producer.abort_transaction()

consumer, messages = read_all("copier", "in")
producer.begin_transaction()
for message in messages:
    producer.produce("out", message.value(), message.key())
producer.send_offsets_to_transaction(consumer.position(consumer.assignment()), consumer.consumer_group_metadata())
producer.commit_transaction()
consumer.close()

consumer, messages = read_all("reader", "out")
for message in messages:
    print(message.value().decode())
consumer.close()
