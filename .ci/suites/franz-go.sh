#!/usr/bin/env bash
# franz-go's own integration tests against our broker, on both transaction versions.
set -euo pipefail
. .ci/kafka.sh

go test -c -o "$scratch/kgo.test" github.com/twmb/franz-go/pkg/kgo

# check PATTERN fails on a skip too, but for the group protocols that we do not offer, and a test for old brokers.
check() {
  if ! KGO_SEEDS=$brokers KGO_TEST_RF=1 KGO_TEST_RECORDS=50000 KGO_LOG_LEVEL=none \
    "$scratch/kgo.test" -test.v -test.timeout 5m -test.parallel 8 -test.run "$1" >"$scratch/output" 2>&1; then
    grep -v '^=== \|deleting ' "$scratch/output" | tail -n 200
    return 1
  fi
  echo "$(grep -c -e '--- PASS' "$scratch/output") passed"
  if grep -e '--- SKIP' "$scratch/output" | grep -v '848\|Share\|BrokerTooOld'; then return 1; fi
}

start_millrace 24092
check '^Test(GroupETL|TxnEtl|GroupSimple|Client_Produce|Consume|Issue|Pause|AddRemove|DirectPartition|Pooling|HookPoll|Ping|UnknownGroup)'
start_millrace 24093 --transaction-version 1
check '^TestTxnEtl'
