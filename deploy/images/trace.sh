#!/bin/sh
# Traces /bundle in the Dockerfile's "bundle" stage, from its build arguments.
set -euf

[ ! -s /run/secrets/hf_token ] || export HF_TOKEN="$(cat /run/secrets/hf_token)"

source=$MODEL
if [ -n "$CHECKPOINT" ]; then
    # The folder's name is the model's name, and can decide its MeCab dictionary.
    source=$(mktemp -d)/$(basename "$CHECKPOINT")
    cp -rs /checkpoint/. "$source"
fi

target=$HARDWARE
[ "$HARDWARE" != cpu ] || target=onnx
anaume trace "$source" --out /bundle --target "$target" $TRACE_FLAGS

traced=$(python -c 'import json, sys; print(json.load(sys.stdin)["target"])' </bundle/manifest.json)
if [ "$traced" != "$target" ]; then
    echo "The $HARDWARE image serves $target bundles, not $traced; take --target out of TRACE_FLAGS." >&2
    exit 1
fi
chmod -R a+rX /bundle
