import json
import os
import re
import subprocess
import sys
from dataclasses import fields

import pytest
from anaume_cdk.options import OptionError, Options
from synthesis import CERTIFICATE, HOME, synthesize

HTTPS = {"tag": "v1", "certificate": CERTIFICATE}


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({"tag": "v1"}, "keys in the clear"),
        ({"tag": "v1", "allow": "0.0.0.0/0"}, "keys in the clear"),
        ({"tag": "v1", "allow": "0.0.0.0/1,128.0.0.0/1"}, "keys in the clear"),
        ({"allow": "203.0.113.7/24"}, "allow must list IPv4 ranges"),
        ({"allow": "::/0"}, "allow must list IPv4 ranges"),
        ({"tag": "a:b"}, "tag must be an image tag"),
        ({"hardware": "gpu"}, "cpu, inf1 or inf2, not 'gpu'"),
        ({"certificate": "example.com"}, "ACM certificate's ARN"),
        (HTTPS | {"hardware": "inf1"}, "zones that offer inf1"),
        (HTTPS | {"zones": "us-west-2a,us-west-2a"}, "two or more zones"),
        ({"zones": "us-west-2a,us-east-1a"}, "zones of one region"),
        ({"zones": "usw2-az1"}, "zones of one region"),
        ({"dev": "true"}, "dev needs zones"),
        ({"ami": "latest"}, "an AMI's ID"),
        ({"ami": "ami-0123456789abcdef0"}, "for Inferentia hosts"),
        ({"dev": "yes"}, "true or false"),
        ({"min_tasks": 0}, "whole number from 1"),
        ({"task_rps": "1.5"}, "whole number from 1"),
        ({"min_tasks": "3", "max_tasks": "2"}, "above max_tasks"),
        ({"certficate": CERTIFICATE}, "no option 'certficate'"),
        ({"max-tasks": "2"}, "no option 'max-tasks'"),
    ],
)
def test_bad_options_are_refused(context, message):
    with pytest.raises(OptionError, match=message):
        Options.read(context)


def test_a_context_file_and_the_command_line_agree():
    typed = Options.read(HTTPS | {"zones": ["us-west-2a", "us-west-2b"], "min_tasks": 6, "dev": True})
    assert typed == Options.read(HTTPS | {"zones": "us-west-2a, us-west-2b", "min_tasks": "6", "dev": "true"})
    assert (typed.zones, typed.max_tasks, typed.dev) == (("us-west-2a", "us-west-2b"), 6, True)


def test_with_no_options_there_is_only_the_registry(tmp_path):
    assert set(synthesize(tmp_path, **{"cli-telemetry": False, "dev": "false"})) == {"anaume-registry"}


def test_the_command_reports_a_refusal_without_a_traceback(tmp_path):
    _, *arguments = json.loads((HOME / "cdk.json").read_text())["app"].split()
    environment = os.environ | {"CDK_CONTEXT_JSON": '{"hardware": "gpu"}', "CDK_OUTDIR": str(tmp_path)}
    done = subprocess.run([sys.executable, *arguments], cwd=HOME, env=environment, capture_output=True, text=True)
    assert done.returncode == 1
    assert "anaume: hardware must be" in done.stderr
    assert "Traceback" not in done.stderr


def test_the_manual_lists_every_option_and_its_example_is_valid():
    page = (HOME.parents[1] / "docs/aws.md").read_text()
    table = page.split("### Options")[1].split("\n#")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == [field.name for field in fields(Options)]
    (example,) = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    assert Options.read(json.loads(example)).tag
