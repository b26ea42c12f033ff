name: Test

on:
  pull_request:
  push:
    branches: [main]
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    # Only Debian packages the guests' kernels. The tests' cluster needs root, and the host's cgroups.
    container:
      image: rust:1-bookworm
      options: --privileged --cgroupns=host --init
    steps:
      - uses: actions/checkout@v5
        with:
          # The upgrade suite builds the last release from the history.
          fetch-depth: 0
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - if: github.event_name != 'schedule'
        run: hack/test
      - if: github.event_name == 'schedule'
        run: hack/test all

  action:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: rustup update stable
      - uses: ./
        with:
          flags: --runner-memory=512Mi
          run: |
            playpen boot pxe
            playpen power on
            playpen console --until 'Start PXE' --timeout 3m
