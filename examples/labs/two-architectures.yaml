# One server of each architecture, on one network.
machines:
  - {name: x86, architecture: amd64}
  - {name: arm, architecture: arm64}
