#!/bin/sh
# On Linux, PyPI's torch brings gigabytes of CUDA. This installs the CPU build first, unless there is a GPU.
# Usage: cpu_torch.sh PIP
set -eu

index=${TORCH_INDEX_URL:-https://download.pytorch.org/whl/cpu}
if [ "$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then
    "$1" install --quiet --constraint constraints.txt --no-deps --retries 1 --index-url "$index" torch ||
        echo "The CPU build of torch is not to be had from $index, so the much larger usual build is installed." >&2
fi
