#!/usr/bin/env bash
# Copies of a program under faults, on our broker and on Apache Kafka. For the long run: chaos.sh -faults 1000
set -euo pipefail
if (($#)); then
  exec go test -tags external -count 1 -v -timeout 0 ./test/chaos -run 'TestMillrace|TestKafka' -kafka-nodes 3 -overflow "$@"
fi
go test -tags external -count 1 -v -timeout 15m ./test/chaos -skip TestKafka/v1 -faults 30
