#!/usr/bin/env bash
# The schema registry and the serdes against Confluent's Python client, Apache Avro's Java checker and Apache Kafka.
set -euo pipefail
source .ci/kafka.sh
data=test/registry/testdata
tools=${XDG_CACHE_HOME:-$HOME/.cache}/millrace-registry-$(cat $data/pom.xml $data/requirements.txt | cksum | cut -d' ' -f1)

if [ ! -e "$tools/ready" ]; then
  mkdir -p "$tools" && cp $data/pom.xml "$tools"
  mvn -q -B -f "$tools/pom.xml" dependency:copy-dependencies -DoutputDirectory=lib
  python3 -m venv "$tools/python"
  "$tools/python/bin/pip" install -q --disable-pip-version-check -r $data/requirements.txt
  touch "$tools/ready"
fi

start_kafka 26392
AVRO_CLASSPATH="$tools/lib/*" CONFLUENT_PYTHON="$tools/python/bin/python" KAFKA_BROKER=$brokers \
  go test -tags external -count 1 -timeout 5m ./test/registry "$@"
