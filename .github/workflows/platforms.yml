# The tests, both wheels and a timing file on each platform. `.ci/run` holds the deeper checks, for Debian.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  platform:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # Some tests read the released commits.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Install, and require the kernel
        run: |
          make install
          .venv/bin/returnscan info
          .venv/bin/python -c 'from returnscan.backend.cpu import status; assert status().available, status().reason'
      - name: Test
        run: make test
      - name: Build the wheels
        run: make wheel
      - name: Time the two grids
        run: make measure GRID_ONLY=1 BUDGET=300 ARGS="--into build/runner"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: |
            dist/*.whl
            build/runner/*.json
          if-no-files-found: error
