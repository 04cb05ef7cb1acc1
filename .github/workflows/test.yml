# The host's side on each system, and the demo. `.ci/run` has the whole suite, which needs Debian.
name: test
on: [push, pull_request]
permissions:
  contents: read

jobs:
  host:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      CI: "false" # tests that need a stand-in for a board then skip
      OMP_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
          cache: pip
      - run: python -m pip install ".[dev]"
      - run: >-
          python -m pytest --numprocesses auto --dist loadfile
          tests/accuracy tests/graph tests/onnx_io tests/test_inspect.py tests/test_package.py
