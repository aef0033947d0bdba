#!/bin/sh
# Installs llama-server and Ollama into a folder, and builds the small model that the tests run on both.
# Usage: install.sh FOLDER PYTHON   (a Python that has huggingface_hub)
set -eu
mkdir -p "$1"
folder=$(cd "$1" && pwd)
python=$2

command -v micromamba >/dev/null || { echo "The engines come from conda-forge: install micromamba first." >&2; exit 1; }

# One prefix each: in a shared one Ollama links to llama.cpp's libraries, and crashes when it loads a model.
[ -x "$folder/llama/bin/llama-server" ] || micromamba create -qy -p "$folder/llama" -c conda-forge 'llama.cpp=9222=cpu*'
[ -x "$folder/ollama/bin/ollama" ] || micromamba create -qy -p "$folder/ollama" -c conda-forge 'ollama=0.24.0=cpu*'
[ ! -f "$folder/model.gguf" ] || exit 0

work=$(mktemp -d)
server=
trap '[ -z "$server" ] || { kill "$server"; wait "$server" || true; }; rm -rf "$work"' EXIT

"$python" - "$work/weights" <<'PYTHON'
import sys
from huggingface_hub import snapshot_download

files = ["*config.json", "tokenizer.json", "special_tokens_map.json", "model.safetensors"]
snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", local_dir=sys.argv[1], allow_patterns=files)
PYTHON

# Ollama converts the weights, since conda-forge's llama.cpp has no converter.
port=$("$python" -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')
export HOME="$work" OLLAMA_HOST="127.0.0.1:$port" OLLAMA_MODELS="$work/store" OLLAMA_NO_CLOUD=1
ollama=$folder/ollama/bin/ollama
"$ollama" serve >"$work/log" 2>&1 &
server=$!
tries=0
until "$ollama" list >/dev/null 2>&1; do
    tries=$((tries + 1))
    [ $tries -lt 60 ] || { cat "$work/log" >&2; exit 1; }
    sleep 0.5
done
echo 'FROM .' >"$work/weights/Modelfile"
"$ollama" create converted -f "$work/weights/Modelfile" >"$work/log" 2>&1 || { cat "$work/log" >&2; exit 1; }
converted=$("$ollama" show --modelfile converted | sed -n 's/^FROM //p')

# The conversion loses the pre-tokenizer, without which text is split unlike in training.
"$folder/llama/bin/llama-quantize" --override-kv tokenizer.ggml.pre=str:smollm "$converted" "$work/model.gguf" q8_0 \
    >"$work/log" 2>&1 || { cat "$work/log" >&2; exit 1; }
mv "$work/model.gguf" "$folder/model.gguf"
