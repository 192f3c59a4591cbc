import re

import pytest
from synthesis import CERTIFICATE, HOME, flat, pairs

ELB = "ElasticLoadBalancingV2"


def default(setting):
    """The product's own default, so that changing it there fails the tests here."""
    source = (HOME.parents[1] / "anaume/settings.py").read_text()
    (value,) = re.findall(rf"^ +{setting}: \w+ = (?:Field\()?(\d+)", source, re.MULTILINE)
    return int(value)


def test_images_come_from_repositories_that_are_deployed_first(service, stacks):
    names = {each["RepositoryName"] for each in stacks["registry"].all("ECR::Repository")}
    assert names == {f"anaume/{name}" for name in ("gateway", "model-cpu", "model-inf1", "model-inf2", "tracer")}
    assert flat(service.container("gateway")["Image"]).endswith(">/anaume/gateway:v1")
    assert flat(service.container("model")["Image"]).endswith(f">/anaume/model-{service.name.split('-')[1]}:v1")
    assert "anaume-registry" in service.needs


def test_the_registry_can_be_destroyed_with_images_in_it(stacks):
    entries = stacks["registry"].named("ECR::Repository").values()
    assert {(each["DeletionPolicy"], each["Properties"]["EmptyOnDelete"]) for each in entries} == {("Delete", True)}


def test_the_gateway_always_has_a_generated_key(service):
    secret = {"Ref": service.id_of("SecretsManager::Secret")}
    assert service.container("gateway")["Secrets"] == [{"Name": "ANAUME_API_KEYS", "ValueFrom": secret}]
    assert service.one("SecretsManager::Secret")["GenerateSecretString"]["ExcludePunctuation"]


def test_the_gateway_can_write_only_to_a_volume_that_its_image_declares(service):
    gateway = service.container("gateway")
    (mount,) = gateway["MountPoints"]
    assert (gateway["ReadonlyRootFilesystem"], mount["ContainerPath"], mount["ReadOnly"]) == (True, "/tmp", False)
    assert service.one("ECS::TaskDefinition")["Volumes"] == [{"Name": mount["SourceVolume"]}]
    stage = (HOME.parents[1] / "Dockerfile").read_text().partition(" AS gateway\n")[2].partition("\nFROM ")[0]
    assert 'VOLUME ["/tmp"]' in stage


def test_only_the_gateway_reaches_the_model_server(service):
    model = service.container("model")
    assert pairs(model["Environment"])["HOST"] == "127.0.0.1"
    assert "PortMappings" not in model
    assert service.one("ECS::TaskDefinition")["NetworkMode"] == "awsvpc"
    assert pairs(service.container("gateway")["Environment"])["ENDPOINT_URL"] == "http://127.0.0.1:8000/inferences"


@pytest.mark.parametrize(
    ("name", "port", "sources"),
    [
        ("cpu", 80, {"203.0.113.7/32", "198.51.100.0/24"}),
        ("inf1", 443, {"0.0.0.0/0"}),
        ("inf2", 443, {"198.51.100.0/24"}),
    ],
)
def test_the_only_way_in_is_the_listener(stacks, name, port, sources):
    stack = stacks[name]
    rules = {(rule.get("CidrIp", "a group"), rule["FromPort"], rule["ToPort"]) for rule in stack.ingress()}
    assert rules == {(source, port, port) for source in sources} | {("a group", 8080, 8080)}
    listener = stack.one(f"{ELB}::Listener")
    assert (listener["Port"], listener["Protocol"]) == (port, "HTTPS" if port == 443 else "HTTP")
    assert listener.get("Certificates") == ([{"CertificateArn": CERTIFICATE}] if port == 443 else None)
    assert stack.one("ECS::Service")["NetworkConfiguration"]["AwsvpcConfiguration"]["AssignPublicIp"] == "DISABLED"


