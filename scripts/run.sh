#!/usr/bin/env bash
# Behind `make run`. Usage: run.sh ANAUME MODEL [TRACE FLAG...]; an empty MODEL means the default.
set -euo pipefail

anaume=$1 model=$2
shift 2
default=tohoku-nlp/bert-base-japanese-whole-word-masking
fallback=google-bert/bert-base-multilingual-cased
download_failed=3

if [ -z "$model" ]; then
    model=$default
    "$anaume" trace $default "$@" >/dev/null || {
        status=$?
        [ $status -eq $download_failed ] || exit $status
        printf '\nThe default model, %s, cannot be downloaded.\nUsing %s instead.\n\n' $default $fallback >&2
        model=$fallback
    }
fi
exec "$anaume" serve "$model" "$@"
