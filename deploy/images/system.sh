#!/bin/sh
# Puts Python and what the Neuron SDK needs on a plain Ubuntu. The driver belongs on the host. Usage: system.sh inf1|inf2
set -eu

install() {
    apt-get update
    DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends "$@"
}

case $1 in
    inf1) # The torch-neuron wheel holds its own runtime.
        install ca-certificates g++ libpython3.10 python3.10-venv python3-venv
        ;;
    inf2)
        install ca-certificates curl g++ libarchive13t64 libpython3.12t64 libxml2 python3-venv
        key=/etc/apt/keyrings/neuron.asc
        curl --fail --silent --show-error --create-dirs --output $key "$NEURON_APT_URL/GPG-PUB-KEY-AMAZON-AWS-NEURON.PUB"
        # "jammy" on 24.04, as in AWS's own image.
        echo "deb [signed-by=$key] $NEURON_APT_URL jammy main" >/etc/apt/sources.list.d/neuron.list
        # Neuron SDK 2.31, like inf2.txt.
        install aws-neuronx-collectives=2.33.10.0-068180c7a aws-neuronx-runtime-lib=2.33.10.0-3dcef56f0
        ;;
esac
rm -rf /var/lib/apt/lists/*
