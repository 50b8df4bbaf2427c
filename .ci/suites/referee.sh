#!/usr/bin/env bash
# The referee checks every output record of some workloads, with kills, on our broker and on Apache Kafka.
set -euo pipefail
. .ci/kafka.sh

go build -o "$scratch/" ./bench/referee ./bench/workloads
runs=()
check() { # at once, as each run ends with a long wait for stragglers
  for workload; do
    "$scratch/referee" -brokers "$brokers" -workload "$workload" -records 3000000 -faults 2 "millrace=$scratch/workloads" &
    runs+=($!)
  done
}
start_millrace 24095
check aggregate stream-join
start_kafka 24096
check rekey-window table-join
for run in "${runs[@]}"; do wait "$run"; done
