#!/bin/sh
# Stands in for systemctl. It runs the unit's commands with the unit's user and umask, and with no sandbox.
unit=/etc/systemd/system/postroad.service

setting() { sed -n "s/^$1=//p" $unit | tail -n 1; }
running() { [ -f /run/pid ] && grep -qs postroad "/proc/$(cat /run/pid)/cmdline"; }
run() {
  umask "$(setting UMask)"
  eval "exec setpriv --reuid $(setting User) --regid $(setting Group) --clear-groups env $(setting Environment) $(setting "$1")"
}

case $1 in
is-active) if running; then echo active; else echo inactive && exit 3; fi ;;
list-unit-files) ls /etc/systemd/system ;;
start)
  install -d -o "$(setting User)" -m "$(setting RuntimeDirectoryMode)" "/run/$(setting RuntimeDirectory)"
  run ExecStart >>/journal 2>&1 &
  echo $! >/run/pid
  ;;
reload) run ExecReload ;;
stop)
  if running; then kill "$(cat /run/pid)"; fi
  while running; do sleep 0.05; done
  rm -f /run/pid
  ;;
esac
