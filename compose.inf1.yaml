# docker compose -f compose.yaml -f compose.inf1.yaml up
services:
  model:
    image: ${REGISTRY:+${REGISTRY}/}anaume/model-inf1:${TAG:-latest}
    platform: linux/amd64
    build:
      args:
        HARDWARE: inf1
        INF1_IMAGE:
        NEURON_INDEX_URL:
    environment:
      ANAUME_REQUIRE_ACCELERATOR: "1"
    devices:
      - /dev/neuron0:/dev/neuron0:rw
    cap_add: [IPC_LOCK]
    ulimits:
      memlock: -1 # An added capability does not reach a user other than root.
