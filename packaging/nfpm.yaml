# build.sh runs nfpm on this file from the project's root, with VERSION, ARCH and BINARY set.
name: postroad
version: ${VERSION}
arch: ${ARCH}
platform: linux
section: net
maintainer: Postroad maintainers
description: Store-and-forward message network for sites on slow or unreliable links
contents:
  - {src: "${BINARY}", dst: /usr/bin/postroad, expand: true}
  - {src: cmd/cli/internal/service/postroad.service, dst: /usr/lib/systemd/system/postroad.service}
  - {src: docs, dst: /usr/share/doc/postroad, type: tree}
  - {src: examples/network.yaml, dst: /usr/share/doc/postroad/network.yaml}
  - {dst: /etc/postroad, type: dir}
scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
