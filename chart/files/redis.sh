# Starts the bundled Redis, and sees to it that only one serves at a time.
ask() {
  host=$1
  shift
  timeout 3 redis-cli -h "$host" -p "$REDIS_PORT" "$@" 2>/dev/null | tr -d '\r'
}
info() { ask "$1" info | sed -n "s/^$2://p"; }
# Its clients then connect to the Service again.
retire() { printf 'config set port 0\nclient kill type normal\nclient kill type pubsub\n' | ask "$1" >/dev/null; }

take_over_from() {
  give_up=$(($(date +%s) + 20))
  until [ "$(info "$REDIS_SELF" master_link_status)" = up ]; do
    if [ "$(date +%s)" -gt $give_up ] || [ -z "$(info "$1" role)" ]; then
      echo "The data of $1 could not be copied, so this Redis starts again without it"
      retire "$1"
      kill $$
      exit
    fi
    sleep 0.2
  done
  retire "$1"
  ask "$REDIS_SELF" replicaof no one >/dev/null
}

# A node whose kubelet has died keeps this process, and its connections, after the pod has been replaced.
give_way_to_a_newer_one() {
  while sleep 2 && kill -0 $$ 2>/dev/null; do
    ours=$(info "$REDIS_SELF" uptime_in_seconds)
    theirs=$(info "$REDIS_SERVICE" uptime_in_seconds)
    if [ "$ours" ] && [ "$theirs" ] && [ "$theirs" -lt "$ours" ]; then
      echo "A newer Redis answers at $REDIS_SERVICE, so this one stops serving"
      retire "$REDIS_SELF"
    fi
  done
}

# It outlasts a restart of the container. A pod that has had its turn takes nothing back from its successor.
has_served=$TMPDIR/redis-$REDIS_SELF-has-served
while [ -e "$has_served" ] && [ "$(info "$REDIS_SERVICE" role)" ]; do sleep 1; done

predecessor=$(ask "$REDIS_SERVICE" client info | sed -n 's/.* laddr=\([^ ]*\):[0-9]* .*/\1/p' | tr -d '[]')
if [ "$predecessor" ]; then
  ask "$predecessor" config set repl-diskless-sync-delay 0 >/dev/null
  # So the first copy is complete. Should we fail, it carries on.
  ask "$predecessor" client pause 40000 write >/dev/null
fi
{
  [ -z "$predecessor" ] || take_over_from "$predecessor"
  touch "$has_served"
  give_way_to_a_newer_one
} &

# On standard input and in hexadecimal, the password is in no process's arguments and needs no quoting.
password=$(printf %s "$REDISCLI_AUTH" | od -An -v -tx1 | tr -d '\n' | sed 's/ /\\x/g')
# Along with its backlog, Redis forgets that it was a replica. Workers would suspect a failover, and lost writes.
exec redis-server - <<END
bind $REDIS_BIND
port $REDIS_PORT
requirepass "$password"
masterauth "$password"
save ""
maxmemory-policy noeviction
repl-diskless-load swapdb
repl-backlog-ttl 1
${predecessor:+replicaof $predecessor $REDIS_PORT}
END
