#!/usr/bin/env bash
# Runs COMMAND with GASTRORISK_TEST_SERVER set to the base URL of a new, empty HAPI FHIR server,
# stops the server and exits with COMMAND's status. Requires Java 25 and Maven 3.10.
set -euo pipefail

if (($# == 0)); then
  echo "usage: $0 COMMAND [ARGUMENT...]" >&2
  exit 2
fi

readonly STARTUP_TIMEOUT_SECONDS=600
project_directory=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
target_directory=$project_directory/target
classpath_file=$target_directory/classpath.txt
build_stamp=$target_directory/build.stamp

build_if_stale() {
  if [[ -f $build_stamp &&
    -z $(find "$project_directory/pom.xml" "$project_directory/src" -newer "$build_stamp") ]]; then
    return
  fi
  # Transitive POMs declare third-party repositories, from which no artifact is required.
  mvn --batch-mode --quiet --ignore-transitive-repositories --file "$project_directory/pom.xml" \
    compile dependency:build-classpath -Dmdep.outputFile="$classpath_file" >&2
  touch "$build_stamp"
}

start_server() {
  run_directory=$(mktemp -d "$target_directory/run.XXXXXX")
  "${JAVA_HOME:+$JAVA_HOME/bin/}java" -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xms1g -Xmx4g \
    -Dorg.slf4j.simpleLogger.defaultLogLevel=warn \
    -cp "$target_directory/classes:$(<"$classpath_file")" gastrorisk.hapi.HapiServer 0 \
    </dev/null >"$run_directory/stdout" 2>"$run_directory/server.log" &
  server_pid=$!
  trap stop_server EXIT
}

stop_server() {
  kill "$server_pid" 2>/dev/null || true
  wait "$server_pid" 2>/dev/null || true
  mv "$run_directory/server.log" "$target_directory/server.log"
  rm -r "$run_directory"
}

abort_startup() {
  tail -n 50 "$run_directory/server.log" >&2
  echo "$1; see $target_directory/server.log" >&2
  exit 1
}

# Sets base_url. The server prints it after the servlet is initialized and the port is bound.
wait_for_server() {
  local deadline=$((SECONDS + STARTUP_TIMEOUT_SECONDS))
  until base_url=$(grep -sx 'http://127\.0\.0\.1:[0-9]*/fhir' "$run_directory/stdout"); do
    kill -0 "$server_pid" 2>/dev/null || abort_startup "HAPI exited during start-up"
    ((SECONDS < deadline)) || abort_startup "HAPI did not start in $STARTUP_TIMEOUT_SECONDS seconds"
    sleep 0.5
  done
}

build_if_stale
start_server
wait_for_server
GASTRORISK_TEST_SERVER=$base_url "$@"
