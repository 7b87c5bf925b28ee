# `make dist` sets the variables, and stages the files with `make install`.
name: llama-warden
version: ${VERSION}
arch: ${ARCH}
section: admin
license: MIT
maintainer: llama-warden maintainers
description: |-
  Supervisor that keeps llama-server within its GPU memory
  It takes llama-server's flags, refuses a launch that cannot fit, and
  restarts a server that dies, hangs or leaks while clients wait.
contents:
  - src: dist/root/usr
    dst: /usr
    type: tree
overrides:
  deb:
    depends: ["libc6 (>= ${GLIBC})"]
  rpm:
    depends: ["glibc >= ${GLIBC}"]
