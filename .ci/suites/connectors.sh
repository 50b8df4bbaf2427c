#!/usr/bin/env bash
# The sinks against real OpenSearch and PostgreSQL. The tests start and stop both, since they also restart them.
set -euo pipefail
if ! compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y postgresql >/dev/null
fi
go test -tags external -count 1 -timeout 10m ./test/connectors/
