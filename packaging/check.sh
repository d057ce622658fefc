#!/usr/bin/env bash
# Runs the demo outside the checkout: from the unpacked .deb, and from a binary installed out of a fresh clone.
set -euo pipefail
cd "$(dirname "$0")/.."
root=$PWD arch=$(go env GOARCH) work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

packaging/build.sh 0.0.0 "linux/$arch"
dpkg-deb --extract "dist/postroad_0.0.0_$arch.deb" "$work/deb"
git clone --quiet "$root" "$work/clone"
GOBIN=$work/installed go -C "$work/clone" install ./cmd/postroad
rm -rf "$work/clone"

cd "$work"
deb/usr/bin/postroad version | grep -F 'postroad 0.0.0'
deb/usr/bin/postroad demo
installed/postroad demo
