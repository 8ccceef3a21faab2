name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        # The oldest Python that we support, and the newest for which h5py, which Minari needs, has wheels.
        python: ["3.11", "3.14"]
    env:
      NUMBA_CACHE_DIR: /tmp/compiled
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      # Compiled code is stored under a fingerprint of its source, so an older cache is safe to restore.
      - uses: actions/cache@v6
        with:
          path: ${{ env.NUMBA_CACHE_DIR }}
          key: compiled-${{ matrix.python }}-${{ hashFiles('pyproject.toml') }}-${{ hashFiles('agents/**/*.py', 'offline_bandit_env/**/*.py') }}
          restore-keys: compiled-${{ matrix.python }}-${{ hashFiles('pyproject.toml') }}-
      - name: Install the CPU build of torch, as the default one has gigabytes of CUDA
        run: |
          pip install uv
          uv venv --seed
          uv pip install --torch-backend cpu "$(python -c 'from scripts._environment import TORCH; print(TORCH)')"
      - run: .ci/run

  lowest-versions:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - name: Install the lowest versions that pyproject.toml allows a user
        run: |
          pip install uv
          uv venv --seed
          uv pip compile pyproject.toml --extra rl --extra minari --extra cluster --resolution lowest-direct --no-deps --output-file /tmp/lowest.txt
          uv pip install --torch-backend cpu --constraint /tmp/lowest.txt --editable ".[rl,minari,cluster,dev]"
      - run: .venv/bin/pytest --numprocesses=auto
