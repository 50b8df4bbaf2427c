#!/usr/bin/env bash
# Other people's Kafka clients, and Kafka's own tools, against our broker.
set -euo pipefail
cache=${XDG_CACHE_HOME:-$HOME/.cache}/millrace-clients
requirements=test/clients/testdata/requirements.txt

if ! command -v kcat >/dev/null; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root apt-get install -y -qq kcat
fi
[ -x "$cache/python/bin/pip" ] || python3 -m venv "$cache/python"
"$cache/python/bin/pip" install -q --disable-pip-version-check -r $requirements
mvn -q -B -f bench/peers/kafka/pom.xml dependency:build-classpath -Dmdep.outputFile="$cache/classpath"
bench/peers/run tool TopicCommand --version # builds the tools before tests race to

PATH=$cache/python/bin:$PATH CLASSPATH=$(cat "$cache/classpath") go test -tags external -count=1 -parallel 4 ./test/clients "$@"
