#!/usr/bin/env bash
# The command line, a migration, ACLs and the REST proxy against Apache Kafka, and the console in Chromium.
set -euo pipefail
source .ci/kafka.sh
if ! command -v chromium >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends chromium >/dev/null
fi
go test -tags external -count 1 -timeout 3m ./test/console

KAFKA_SETTINGS='listeners=PLAINTEXT://127.0.0.1:29592,CONTROLLER://127.0.0.1:29692,SASL_PLAINTEXT://127.0.0.1:29593
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_pipeline="secret";' \
  start_kafka 29592
go test -tags external -count 1 -timeout 3m ./test/acls -open "$brokers" -guarded 127.0.0.1:29593
KAFKA_BROKER=$brokers go test -count 1 -timeout 5m -parallel 5 -run TestScripts ./cmd/millrace
KAFKA_BROKER=$brokers go test -count 1 -timeout 3m ./internal/restproxy
