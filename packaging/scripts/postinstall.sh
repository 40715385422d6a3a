#!/bin/sh
# Creates the service's user. A first install starts nothing; an upgrade
# restarts the broker if it is running.
set -e
if command -v systemd-sysusers >/dev/null 2>&1; then
	systemd-sysusers ${DPKG_ROOT:+"--root=$DPKG_ROOT"} waggle.conf
	systemd-tmpfiles ${DPKG_ROOT:+"--root=$DPKG_ROOT"} --create waggle.conf
fi
if [ -z "$DPKG_ROOT" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart waggle.service
fi
