#!/bin/sh
# Installs anaume itself in an image. If the image can run the kernels, it compiles them for every kind of CPU.
set -eu

pip install --no-cache-dir --no-index --no-deps --force-reinstall "$(dirname "$0")"/*.whl
if pip show --quiet numba 2>/dev/null; then
    python -c 'from model_server.backends.native import library; library.compile_for_every_cpu()'
fi
