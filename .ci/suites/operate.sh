#!/usr/bin/env bash
# The command line, a migration and the REST proxy against Apache Kafka, and the console in Chromium.
set -euo pipefail
source .ci/kafka.sh
if ! command -v chromium >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium >/dev/null
fi
go test -tags external -count 1 -timeout 3m ./test/console

start_kafka 29592
KAFKA_BROKER=$brokers go test -count 1 -timeout 5m -parallel 5 -run TestScripts ./cmd/millrace
KAFKA_BROKER=$brokers go test -count 1 -timeout 3m ./internal/restproxy
