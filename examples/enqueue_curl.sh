#!/bin/sh
# ORCHESTRATOR_SERVER=http://127.0.0.1:8080 ORCHESTRATOR_API_TOKEN=... sh examples/enqueue_curl.sh NODE [ID]
set -eu
node=${1:?name a node}
# The same id returns the same command, however that ended. To try again, give another.
id=${2:-replace-$node}

# The token goes on standard input, since other users can see a process's arguments.
call() {
  echo "Authorization: Bearer $ORCHESTRATOR_API_TOKEN" | curl --silent --show-error --fail-with-body --header @- "$@"
}

call "$ORCHESTRATOR_SERVER/v1/commands" --data "{\"id\": \"$id\", \"candidates\": [\"$node\"], \"launch\": true}"
echo
while status=$(call "$ORCHESTRATOR_SERVER/v1/commands/$id"); do
  case $status in *'"finishedAt"'*) break ;; esac
  sleep 1
done
echo "$status"
case $status in *'"phase":"Succeeded"'*) ;; *) exit 1 ;; esac
