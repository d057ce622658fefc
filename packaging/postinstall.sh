#!/bin/sh
# Makes the service's user. A running node keeps its old binary until the operator restarts it.
set -e
getent passwd postroad >/dev/null ||
  useradd --system --user-group --home-dir /var/lib/postroad --no-create-home --shell /usr/sbin/nologin postroad
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
fi
