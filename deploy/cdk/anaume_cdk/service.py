"""The service's stack: its cluster, keys, deployments and scaling."""

from typing import Any

from aws_cdk import CfnOutput, Duration, Stack
from aws_cdk import aws_ecs as ecs
from aws_cdk import aws_elasticloadbalancingv2 as elb
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import Construct

from anaume_cdk.alarms import add_alarms
from anaume_cdk.balancer import expose
from anaume_cdk.network import log_group, network
from anaume_cdk.neuron import add_capacity
from anaume_cdk.options import Options
from anaume_cdk.task import start_up, task_definition

# A cautious guess, not a measurement.
_NEURON_RPS = 200


class ServiceStack(Stack):
    def __init__(self, scope: Construct, name: str, options: Options) -> None:
        super().__init__(scope, name, description=f"anaume: the service on {options.hardware}")
        cluster = ecs.Cluster(
            self,
            "Cluster",
            cluster_name=name,
            vpc=network(self, options.zones, private=True),
            container_insights_v2=ecs.ContainerInsights.ENABLED,
        )
        keys = secretsmanager.Secret(
            self,
            "Keys",
            description="anaume's API keys, comma-separated",
            # A comma would split the key in two.
            generate_secret_string=secretsmanager.SecretStringGenerator(exclude_punctuation=True, password_length=40),
        )
        logs = log_group(self, "Logs")
        service = self._service(cluster, task_definition(self, options, keys, logs), options)
        # Tasks pull their images through the NAT gateway.
        service.node.add_dependency(cluster.vpc)
        balancer, targets = expose(self, service, options)
        _scale(service, targets, options)
        add_alarms(self, balancer, targets, logs)
        CfnOutput(self, "KeysSecret", value=keys.secret_arn)
        CfnOutput(self, "LogGroup", value=logs.log_group_name)
        CfnOutput(self, "ServiceName", value=service.service_name)

    def _service(self, cluster: ecs.Cluster, task: ecs.TaskDefinition, options: Options) -> ecs.BaseService:
        # Neither is given a count of tasks, so that a deployment keeps the count that scaling has reached.
        common: dict[str, Any] = {
            "cluster": cluster,
            "task_definition": task,
            "min_healthy_percent": 100,
            "max_healthy_percent": 200,
            "circuit_breaker": ecs.DeploymentCircuitBreaker(enable=True, rollback=True),
            "health_check_grace_period": start_up(options).plus(Duration.minutes(1)),
        }
        if not options.neuron:
            return ecs.FargateService(self, "Service", **common)
        provider = add_capacity(self, cluster, options)
        service = ecs.Ec2Service(
            self,
            "Service",
            **common,
            capacity_provider_strategies=[
                ecs.CapacityProviderStrategy(capacity_provider=provider.capacity_provider_name, weight=1)
            ],
            placement_constraints=[ecs.PlacementConstraint.distinct_instances()],
            placement_strategies=[ecs.PlacementStrategy.spread_across(ecs.BuiltInAttributes.AVAILABILITY_ZONE)],
        )
        # The cluster's children include its link to the provider, which must come first and go last.
        service.node.add_dependency(cluster)
        return service


def _scale(service: ecs.BaseService, targets: elb.ApplicationTargetGroup, options: Options) -> None:
    tasks = service.auto_scale_task_count(min_capacity=options.min_tasks, max_capacity=options.max_tasks)
    out, back = Duration.minutes(1), Duration.minutes(10)
    tasks.scale_on_cpu_utilization("Cpu", target_utilization_percent=60, scale_out_cooldown=out, scale_in_cooldown=back)
    # A chip can be full while its host's CPU is not.
    rps = options.task_rps or (_NEURON_RPS if options.neuron else None)
    if rps:
        tasks.scale_on_request_count(
            "Requests",
            target_group=targets,
            requests_per_target=rps * 60,  # The metric counts a minute's.
            scale_out_cooldown=out,
            scale_in_cooldown=back,
        )
