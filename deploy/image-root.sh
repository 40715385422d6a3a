#!/bin/sh
# Lays out the image's whole file system in the directory $1.
set -eu
mkdir -p "$1/usr/bin" "$1/etc/waggle" "$1/etc/ssl/certs" "$1/var/lib/waggle"
CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o "$1/usr/bin/waggle" ./cmd/waggle
cp deploy/waggle.yaml "$1/etc/waggle/"
# For bridges and OpenID Connect over TLS.
cp /etc/ssl/certs/ca-certificates.crt "$1/etc/ssl/certs/"
chmod -R a+rX "$1"
