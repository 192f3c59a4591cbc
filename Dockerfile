# Every image. docker-bake.hcl names them, and docs/deploy.md describes the arguments.

ARG HARDWARE=cpu
ARG PYTHON_IMAGE=public.ecr.aws/docker/library/python:3.11-slim-bookworm
ARG INF1_IMAGE=public.ecr.aws/docker/library/ubuntu:22.04
ARG INF2_IMAGE=public.ecr.aws/docker/library/ubuntu:24.04


# What installs the dependencies, mounted at /kit and never copied. Its wheel is the project's metadata with
# no code, so that a change to the source installs no dependency again.
FROM ${PYTHON_IMAGE} AS kit
ARG PIP_INDEX_URL=https://pypi.org/simple
ARG PIP_FIND_LINKS=""
ARG TORCH_INDEX_URL=https://download.pytorch.org/whl/cpu
ARG NEURON_INDEX_URL=https://pip.repos.neuron.amazonaws.com
COPY constraints*.txt deploy/images/install.sh deploy/images/inf*.txt /kit/
WORKDIR /source
COPY pyproject.toml ./
RUN export PIP_INDEX_URL PIP_FIND_LINKS TORCH_INDEX_URL NEURON_INDEX_URL \
 && export -p >/tmp/exported \
 && grep -E '_(INDEX_URL|FIND_LINKS)=' /tmp/exported >/kit/indexes.sh \
 && python3 -m venv /opt/build \
 && /opt/build/bin/pip install --no-cache-dir --constraint /kit/constraints.txt hatchling \
 && touch README.md \
 && /opt/build/bin/hatchling build --target wheel --directory /kit

FROM kit AS wheel
COPY . .
RUN /opt/build/bin/hatchling build --target wheel --directory /wheel
COPY deploy/images/install_wheel.sh /wheel/

# A build context of this name replaces it with a local checkpoint.
FROM scratch AS checkpoint
COPY LICENSE /


FROM ${PYTHON_IMAGE} AS system-cpu

FROM ${INF1_IMAGE} AS system-inf1
RUN --mount=type=bind,source=deploy/images/system.sh,target=/system.sh sh /system.sh inf1

FROM ${INF2_IMAGE} AS system-inf2
ARG NEURON_APT_URL=https://apt.repos.neuron.amazonaws.com
RUN --mount=type=bind,source=deploy/images/system.sh,target=/system.sh sh /system.sh inf2
ENV LD_LIBRARY_PATH=/opt/aws/neuron/lib

# hadolint ignore=DL3006
FROM system-${HARDWARE} AS base
RUN useradd --uid 10001 --user-group --create-home anaume && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH LANG=C.UTF-8 PYTHONUNBUFFERED=1 HOST=0.0.0.0
WORKDIR /home/anaume
ENTRYPOINT ["anaume"]


FROM base AS gateway
RUN --mount=type=bind,from=kit,source=/kit,target=/kit sh /kit/install.sh gateway cpu
RUN --mount=type=bind,from=wheel,source=/wheel,target=/wheel sh /wheel/install_wheel.sh
# On a read-only root, ECS mounts a volume here. It takes this folder's owner only if the image declares the volume.
RUN chown 10001:10001 /tmp
VOLUME ["/tmp"]
USER 10001:10001
ENV PORT=8080
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "-c", \
    "import os, urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:' + os.environ['PORT'] + '/', timeout=4)"]
CMD ["gateway"]


# Both tiers and no model. It runs as root, as SageMaker expects.
FROM base AS sagemaker
ARG HARDWARE
RUN --mount=type=bind,from=kit,source=/kit,target=/kit sh /kit/install.sh sagemaker "$HARDWARE"
RUN --mount=type=bind,from=wheel,source=/wheel,target=/wheel sh /wheel/install_wheel.sh
LABEL com.amazonaws.sagemaker.capabilities.accept-bind-to-port=true \
      com.amazonaws.sagemaker.capabilities.multi-models=true
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=300s CMD ["python", "-c", \
    "import os, urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:' + (os.getenv('SAGEMAKER_BIND_TO_PORT') or os.getenv('PORT') or '8080') + '/ping', timeout=4)"]
CMD ["serve"]


FROM base AS trace-tools
ARG HARDWARE
RUN --mount=type=bind,from=kit,source=/kit,target=/kit sh /kit/install.sh tracer "$HARDWARE"
RUN --mount=type=bind,from=wheel,source=/wheel,target=/wheel sh /wheel/install_wheel.sh

FROM trace-tools AS tracer
USER 10001:10001
CMD ["trace", "--help"]

FROM trace-tools AS bundle
ARG HARDWARE
ARG TARGETARCH
ARG MODEL=tohoku-nlp/bert-base-japanese-whole-word-masking
ARG CHECKPOINT=""
ARG TRACE_FLAGS=""
RUN --mount=type=bind,source=deploy/images/trace.sh,target=/trace.sh \
    --mount=type=bind,from=checkpoint,target=/checkpoint \
    --mount=type=cache,id=anaume-hub,target=/root/.cache/huggingface \
    --mount=type=secret,id=hf_token \
    sh /trace.sh


FROM base AS model-files
ARG HARDWARE
RUN --mount=type=bind,from=kit,source=/kit,target=/kit sh /kit/install.sh model "$HARDWARE"
COPY --from=bundle /bundle /opt/ml/model
RUN --mount=type=bind,from=kit,source=/kit,target=/kit \
    --mount=type=bind,from=wheel,source=/wheel,target=/wheel \
    sh /kit/install.sh dictionary "$HARDWARE" \
 && sh /wheel/install_wheel.sh

# The model image as root: a SageMaker Processing job's folders belong to root, and a job cannot choose its user.
FROM model-files AS processing
RUN --mount=type=bind,from=kit,source=/kit,target=/kit sh /kit/install.sh tables cpu
CMD ["batch", "--help"]

FROM model-files AS model
USER 10001:10001
ENV PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=300s CMD ["python", "-c", \
    "import os, urllib.request as u; u.build_opener(u.ProxyHandler({})).open('http://127.0.0.1:' + os.environ['PORT'] + '/ping', timeout=4)"]
CMD ["model-server", "/opt/ml/model"]
