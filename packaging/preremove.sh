#!/bin/sh
# Stops the node on removal ("remove" for dpkg, 0 for rpm), but not on an upgrade. Its data stays.
set -e
if [ -d /run/systemd/system ] && { [ "$1" = remove ] || [ "$1" = 0 ]; }; then
  systemctl disable --now postroad.service
fi
