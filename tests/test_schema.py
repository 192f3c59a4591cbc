import subprocess
import sys
from pathlib import Path

from tests.support.forks import both_tiers

# Not positive_data_acceptance, since a schema cannot say that a text needs a mask; and not
# negative_data_rejection, since "7" is welcome for 7.
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_server_error_and_no_schema_violation(bundle, tmp_path):
    with both_tiers(bundle("ipadic"), ANAUME_API_KEYS="key") as service:
        command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json"]
        command += ["--checks", CHECKS, "--seed", "1", "--max-examples", "100", "--header", "X-API-Key: key"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Tested: 6" in result.stdout
