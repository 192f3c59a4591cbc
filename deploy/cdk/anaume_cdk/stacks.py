"""Which stacks the options call for."""

from aws_cdk import App

from anaume_cdk.dev import DevStack
from anaume_cdk.options import Options
from anaume_cdk.registry import RegistryStack
from anaume_cdk.service import ServiceStack


def add_stacks(app: App) -> None:
    # No stack names an account or a region, so none needs a look-up or credentials to synthesize.
    options = Options.read(app.node.get_all_context())
    registry = RegistryStack(app, "anaume-registry")
    if options.tag:
        # Named for its hardware: a change of hardware is a new service beside the old, not an update in place.
        ServiceStack(app, f"anaume-{options.hardware}", options).node.add_dependency(registry)
    if options.dev:
        DevStack(app, "anaume-dev", options.zones[0]).node.add_dependency(registry)
