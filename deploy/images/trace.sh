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

targets=$HARDWARE
[ "$HARDWARE" = cpu ] && targets='onnx or native' || set -- --target "$HARDWARE"
# The tracer chooses for the CPU that it runs on, which need not be the image's. A --target in TRACE_FLAGS still wins.
case $HARDWARE-${TARGETARCH:-amd64}-$TRACE_FLAGS in
    cpu-amd64-* | *--precision?int16*) ;;
    cpu-*) set -- --target onnx ;;
esac
anaume trace "$source" --out /bundle "$@" $TRACE_FLAGS

traced=$(python -c 'import json, sys; print(json.load(sys.stdin)["target"])' </bundle/manifest.json)
case " $targets " in
    *" $traced "*) ;;
    *) echo "The $HARDWARE image serves $targets bundles, not $traced; change TRACE_FLAGS." >&2 && exit 1 ;;
esac
chmod -R a+rX /bundle
