"""The VPC, and the log groups' common settings."""

from collections.abc import Sequence

from aws_cdk import RemovalPolicy
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_logs as logs
from constructs import Construct


def log_group(scope: Construct, name: str) -> logs.LogGroup:
    # Kept when the stack goes, or the rollback of a failed first deployment would erase its cause.
    return logs.LogGroup(scope, name, retention=logs.RetentionDays.ONE_MONTH, removal_policy=RemovalPolicy.RETAIN)


def network(scope: Construct, zones: Sequence[str], *, private: bool) -> ec2.Vpc:
    """Public subnets in the given zones, or in the region's first two; private ones beside them if asked."""
    kinds = {"Public": ec2.SubnetType.PUBLIC} | ({"Private": ec2.SubnetType.PRIVATE_WITH_EGRESS} if private else {})
    vpc = ec2.Vpc(
        scope,
        "Vpc",
        availability_zones=list(zones) or None,
        max_azs=None if zones else 2,
        # One is enough to serve through a zone's failure: running tasks use it only to send logs.
        nat_gateways=1 if private else 0,
        subnet_configuration=[
            ec2.SubnetConfiguration(name=name, subnet_type=kind, cidr_mask=20) for name, kind in kinds.items()
        ],
    )
    # ECR serves layers from S3; this free endpoint keeps gigabytes of them off the NAT gateway's bill.
    vpc.add_gateway_endpoint("S3", service=ec2.GatewayVpcEndpointAwsService.S3)
    vpc.add_flow_log(
        "Rejected",
        traffic_type=ec2.FlowLogTrafficType.REJECT,
        destination=ec2.FlowLogDestination.to_cloud_watch_logs(log_group(scope, "FlowLogs")),
    )
    return vpc
