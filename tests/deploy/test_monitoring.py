"""The dashboard and the alerts ask for metrics and labels that exist."""

import json
import re

import httpx
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.manual import ROOT, page
from tests.support.real import running, server_program
from tests.support.scripted import free_port, says, whole

PANELS = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"].replace("$__rate_interval", "5m") for panel in PANELS for target in panel["targets"]]
[ALERTS] = yaml.safe_load((ROOT / "deploy/monitoring/alerts.yaml").read_text())["groups"]


def test_every_metric_and_label_exists_and_is_documented(pair):
    engine, client = pair()
    engine.script = says("<tool_call>{'name': 'get_time'}</tool_call>")
    client.chat(stream=True)
    client.chat(tool_choice={"type": "function", "function": {"name": "get_weather"}})
    engine.script = whole({"error": "No."}, 500)
    client.chat()
    families = [f for f in text_string_to_metric_families(client.http.get("/metrics").text) if "callgate" in f.name]
    labels = {sample.name: sample.labels.keys() for family in families for sample in family.samples}
    for query in QUERIES + [rule["expr"] for rule in ALERTS["rules"]]:
        used = re.findall(r"\w+", " ".join(re.findall(r"(?<=by \()[^)]*|\w+(?==~?\")", query)))
        [name] = set(re.findall(r"callgate_\w+", query))
        assert labels[name] >= set(used), query
    assert all(family.name.removesuffix("_created") in page("operating") for family in families)


def test_prometheus_loads_every_query(tmp_path):
    rules = [{"record": f"panel{number}", "expr": query} for number, query in enumerate(QUERIES)]
    (panels := tmp_path / "panels.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    files = [str(panels), str(ROOT / "deploy/monitoring/alerts.yaml")]
    (tmp_path / "prometheus.yml").write_text(json.dumps({"rule_files": files}))
    address = f"127.0.0.1:{free_port()}"
    command = [server_program("prometheus"), f"--web.listen-address={address}"]
    with running(command, f"http://{address}/-/ready", tmp_path / "log", cwd=tmp_path):
        groups = httpx.get(f"http://{address}/api/v1/rules", trust_env=False).json()["data"]["groups"]
    assert {group["name"]: len(group["rules"]) for group in groups} == {
        "panels": len(rules),
        "callgate": len(ALERTS["rules"]),
    }
