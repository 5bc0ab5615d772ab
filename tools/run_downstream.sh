#!/bin/sh
# Runs examples/downstream as its owner would: outside this checkout, on the base install.
# Arguments go to `pip install`, such as a constraints file.
set -eu

checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3.14}" -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet "$@" "$checkout"
cp -R "$checkout/examples/downstream" "$scratch/repo"
cd "$scratch/repo"

if "$scratch/venv/bin/pip" show --quiet torch 2>/dev/null; then
    echo "the base install must not bring torch" >&2
    exit 1
fi
"$scratch/venv/bin/pytest" --edge-markdown=summary.md --edge-report=report.html
"$scratch/venv/bin/edgeconform" check
"$scratch/venv/bin/edgeconform" check --static
