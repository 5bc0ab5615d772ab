#!/bin/sh
# Runs the main job and the core tests on the newest packages, in an environment of their own.
# Arguments go to the installer, such as 'executorch==1.6.*'.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
bin=$scratch/venv/bin

"${PYTHON:-python3.14}" -m venv "$scratch/venv"
"$bin/pip" install --quiet --no-compile "$checkout[suites]" pytest-xdist "$@"
"$bin/pip" freeze | grep -E '^(ai-edge-litert|executorch|torch|transformers)=='

export OMP_NUM_THREADS=1
unset PYTHONDONTWRITEBYTECODE
cd "$checkout"
"$bin/pytest" -q suites/sam2 --backend webgpu
# The tests that lower with ExecuTorch, read what it wrote, or run it.
"$bin/pytest" -q -n 2 --dist loadfile tests/executorch_backend tests/webgpu tests/plugin/test_baselines.py
