"""The black-box cases and the real clients' requests in ../shared. Without that folder, this file is not collected."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


@pytest.mark.parametrize("cases", sorted(SHARED.glob("conformance/cases/*.jsonl")), ids=lambda file: file.stem)
def test_conformance(cases):
    command = [
        sys.executable,
        "-B",
        SHARED / "conformance/run.py",
        cases,
        "--command",
        Path(sys.executable).with_name("callgate"),
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    failed = {line.split()[1] for line in result.stdout.splitlines() if line.startswith("FAIL ")}
    assert failed == set(), result.stdout
    assert "conformance: " in result.stdout
    assert "Traceback" not in result.stderr


def test_the_chat_requests_of_real_clients_are_served(pair):
    _, client = pair()
    records = map(json.loads, (SHARED / "reference/client-requests.jsonl").read_text().splitlines())
    requests = [record for record in records if record["route"].endswith("/chat/completions")]
    assert requests
    for record in requests:
        response = client.http.post("/v1/chat/completions", json=record["request"] | {"model": "m"})
        # The scripted model says only "Hi.", which meets no format and no forced choice.
        is_unmet = "response_format" in record["request"] or record["request"].get("tool_choice") == "required"
        assert response.status_code == (422 if is_unmet else 200), (record["client"], response.text)
