# `docker buildx bake [TARGET…]`. Each variable is read from the environment; docs/deploy.md describes them.

variable "REGISTRY" { default = "" }
variable "TAG" { default = "latest" }
variable "PLATFORM" { default = "linux/amd64" }

# Build arguments. Null leaves the Dockerfile's default.
variable "MODEL" { default = "" }
variable "CHECKPOINT" { default = "" }
variable "TRACE_FLAGS" { default = null }
variable "PYTHON_IMAGE" { default = null }
variable "INF1_IMAGE" { default = null }
variable "INF2_IMAGE" { default = null }
variable "PIP_INDEX_URL" { default = null }
variable "TORCH_INDEX_URL" { default = null }
variable "NEURON_INDEX_URL" { default = null }
variable "NEURON_APT_URL" { default = null }

function "tags" {
  params = [name]
  result = ["${REGISTRY == "" ? "" : "${REGISTRY}/"}anaume/${name}:${TAG}"]
}

group "default" {
  targets = ["gateway", "model-cpu"]
}

group "all" {
  targets = ["gateway", "tracer", "models", "sagemaker", "processing"]
}

target "_common" {
  platforms = [PLATFORM]
  args = {
    PYTHON_IMAGE     = PYTHON_IMAGE
    INF1_IMAGE       = INF1_IMAGE
    INF2_IMAGE       = INF2_IMAGE
    PIP_INDEX_URL    = PIP_INDEX_URL
    TORCH_INDEX_URL  = TORCH_INDEX_URL
    NEURON_INDEX_URL = NEURON_INDEX_URL
    NEURON_APT_URL   = NEURON_APT_URL
  }
}

target "gateway" {
  inherits = ["_common"]
  target   = "gateway"
  tags     = tags("gateway")
}

target "tracer" {
  inherits = ["_common"]
  target   = "tracer"
  tags     = tags("tracer")
}

target "_traced" {
  inherits = ["_common"]
  contexts = CHECKPOINT == "" ? {} : { checkpoint = CHECKPOINT }
  secret   = ["type=env,id=hf_token,env=HF_TOKEN"]
  args = {
    MODEL       = MODEL == "" ? null : MODEL
    CHECKPOINT  = CHECKPOINT
    TRACE_FLAGS = TRACE_FLAGS
  }
}

# Not "model": bake also reads compose.yaml, which has a service of that name.
target "models" {
  matrix    = { hardware = ["cpu", "inf1", "inf2"] }
  name      = "model-${hardware}"
  inherits  = ["_traced"]
  target    = "model"
  tags      = tags("model-${hardware}")
  platforms = [hardware == "cpu" ? PLATFORM : "linux/amd64"]
  args      = { HARDWARE = hardware }
}

# SageMaker's Inf2 hosts have a Neuron driver that is too old for the runtime in these images.
target "sagemaker" {
  matrix    = { hardware = ["cpu", "inf1"] }
  name      = "sagemaker-${hardware}"
  inherits  = ["_common"]
  target    = "sagemaker"
  tags      = tags("sagemaker-${hardware}")
  platforms = [hardware == "cpu" ? PLATFORM : "linux/amd64"]
  args      = { HARDWARE = hardware }
}

target "processing" {
  inherits = ["_traced"]
  target   = "processing"
  tags     = tags("processing")
  args     = { HARDWARE = "cpu" }
}