def test_timeouts_fit_the_deadline_and_the_drain(service):
    idle = pairs(service.one(f"{ELB}::LoadBalancer")["LoadBalancerAttributes"], "Key")["idle_timeout.timeout_seconds"]
    assert default("request_timeout") < int(idle) < default("keep_alive")
    attributes = pairs(service.one(f"{ELB}::TargetGroup")["TargetGroupAttributes"], "Key")
    assert int(attributes["deregistration_delay.timeout_seconds"]) > default("request_timeout")
    for name in ("gateway", "model"):
        assert service.container(name)["StopTimeout"] > default("drain_timeout") + 5


def test_the_gateway_waits_for_a_model_server_that_has_time_to_start(service):
    gateway, model = service.container("gateway"), service.container("model")
    assert gateway["DependsOn"] == [{"ContainerName": "model", "Condition": "HEALTHY"}]
    assert "'http://127.0.0.1:8080/'" in gateway["HealthCheck"]["Command"][-1]
    assert "'http://127.0.0.1:8000/ping'" in model["HealthCheck"]["Command"][-1]
    assert service.one(f"{ELB}::TargetGroup")["HealthCheckPath"] == "/ping"
    assert model["HealthCheck"]["StartPeriod"] < model["StartTimeout"]
    assert model["StartTimeout"] < service.one("ECS::Service")["HealthCheckGracePeriodSeconds"]


def test_a_deployment_keeps_its_capacity_and_rolls_back(service):
    properties = service.one("ECS::Service")
    assert "DesiredCount" not in properties
    assert properties["DeploymentConfiguration"] == {
        "DeploymentCircuitBreaker": {"Enable": True, "Rollback": True},
        "MinimumHealthyPercent": 100,
        "MaximumPercent": 200,
    }


@pytest.mark.parametrize(
    ("name", "bounds", "per_minute"), [("cpu", (1, 4), None), ("inf1", (1, 4), 12_000), ("inf2", (2, 7), 30_000)]
)
def test_tasks_scale(stacks, name, bounds, per_minute):
    target = stacks[name].one("ApplicationAutoScaling::ScalableTarget")
    assert (target["MinCapacity"], target["MaxCapacity"]) == bounds
    policies = stacks[name].all("ApplicationAutoScaling::ScalingPolicy")
    tracked = [policy["TargetTrackingScalingPolicyConfiguration"] for policy in policies]
    values = {each["PredefinedMetricSpecification"]["PredefinedMetricType"]: each["TargetValue"] for each in tracked}
    assert values["ECSServiceAverageCPUUtilization"] == 60
    assert values.get("ALBRequestCountPerTarget") == per_minute


def test_cpu_runs_on_fargate_with_no_device(stacks):
    cpu = stacks["cpu"]
    model = cpu.container("model")
    assert cpu.one("ECS::Service")["LaunchType"] == "FARGATE"
    assert not cpu.all("AutoScaling::AutoScalingGroup")
    assert "Devices" not in model["LinuxParameters"]
    assert "Add" not in model["LinuxParameters"]["Capabilities"]
    assert "ANAUME_REQUIRE_ACCELERATOR" not in pairs(model["Environment"])
    assert model["StartTimeout"] <= 120  # Fargate's limit.


def test_alarms_read_the_logs_and_can_notify(service):
    group = service.container("gateway")["LogConfiguration"]["Options"]["awslogs-group"]
    assert service.container("model")["LogConfiguration"]["Options"]["awslogs-group"] == group
    assert [each["LogGroupName"] for each in service.all("Logs::MetricFilter")] == [group, group]
    assert service.template["Resources"][group["Ref"]]["DeletionPolicy"] == "Retain"
    alarms = service.all("CloudWatch::Alarm")
    assert [alarm["AlarmActions"] for alarm in alarms] == [[{"Ref": service.id_of("SNS::Topic")}]] * 4
    (down,) = [alarm for alarm in alarms if alarm.get("MetricName") == "HealthyHostCount"]
    assert (down["ComparisonOperator"], down["TreatMissingData"]) == ("LessThanThreshold", "breaching")
    statements = service.one("SNS::TopicPolicy")["PolicyDocument"]["Statement"]
    allowed = [each["Principal"] for each in statements if each["Effect"] == "Allow"]
    assert allowed == [{"Service": "cloudwatch.amazonaws.com"}]
