#!/bin/sh
# Stops the broker on removal, which dpkg calls "remove" and rpm "0", but not
# on an upgrade. Messages in /var/lib/waggle are never deleted.
set -e
case "$1" in
remove | 0)
	if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
		systemctl disable --now waggle.service
	fi
	;;
esac
