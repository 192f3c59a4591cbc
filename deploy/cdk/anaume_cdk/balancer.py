"""The load balancer: who may connect, how, and for how long."""

from aws_cdk import CfnOutput, Duration
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_ecs as ecs
from aws_cdk import aws_elasticloadbalancingv2 as elb
from constructs import Construct

from anaume_cdk.options import Options
from anaume_cdk.task import GATEWAY_PORT

# Above a request's deadline of 55 s, and below the gateway's keep-alive of 75 s.
_IDLE_SECONDS = 60


def expose(
    scope: Construct, service: ecs.BaseService, options: Options
) -> tuple[elb.ApplicationLoadBalancer, elb.ApplicationTargetGroup]:
    balancer = elb.ApplicationLoadBalancer(
        scope,
        "Balancer",
        vpc=service.cluster.vpc,
        internet_facing=True,
        idle_timeout=Duration.seconds(_IDLE_SECONDS),
        drop_invalid_header_fields=True,
    )
    # HTTPS comes with no redirect from port 80: by then the caller has sent its key in the clear.
    secure = bool(options.certificate)
    listener = balancer.add_listener(
        "Listener",
        port=443 if secure else 80,
        certificates=[elb.ListenerCertificate.from_arn(options.certificate)] if secure else None,
        ssl_policy=elb.SslPolicy.RECOMMENDED_TLS if secure else None,
        open=False,
    )
    for network in options.allow:
        listener.connections.allow_default_port_from(ec2.Peer.ipv4(str(network)))
    targets = listener.add_targets(
        "Gateway",
        port=GATEWAY_PORT,
        protocol=elb.ApplicationProtocol.HTTP,
        targets=[service.load_balancer_target(container_name="gateway", container_port=GATEWAY_PORT)],
        # SIGTERM comes after this delay, by when every accepted request has met its deadline.
        deregistration_delay=Duration.seconds(_IDLE_SECONDS),
        # Requests differ in cost by orders of magnitude.
        load_balancing_algorithm_type=elb.TargetGroupLoadBalancingAlgorithmType.LEAST_OUTSTANDING_REQUESTS,
        health_check=elb.HealthCheck(
            path="/ping",
            interval=Duration.seconds(10),
            timeout=Duration.seconds(5),
            healthy_threshold_count=2,
            unhealthy_threshold_count=3,
        ),
    )
    CfnOutput(scope, "BalancerName", value=balancer.load_balancer_dns_name)
    return balancer, targets
