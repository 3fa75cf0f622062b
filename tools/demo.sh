#!/usr/bin/env bash
# Install if needed, then run the demo. Arguments go to octnnunet_demo.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/tools/setup.sh"
exec "$root/.venv/bin/octnnunet_demo" "$@"
