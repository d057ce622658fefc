#!/usr/bin/env bash
# Builds Postroad and the tests of its store and folders for Windows, and runs them under Wine, in a prefix of their own.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
export LC_ALL=C.UTF-8 WINEPREFIX=$work/prefix WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml=
trap 'wineserver --kill; wineserver --wait; rm -rf "$work"' EXIT

mkdir "$WINEPREFIX"
wineserver --persistent
wineboot --init >"$work/wineboot.log" 2>&1 &
test/windows/overlay.sh "$work"
GOOS=windows GOARCH=amd64 go build -overlay "$work/overlay.json" -ldflags -w -o "$work/postroad.exe" ./cmd/postroad
wait $! || { cat "$work/wineboot.log"; exit 1; }

GOOS=windows GOARCH=amd64 go test -overlay "$work/overlay.json" -exec wine -vet off -short -count 1 \
  ./internal/{commitlog,datadir,durable,folder,kv,spool,store}
wineserver --kill # The tests below start their own, which sees the disks that they mount.
wineserver --wait
go test ./test/windows -count 1 -exe "$work/postroad.exe" "$@"
