#!/usr/bin/env bash
# Install if needed, then run the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/setup.sh
# A process for each core is quicker than a thread for each.
OMP_NUM_THREADS=1 exec .venv/bin/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile "$@"
