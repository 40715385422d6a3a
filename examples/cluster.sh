#!/bin/sh
# Runs a cluster of three local nodes until Ctrl-C: cluster.sh [WAGGLE [DIR]]
set -eu
waggle=${1:-waggle}
dir=${2:-waggle-cluster}
mkdir -p "$dir"

pids=
stop() {
	trap '' INT TERM
	for pid in $pids; do kill "$pid" 2>/dev/null || true; done
	wait
}
trap stop EXIT
trap 'exit 0' INT TERM

for n in 1 2 3; do
	"$waggle" serve --node "node$n" --data "$dir/node$n" \
		--listen "127.0.0.1:$((5671 + n))" --http "127.0.0.1:$((8160 + n))" \
		--cluster "127.0.0.1:$((7944 + 2 * n))" --join 127.0.0.1:7946 --expect 3 >"$dir/node$n.log" 2>&1 &
	pids="$pids $!"
	last=$!
done

n=0
for pid in $pids; do
	n=$((n + 1))
	until grep -q 'serving clients' "$dir/node$n.log"; do
		for other in $pids; do
			kill -0 "$other" 2>/dev/null || { tail -n 3 "$dir"/node?.log >&2; exit 1; }
		done
		sleep 0.2
	done
	echo "node$n  amqp://127.0.0.1:$((5671 + n))  http://127.0.0.1:$((8160 + n))  process $pid"
done

cat <<TEXT

Data and logs are in $dir. In another terminal, try:

  $waggle cluster status
  $waggle send orders hello --url http://127.0.0.1:8163
  kill -9 $last
  $waggle receive orders --count 1

Ctrl-C stops the nodes.
TEXT
wait
