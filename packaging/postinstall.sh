#!/bin/sh
# Makes the service's user. A running node keeps its old binary until the operator restarts it.
set -e
getent passwd postroad >/dev/null ||
  useradd --system --user-group --home-dir /var/lib/postroad --no-create-home --shell /usr/sbin/nologin postroad
# Applications join the group, so it must not be able to read keys that were unpacked by hand.
find /etc/postroad -type f -name '*.key' -group postroad -exec chown postroad {} + -exec chmod 600 {} +
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload
fi
