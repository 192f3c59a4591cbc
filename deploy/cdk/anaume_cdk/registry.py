"""The image repositories. They are a stack of their own because a service cannot start before its images are pushed."""

from aws_cdk import CfnOutput, RemovalPolicy, Stack
from aws_cdk import aws_ecr as ecr
from constructs import Construct

IMAGES = ("gateway", "model-cpu", "model-inf1", "model-inf2", "tracer")


class RegistryStack(Stack):
    def __init__(self, scope: Construct, name: str) -> None:
        super().__init__(scope, name, description="anaume: image repositories")
        for image in IMAGES:
            # Tags stay mutable: pushing a second hardware under one tag pushes the gateway again.
            ecr.Repository(
                self,
                image,
                repository_name=f"anaume/{image}",
                image_scan_on_push=True,
                removal_policy=RemovalPolicy.DESTROY,
                empty_on_delete=True,
            )
        CfnOutput(self, "Registry", value=f"{self.account}.dkr.ecr.{self.region}.{self.url_suffix}")


def repository(scope: Construct, image: str) -> ecr.IRepository:
    """Refers to a repository by its name, so that no export ties the stacks together."""
    return ecr.Repository.from_repository_name(scope, f"{image}-repository", f"anaume/{image}")
