"""The black-box cases and the real clients' requests in ../shared. Without that folder, this file is not collected."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.apis import post_response, read_message, read_response
from tests.support.gateway import read_answer
from tests.support.process import COMMAND
from tests.support.scripted import says

SHARED = Path(__file__).parents[2] / "shared"


@pytest.mark.parametrize("cases", sorted(SHARED.glob("conformance/cases/*.jsonl")), ids=lambda file: file.stem)
def test_conformance(cases):
    command = [sys.executable, "-B", SHARED / "conformance/run.py", cases, "--command", COMMAND]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    failed = {line.split()[1] for line in result.stdout.splitlines() if line.startswith("FAIL ")}
    assert failed == set(), result.stdout
    assert "conformance: " in result.stdout
    assert "Traceback" not in result.stderr


RECORDS = [json.loads(line) for line in (SHARED / "reference/client-requests.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record["client"])
def test_the_requests_of_real_clients_are_served(pair, record):
    engine, client = pair()
    request, shown = record["request"] | {"model": "m"}, json.dumps(record["request"])
    if "item_reference" in shown:
        engine.script = says("<think>Hm.</think>Said before.")
        ids = iter(item["id"] for item in read_response(post_response(client))["output"])
        request["input"] = [i | {"id": next(ids)} if i.get("type") == "item_reference" else i for i in request["input"]]
    is_forced = request.get("tool_choice") in ("required", {"type": "any"})
    engine.script = says('{"name": "get_weather", "arguments": {"city": "Oslo"}}' if is_forced else '{"text": "Hi."}')
    response = client.http.post(record["route"], json=request)
    if "thread" in request:
        assert response.status_code == 400
        assert response.json()["error"]["details"] == {"error_code": "thread_unsupported_request"}
        return
    assert response.status_code == 200, response.text
    read = {"/v1/responses": read_response, "/v1/messages": read_message}.get(record["route"], read_answer)
    assert ("Oslo" if is_forced else "Hi.") in str(read(response))
    assert "tool" in [message["role"] for message in engine.sent["messages"]] or is_forced
    assert ("Said before." in str(engine.sent)) == ("item_reference" in shown)
