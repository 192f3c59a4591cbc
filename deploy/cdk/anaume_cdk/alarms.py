"""Alarms, and the topic that they notify."""

from aws_cdk import Aws, CfnOutput, Duration
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_cloudwatch_actions as actions
from aws_cdk import aws_elasticloadbalancingv2 as elb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns
from constructs import Construct

_MINUTE = Duration.minutes(1)


def add_alarms(
    scope: Construct,
    balancer: elb.ApplicationLoadBalancer,
    targets: elb.ApplicationTargetGroup,
    log_group: logs.ILogGroup,
) -> None:
    notify = actions.SnsAction(_topic(scope))

    def alarm(name: str, meaning: str, metric: cloudwatch.IMetric, *, minutes: int, floor: bool = False) -> None:
        """Rings when the metric has been 1 or more for so many minutes, or for a floor, under 1 or absent."""
        compare, missing = cloudwatch.ComparisonOperator, cloudwatch.TreatMissingData
        made = cloudwatch.Alarm(
            scope,
            name,
            alarm_description=meaning,
            metric=metric,
            threshold=1,
            evaluation_periods=minutes,
            comparison_operator=compare.LESS_THAN_THRESHOLD if floor else compare.GREATER_THAN_OR_EQUAL_TO_THRESHOLD,
            treat_missing_data=missing.BREACHING if floor else missing.NOT_BREACHING,
        )
        made.add_alarm_action(notify)
        made.add_ok_action(notify)

    def logged(name: str, pattern: str) -> cloudwatch.Metric:
        return logs.MetricFilter(
            scope,
            f"{name}Lines",
            log_group=log_group,
            filter_pattern=logs.FilterPattern.literal(pattern),
            metric_namespace=Aws.STACK_NAME,
            metric_name=name,
            default_value=0,
        ).metric(statistic="Sum", period=_MINUTE)

    healthy = targets.metrics.healthy_host_count(statistic="Maximum", period=_MINUTE)
    alarm("Down", "No task is healthy.", healthy, minutes=3, floor=True)

    unanswered = balancer.metrics.http_code_elb(elb.HttpCodeElb.ELB_5XX_COUNT, period=_MINUTE)
    alarm("Unanswered", "The load balancer gets no answer from tasks.", unanswered, minutes=3)

    errors = logged("Errors", '{ $.level = "error" || $.level = "critical" || $.status = 500 }')
    alarm("Faults", "A tier logged an error or answered 500.", errors, minutes=1)

    # Both tiers log a refusal, so count the gateway's alone.
    refused = logged("Refused", '{ $.tier = "gateway" && ($.status = 429 || $.status = 504) }')
    percent = cloudwatch.MathExpression(
        expression="100 * refused / requests",
        using_metrics={"refused": refused, "requests": targets.metrics.request_count()},
        period=_MINUTE,
    )
    alarm("Overloaded", "1% or more of requests get 429 or 504: too little capacity.", percent, minutes=5)


def _topic(scope: Construct) -> sns.Topic:
    topic = sns.Topic(scope, "Alarms", enforce_ssl=True)
    # Enforcing TLS replaces the default policy, which is what lets CloudWatch publish.
    topic.add_to_resource_policy(
        iam.PolicyStatement(
            principals=[iam.ServicePrincipal("cloudwatch.amazonaws.com")],
            actions=["sns:Publish"],
            resources=[topic.topic_arn],
            conditions={"StringEquals": {"aws:SourceAccount": Aws.ACCOUNT_ID}},
        )
    )
    CfnOutput(scope, "AlarmTopic", value=topic.topic_arn)
    return topic
