#!/usr/bin/env bash
# Builds static binaries into dist/, and for Linux a .deb and an .rpm.
#
#   packaging/build.sh 1.2.3                # every platform
#   packaging/build.sh 1.2.3 linux/amd64    # only some
set -euo pipefail
cd "$(dirname "$0")/.."

export VERSION=${1:?give the version, as in: packaging/build.sh 1.2.3}
shift
platforms=("$@")
[ $# -gt 0 ] || platforms=({linux,darwin,windows}/{amd64,arm64})

nfpm_version=v2.48.0
nfpm=.ci/bin/$nfpm_version/nfpm
[ -x "$nfpm" ] || GOBIN=$PWD/$(dirname "$nfpm") go install "github.com/goreleaser/nfpm/v2/cmd/nfpm@$nfpm_version"

mkdir -p dist
for platform in "${platforms[@]}"; do
  os=${platform%/*}
  export ARCH=${platform#*/}
  export BINARY=dist/postroad-$VERSION-$os-$ARCH
  [ "$os" != windows ] || BINARY+=.exe
  CGO_ENABLED=0 GOOS=$os GOARCH=$ARCH go build -trimpath -o "$BINARY" \
    -ldflags "-s -w -X github.com/postroad-mq/postroad/internal/version.release=$VERSION" ./cmd/postroad
  if [ "$os" = linux ]; then
    for format in deb rpm; do
      "$nfpm" package --config packaging/nfpm.yaml --packager "$format" --target dist/
    done
  fi
done
(cd dist && sha256sum postroad*"$VERSION"* >SHA256SUMS)
