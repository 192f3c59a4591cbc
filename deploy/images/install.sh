#!/bin/sh
# Installs one role's dependencies in an image. Usage: install.sh ROLE cpu|inf1|inf2
set -eu

role=$1 hardware=$2
kit=$(dirname "$0")
. "$kit/indexes.sh"
export PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

case $role-$hardware in
    gateway-*) extra=gateway sdk= ;;
    tracer-cpu) extra=trace sdk= ;;
    tracer-inf1) extra=trace-torch sdk='torch-neuron neuron-cc[tensorflow]' ;;
    tracer-inf2) extra=trace-torch sdk='torch-neuronx libneuronxla neuronx-cc nki' ;;
    model-cpu | sagemaker-cpu) extra=native,onnx,s3 sdk= ;;
    tables-*) extra=parquet,xlsx sdk= ;;
    model-inf1 | sagemaker-inf1) extra=torchscript sdk=torch-neuron ;;
    # The compiler is a dependency of the runtime's packages.
    model-inf2) extra=torchscript sdk='torch-neuronx libneuronxla neuronx-cc nki' ;;
    dictionary-*)
        extra=$(python -c 'import json, sys; print((json.load(sys.stdin)["tokenizer"]["mecab"] or {}).get("dictionary", ""))' \
            </opt/ml/model/manifest.json)
        [ -n "$extra" ] || exit 0
        sdk=
        ;;
    *) echo "install.sh: nothing is known of $role on $hardware." >&2 && exit 2 ;;
esac

# The project's pins, except where the hardware's file names the same package.
pins=$(mktemp)
case $hardware in
    cpu) set -- "$kit/constraints.txt" ;;
    inf1) set -- "$kit/inf1.txt" "$kit/constraints-py310.txt" ;;
    inf2) set -- "$kit/inf2.txt" "$kit/constraints.txt" ;;
esac
awk -F '[<>=~]' '/^[A-Za-z]/ && !seen[tolower($1)]++' "$@" >"$pins"

# Takes packages from one index alone, so that PyPI cannot answer for them. With no index, from PIP_FIND_LINKS alone.
install_only_from() {
    where=${1:+--index-url=$1}
    shift
    PIP_EXTRA_INDEX_URL='' pip install --constraint "$pins" --no-deps "${where:---no-index}" "$@"
}

# SageMaker brings the model at start, so either dictionary may be needed.
[ "$role" = sagemaker ] && more=,gateway,ipadic,unidic-lite || more=
set -- "$(echo "$kit"/anaume-*.whl)[$extra$more]"
set -f # $sdk is split into words, and its brackets are no pattern.
case $extra in
    trace | trace-torch | torchscript) install_only_from "$TORCH_INDEX_URL" torch ;; # PyPI's build brings CUDA.
esac
if [ -n "$sdk" ]; then
    # As in AWS's images. Ubuntu 22.04's pip is from 2022, and on Python 3.12 only setuptools has distutils.
    pip install --upgrade pip 'setuptools<81'
    install_only_from "$NEURON_INDEX_URL" $sdk # PyPI has placeholders under these names.
    set -- "$@" $sdk ${NEURON_INDEX_URL:+"--extra-index-url=$NEURON_INDEX_URL"}
fi
pip install --constraint "$pins" "$@"
rm "$pins"

# A system library that the SDK lacks should stop the build, not the container.
[ "$hardware" != inf2 ] || export NEURON_PLATFORM_TARGET_OVERRIDE=inf2 # The build host has no chip to ask.
[ -z "$sdk" ] || python -c "import $(echo "${sdk%% *}" | tr - _)"
