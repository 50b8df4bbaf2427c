# Sourced by a suite. Servers started here are stopped, and their data removed, when the suite exits.
#
#   start_kafka [PORT]             Apache Kafka on PORT (19092) and PORT+100; KAFKA_SETTINGS adds to its configuration
#   start_millrace PORT [FLAG...]  our broker
#   stop_servers                   stops them early
#
# Each leaves the address in $brokers. $scratch is a folder for the suite's own files.

scratch=$(mktemp -d)
server_pids=()
trap 'stop_servers; rm -rf "$scratch"' EXIT

start_kafka() {
  port_is_free $((${1:-19092} + 100)) || return
  start_server "${1:-19092}" bench/peers/run broker "$scratch/kafka-${1:-19092}" "${1:-19092}"
}

start_millrace() {
  [ -x "$scratch/millrace" ] || go build -o "$scratch/millrace" ./cmd/millrace
  start_server "$1" "$scratch/millrace" serve --data "$scratch/millrace-$1" --listen "127.0.0.1:$1" "${@:2}"
}

listening() { (: <"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

port_is_free() {
  if listening "$1"; then
    echo "port $1 is in use" >&2
    return 1
  fi
}

# start_server PORT COMMAND... returns once the port takes connections. Kafka's first start includes its download.
start_server() {
  local port=$1 log=$scratch/$1.log deadline=$((SECONDS + 600))
  port_is_free "$port" || return
  "${@:2}" >"$log" 2>&1 &
  local pid=$!
  server_pids+=("$pid")
  until listening "$port"; do
    if ! kill -0 "$pid" 2>/dev/null || ((SECONDS > deadline)); then
      echo "nothing came up on port $port:" >&2
      tail -n 40 "$log" >&2
      return 1
    fi
    sleep 0.1
  done
  brokers=127.0.0.1:$port
}

stop_servers() {
  local pid
  for pid in "${server_pids[@]}"; do
    kill -9 "$pid" 2>/dev/null || true
    wait "$pid" 2>/dev/null || true
  done
  server_pids=()
}
