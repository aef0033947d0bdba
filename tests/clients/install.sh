#!/bin/sh
# Installs the agents and frameworks that the tests drive into a folder of their own.
# Usage: install.sh FOLDER UV
set -eu
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1"
folder=$(cd "$1" && pwd)

command -v micromamba >/dev/null || { echo "Node.js comes from conda-forge: install micromamba first." >&2; exit 1; }

[ -x "$folder/python/bin/python" ] || "$2" venv -q --no-python-downloads "$folder/python"
"$2" pip install -q --compile-bytecode --python "$folder/python/bin/python" -r "$here/requirements.txt"

[ -x "$folder/node/bin/node" ] || micromamba create -qy -p "$folder/node" -c conda-forge 'nodejs=22'
cp "$here/package.json" "$folder"
cd "$folder"
PATH="$folder/node/bin:$PATH" npm install --silent --ignore-scripts --no-audit --no-fund --no-package-lock --no-update-notifier
