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

# The unit's syntax, with its binary where the unpacked package has it.
sed "s|/usr/bin/postroad|$work/deb&|" deb/usr/lib/systemd/system/postroad.service >postroad.service
systemd-analyze verify --recursive-errors=no --man=no ./postroad.service
