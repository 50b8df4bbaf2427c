#!/usr/bin/env bash
# The schema registry and the serdes against Confluent's Python client, Apache Avro's Java checker and Apache Kafka.
set -euo pipefail
data=test/registry/testdata
tools=${XDG_CACHE_HOME:-$HOME/.cache}/millrace-registry-$(cat $data/pom.xml $data/requirements.txt | cksum | cut -d' ' -f1)
port=${REGISTRY_KAFKA_PORT:-19392}
scratch=$(mktemp -d)

bench/peers/run broker "$scratch/kafka" "$port" >"$scratch/kafka.log" 2>&1 &
kafka=$!
trap 'kill -9 $kafka 2>/dev/null; wait $kafka 2>/dev/null || true; rm -rf "$scratch"' EXIT

if [ ! -e "$tools/ready" ]; then
  mkdir -p "$tools" && cp $data/pom.xml "$tools"
  mvn -q -B -f "$tools/pom.xml" dependency:copy-dependencies -DoutputDirectory=lib
  python3 -m venv "$tools/python"
  "$tools/python/bin/pip" install -q --disable-pip-version-check -r $data/requirements.txt
  touch "$tools/ready"
fi

until (exec 3<>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
  if ! kill -0 $kafka 2>/dev/null || ((SECONDS > 600)); then cat "$scratch/kafka.log"; exit 1; fi
  sleep 0.5
done

AVRO_CLASSPATH="$tools/lib/*" CONFLUENT_PYTHON="$tools/python/bin/python" KAFKA_BROKER="127.0.0.1:$port" \
  go test -tags external -count 1 -timeout 5m ./test/registry "$@"
