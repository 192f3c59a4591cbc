import re
import subprocess

from synthesis import HOME, flat, pairs

AMI = "/aws/service/ecs/optimized-ami/amazon-linux-2023/neuron/recommended/image_id"
HOST_MIB = {"inf1.xlarge": 8192, "inf2.xlarge": 16384}


def host(stack):
    return stack.one("EC2::LaunchTemplate")["LaunchTemplateData"]


def ami(stack, properties):
    return stack.template["Parameters"][properties["ImageId"]["Ref"]]["Default"]


def test_hosts_run_the_neuron_ami_in_the_given_zones(neuron):
    assert host(neuron)["InstanceType"] == neuron.name.removeprefix("anaume-") + ".xlarge"
    assert {subnet["AvailabilityZone"] for subnet in neuron.all("EC2::Subnet")} == {"us-west-2b", "us-west-2d"}
    assert f"ECS_CLUSTER=<{neuron.id_of('ECS::Cluster')}>" in flat(host(neuron)["UserData"])


def test_hosts_take_the_latest_ami_unless_one_is_pinned(stacks):
    assert ami(stacks["inf1"], host(stacks["inf1"])) == AMI
    name, _, key = host(stacks["inf2"])["ImageId"]["Fn::FindInMap"]
    assert stacks["inf2"].template["Mappings"][name] == {"us-west-2": {key: "ami-0123456789abcdef0"}}


def test_the_dev_instance_gets_the_compose_and_buildx_that_the_files_are_checked_with(stacks):
    script, checked = flat(stacks["dev"].one("EC2::Instance")["UserData"]), (HOME.parent / "images.mk").read_text()
    for name in ("compose", "buildx"):
        version = re.search(rf"{name.upper()}_VERSION := (.*)", checked)[1]
        assert f"cli-plugins/docker-{name} https://github.com/docker/{name}/releases/download/v{version}/" in script


def test_the_model_server_gets_the_device_and_must_use_it(neuron):
    model = neuron.container("model")
    device = {"HostPath": "/dev/neuron0", "ContainerPath": "/dev/neuron0", "Permissions": ["read", "write"]}
    assert model["LinuxParameters"]["Devices"] == [device]
    assert model["LinuxParameters"]["Capabilities"] == {"Add": ["IPC_LOCK"], "Drop": ["ALL"]}
    assert model["Ulimits"] == [{"Name": "memlock", "SoftLimit": -1, "HardLimit": -1}]
    assert pairs(model["Environment"])["ANAUME_REQUIRE_ACCELERATOR"] == "1"


def test_user_data_is_valid_bash_that_opens_the_device_to_non_root(stacks):
    for properties in (host(stacks["inf1"]), host(stacks["inf2"]), stacks["dev"].one("EC2::Instance")):
        script = flat(properties["UserData"])
        assert 'KERNEL=="neuron*", MODE="0666"' in script
        assert "chmod 0666 /dev/neuron0" in script
        subprocess.run(["bash", "-n"], input=re.sub(r"<\w+>", "reference", script), text=True, check=True)


def test_one_task_fits_a_host_and_two_do_not(neuron):
    containers = neuron.one("ECS::TaskDefinition")["ContainerDefinitions"]
    # The system keeps some of a host's memory.
    assert 0.5 < sum(each["Memory"] for each in containers) / HOST_MIB[host(neuron)["InstanceType"]] < 0.85
    assert sum(each["Cpu"] for each in containers) <= 4096
    assert neuron.one("ECS::Service")["PlacementConstraints"] == [{"Type": "distinctInstance"}]


def test_hosts_follow_the_tasks_with_room_for_a_deployment(neuron):
    most = neuron.one("ApplicationAutoScaling::ScalableTarget")["MaxCapacity"]
    assert int(neuron.one("AutoScaling::AutoScalingGroup")["MaxSize"]) == 2 * most
    assert neuron.one("ECS::CapacityProvider")["AutoScalingGroupProvider"]["ManagedScaling"]["Status"] == "ENABLED"
    (strategy,) = neuron.one("ECS::Service")["CapacityProviderStrategy"]
    assert strategy["CapacityProvider"] == {"Ref": neuron.id_of("ECS::CapacityProvider")}


def test_deletion_avoids_the_known_hangs(neuron):
    provider = neuron.one("ECS::CapacityProvider")["AutoScalingGroupProvider"]
    assert (provider["ManagedTerminationProtection"], provider["ManagedDraining"]) == ("DISABLED", "ENABLED")
    (service,) = neuron.named("ECS::Service").values()
    assert neuron.id_of("ECS::ClusterCapacityProviderAssociations") in service["DependsOn"]
    (hosts,) = neuron.named("AutoScaling::AutoScalingGroup").values()
    assert neuron.id_of("EC2::NatGateway") in hosts["DependsOn"]


def test_the_dev_instance_is_reached_through_ssm_alone(stacks):
    dev = stacks["dev"]
    instance = dev.one("EC2::Instance")
    assert (instance["InstanceType"], instance["AvailabilityZone"]) == ("inf1.2xlarge", "us-west-2b")
    assert ami(dev, instance) == AMI
    assert dev.ingress() == []
    assert "KeyName" not in instance
    assert host(dev)["MetadataOptions"]["HttpTokens"] == "required"
    (policy,) = [flat(arn) for role in dev.all("IAM::Role") for arn in role.get("ManagedPolicyArns", [])]
    assert policy.endswith("/AmazonSSMManagedInstanceCore")
