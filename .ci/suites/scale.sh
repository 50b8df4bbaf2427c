#!/usr/bin/env bash
# The broker's memory, idle and with 10,000 partitions and 1,000 connections.
set -euo pipefail
. .ci/kafka.sh

start_millrace 24094
go test -tags external -count 1 -v ./test/scale -broker "$brokers" -pid "${server_pids[0]}"
