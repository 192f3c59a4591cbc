# `docker compose up` builds both tiers and serves on http://127.0.0.1:8080. See docs/deploy.md.
# A key with no value is passed on from the environment or from .env, if it is set there.
name: anaume

x-tier: &tier
  pull_policy: build # Follow a change of MODEL, and never pull a stranger's image of the same name.
  restart: unless-stopped
  stop_grace_period: 35s # A drain is over within 30 s.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  gateway:
    <<: *tier
    image: ${REGISTRY:+${REGISTRY}/}anaume/gateway:${TAG:-latest}
    build:
      context: .
      target: gateway
      args:
        HARDWARE: cpu # Buildah 1.28 skips a stage that only an argument's default names.
        PYTHON_IMAGE:
        PIP_INDEX_URL:
    command: [gateway]
    environment:
      - ENDPOINT_URL=http://model:8000/inferences
      - ANAUME_API_KEYS
      # This gets a value only if the host sets the variable, since an empty one stops the gateway.
      - ANAUME_KEYS_FILE${ANAUME_KEYS_FILE+=/run/secrets/keys_file}
      - ANAUME_ADMIN_KEY
      - ANAUME_CORS_ORIGINS
      - ANAUME_KEEP_ALIVE
      - ANAUME_LOG_FORMAT
      - ANAUME_REQUEST_TIMEOUT
      - LOG_LEVEL
      - NUM_WORKER
    secrets: [keys_file]
    ports:
      - ${GATEWAY_HOST:-127.0.0.1}:${GATEWAY_PORT:-8080}:8080
    depends_on:
      model:
        condition: service_healthy

  model:
    <<: *tier
    image: ${REGISTRY:+${REGISTRY}/}anaume/model-cpu:${TAG:-latest}
    build:
      context: .
      target: model
      args:
        HARDWARE: cpu
        MODEL:
        CHECKPOINT:
        TRACE_FLAGS:
        PYTHON_IMAGE:
        PIP_INDEX_URL:
        TORCH_INDEX_URL:
      additional_contexts:
        checkpoint: ${CHECKPOINT:-deploy/images} # Compose wants a folder even when none is read.
      secrets: [hf_token]
    command: [model-server, /opt/ml/model]
    environment:
      ANAUME_ADMIN_KEY:
      ANAUME_BATCH_TOKENS:
      ANAUME_CACHE_SIZE:
      ANAUME_HANG_TIMEOUT:
      ANAUME_LOG_FORMAT:
      ANAUME_QUEUE_TOKENS:
      ANAUME_REPLICAS:
      ANAUME_REQUEST_TIMEOUT:
      ANAUME_THREADS:
      LOG_LEVEL:

secrets:
  hf_token:
    environment: HF_TOKEN
  keys_file:
    file: ${ANAUME_KEYS_FILE:-/dev/null}
