#!/bin/sh
# Removes the last pod of the StatefulSet without losing a message: drains its
# node, scales down by one, and deletes its volume, which can never rejoin.
# Arguments go to kubectl, as in: scale-down.sh --namespace shop
# If it stops during the drain, nothing has been removed: run it again.
set -eu

replicas=$(kubectl "$@" get statefulset waggle -o 'jsonpath={.spec.replicas}')
if [ "$replicas" -le 3 ]; then
	echo "With fewer than 3 nodes the cluster could not survive the loss of one; it has $replicas." >&2
	exit 1
fi
last=$((replicas - 1))

kubectl "$@" exec waggle-0 -- waggle cluster drain "waggle-$last"
kubectl "$@" scale statefulset waggle --current-replicas="$replicas" --replicas="$last"
kubectl "$@" delete persistentvolumeclaim "data-waggle-$last"
