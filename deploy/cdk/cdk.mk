PYTHON ?= python3
CDK_BIN := $(CURDIR)/.venv-cdk/bin
CDK_INSTALLED := .venv-cdk/.installed
CDK_CLI := npx --yes aws-cdk@2.1149.0
CDK_QUIET := CDK_DISABLE_CLI_TELEMETRY=true CDK_NOTICES=false

.PHONY: cdk check-cdk

$(CDK_INSTALLED): deploy/cdk/requirements.txt
	@command -v node >/dev/null || { echo 'The AWS CDK needs Node.js on PATH.' >&2; exit 1; }
	$(PYTHON) -m venv .venv-cdk
	$(CDK_BIN)/pip install --quiet --no-compile --requirement $<
	@touch $@

cdk: $(CDK_INSTALLED) ## Run the AWS CDK on the app in deploy/cdk [ARGS=deploy STACK …]
	cd deploy/cdk && $(CDK_QUIET) $(CDK_CLI) $(ARGS)

check-cdk: $(CDK_INSTALLED) ## Check the CDK app's types and templates; needs no AWS account
	cd deploy/cdk && $(CDK_BIN)/mypy
	cd deploy/cdk && AWS_EC2_METADATA_DISABLED=true $(CDK_QUIET) $(CDK_BIN)/pytest
