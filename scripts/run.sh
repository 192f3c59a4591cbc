#!/usr/bin/env bash
# Behind `make run`. Usage: run.sh ANAUME MODEL [TRACE FLAG...]; an empty MODEL means the default.
set -euo pipefail

anaume=$1 model=$2
shift 2
flags=("$@")
default=tohoku-nlp/bert-base-japanese-whole-word-masking
fallback=google-bert/bert-base-multilingual-cased
download_failed=3

# Sets $bundle. It is keyed by all that goes into it, so a changed flag or local file is traced anew.
trace_if_needed() {
    local key
    key=$({ echo "$1 ${flags[*]-}"; [ ! -e "$1" ] || find -L "$1" -maxdepth 1 -type f -exec cksum {} + | sort; } | cksum)
    bundle=${BUNDLES:-bundles}/$(basename "$1")-${key%% *}
    [ -f "$bundle/manifest.json" ] || "$anaume" trace "$1" --out "$bundle" ${flags[@]+"${flags[@]}"}
}

trace_if_needed "${model:-$default}" || {
    status=$?
    [ -z "$model" ] && [ $status -eq $download_failed ] || exit $status
    printf '\nThe default model, %s, cannot be downloaded.\nUsing %s instead.\n\n' $default $fallback >&2
    trace_if_needed $fallback
}
exec "$anaume" serve "$bundle"
