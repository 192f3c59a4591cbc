#!/usr/bin/env bash
# Behind `make push`. Usage: push.sh REGISTRY TAG HARDWARE MODEL FOR; an empty MODEL means the default.
set -euo pipefail

export REGISTRY=$1 TAG=$2 MODEL=$4 PLATFORM=linux/amd64
hardware=$3 purpose=$5

refuse() {
    echo "$1" >&2
    exit 2
}

[[ $REGISTRY =~ ^[0-9]{12}\.dkr\.ecr\.([a-z0-9-]+)\.amazonaws\.com(\.cn)?$ ]] ||
    refuse 'Give REGISTRY=<account>.dkr.ecr.<region>.amazonaws.com.'
region=${BASH_REMATCH[1]}
[ -n "$TAG" ] || refuse 'Give TAG=<tag>, such as the commit.'
[[ $hardware =~ ^(cpu|inf1|inf2)$ ]] || refuse "HARDWARE must be cpu, inf1 or inf2, not '$hardware'."
case $purpose-$hardware in
    ecs-*) images=(gateway "model-$hardware") ;;
    sagemaker-inf2) refuse "SageMaker's Inf2 hosts have a driver that is too old. Use FOR=ecs for Inf2." ;;
    sagemaker-*) images=("sagemaker-$hardware") ;;
    processing-cpu) images=(processing) ;;
    processing-*) refuse 'FOR=processing is for HARDWARE=cpu.' ;;
    *) refuse "FOR must be ecs, sagemaker or processing, not '$purpose'." ;;
esac
[ "$purpose" != sagemaker ] || [ -z "$MODEL" ] ||
    refuse "The SageMaker image holds no MODEL; give SageMaker the archive that 'anaume pack' writes."

[ ! -d "$MODEL" ] || CHECKPOINT=$MODEL
allow=()
if [ -n "${CHECKPOINT-}" ]; then
    CHECKPOINT=$(cd "$CHECKPOINT" && pwd -P)
    export CHECKPOINT
    allow=("--allow=fs.read=$CHECKPOINT")
fi

aws ecr get-login-password --region "$region" | docker login --username AWS --password-stdin "$REGISTRY"
# An attestation would make each tag an index, with untagged images under it. SageMaker refuses that, and OCI manifests.
docker buildx bake --file docker-bake.hcl --set '*.output=type=registry,oci-mediatypes=false' --provenance=false \
    ${allow[@]+"${allow[@]}"} "${images[@]}"
