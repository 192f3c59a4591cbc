# docker compose -f compose.yaml -f compose.inf2.yaml up
services:
  model:
    image: ${REGISTRY:+${REGISTRY}/}anaume/model-inf2:${TAG:-latest}
    platform: linux/amd64
    build:
      args:
        HARDWARE: inf2
        INF2_IMAGE:
        NEURON_INDEX_URL:
        NEURON_APT_URL:
    environment:
      ANAUME_REQUIRE_ACCELERATOR: "1"
    devices:
      - /dev/neuron0:/dev/neuron0:rw
    cap_add: [IPC_LOCK]
    ulimits:
      memlock: -1 # An added capability does not reach a user other than root.
