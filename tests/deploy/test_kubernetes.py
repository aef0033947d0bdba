"""The chart and the sidecars, on a real kube-apiserver and in a network namespace like a pod's."""

import json
import os
import secrets
import shutil
import socket
import ssl
import subprocess
import sys
from contextlib import suppress

import httpx
import pytest
import trustme
import yaml

from tests.support.manual import ROOT
from tests.support.process import COMMAND, eventually
from tests.support.real import running, server_program
from tests.support.scripted import free_port

SIDECARS = ["tgi", "ollama", "llamacpp"]
EVERY_OPTION = {
    "autoscaling": {"enabled": True},
    "serviceMonitor": {"enabled": True, "labels": {"team": "a"}},
    "store": {"secretName": "valkey"},
    "env": [{"name": "ENGINE_KEY", "value": "a"}],
    "volumes": [{"name": "more", "emptyDir": {}}],
    "volumeMounts": [{"name": "more", "mountPath": "/more"}],
    "config": {
        "server": {"workers": 2},
        "backends": {"vllm": {"type": "openai", "url": "http://127.0.0.1:8000/v1", "api_key": "${ENGINE_KEY}"}},
        "models": {"local": {"backend": "vllm"}},
    },
}
SECRETS = {"api-keys": "a-key", "store-url": "redis://127.0.0.1:1"}
SERVICE_MONITORS = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: servicemonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  scope: Namespaced
  names: {kind: ServiceMonitor, plural: servicemonitors}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""
ENGINE = """
import sys, time
from tests.support.scripted import ScriptedEngine
ScriptedEngine(sys.argv[1], port=int(sys.argv[2]))
time.sleep(120)
"""


@pytest.fixture
def manifests(tool):
    def render(name):
        if name in SIDECARS:
            return (ROOT / f"deploy/sidecars/{name}.yaml").read_text()
        values = json.dumps(EVERY_OPTION if name == "full chart" else {})
        return tool("helm", "template", "test", "helm/callgate", "--values", "-", given=values)

    return render


@pytest.fixture
def kubectl(tool, stack, tmp_path):
    etcd, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    command = [server_program("etcd"), f"--data-dir={tmp_path}/etcd", f"--listen-peer-urls={peers}"]
    command += [f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"]
    stack.enter_context(running(command, f"{etcd}/health", tmp_path / "etcd.log"))
    authority, token, pem, ca = trustme.CA(), secrets.token_hex(), tmp_path / "server.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca)
    (tmp_path / "tokens").write_text(f"{token},admin,1,system:masters\n")
    flags = {
        **dict.fromkeys(("tls-cert-file", "tls-private-key-file", "service-account-key-file"), pem),
        "service-account-signing-key-file": pem,
        "service-account-issuer": "https://127.0.0.1",
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "secure-port": port,
        "advertise-address": "127.0.0.1",
        "token-auth-file": tmp_path / "tokens",
        "authorization-mode": "RBAC",
        "endpoint-reconciler-type": "none",
    }
    command = [server_program("kube-apiserver"), *(f"--{name}={value}" for name, value in flags.items())]
    url, trust = f"https://127.0.0.1:{port}", ssl.create_default_context(cafile=ca)
    process = stack.enter_context(running(command, f"{url}/readyz", tmp_path / "apiserver.log", verify=trust))
    stack.callback(process.kill)  # It would take long to shut down.
    access = f"--server={url}", f"--token={token}", f"--certificate-authority={ca}", "--warnings-as-errors"
    return lambda *arguments, given=None: tool("kubectl", *access, *arguments, given=given)


def test_the_chart_passes_the_linter(tool):
    assert "0 chart(s) failed" in tool("helm", "lint", "--strict", "helm/callgate")


def test_a_real_api_server_accepts_the_chart_and_the_sidecars(kubectl, manifests):
    kubectl("apply", "-f", "-", given=SERVICE_MONITORS)
    kubectl("wait", "--for=jsonpath={.status.acceptedNames.kind}=ServiceMonitor", "crd", "--all")
    for name, count in (("chart", 4), ("full chart", 7), *((sidecar, 2) for sidecar in SIDECARS)):
        kubectl("create", "namespace", space := name.replace(" ", "-"))
        if "chart" in name:
            kubectl("label", "namespace", space, "pod-security.kubernetes.io/warn=restricted")
        assert (
            kubectl("apply", "-n", space, "--validate=strict", "-f", "-", given=manifests(name)).count("created")
            == count
        )


@pytest.fixture
def pod(stack):
    """The command prefix that enters a new network namespace, and its address. Only this machine is linked to it."""
    if not (shutil.which("ip") and os.geteuid() == 0):
        pytest.skip("A network namespace needs root and iproute2.")
    name, subnet = f"cg{secrets.token_hex(4)}", f"198.18.{secrets.randbelow(256)}"

    def ip(line):
        subprocess.run(["ip", *line.split()], check=True)

    ip(f"netns add {name}")
    stack.callback(ip, f"netns delete {name}")
    ip(f"link add {name} type veth peer name eth0 netns {name}")
    stack.callback(ip, f"link delete {name}")
    for prefix, link, host in (("", name, 1), (f"-n {name}", "eth0", 2)):
        ip(f"{prefix} address add {subnet}.{host}/30 dev {link}")
        ip(f"{prefix} link set {link} up")
    ip(f"-n {name} link set lo up")
    return ["ip", "netns", "exec", name], f"{subnet}.2"


@pytest.mark.parametrize("name", ["chart", "full chart", *SIDECARS])
def test_each_manifest_starts_a_gateway_whose_probes_answer_on_the_pods_address(manifests, pod, stack, tmp_path, name):
    objects, (inside, address) = {found["kind"]: found for found in yaml.safe_load_all(manifests(name))}, pod
    spec, config = objects["Deployment"]["spec"]["template"]["spec"], objects["ConfigMap"]["data"]["config.yaml"]
    [container] = [c for c in spec.get("initContainers", []) + spec["containers"] if c["name"] == "callgate"]
    (tmp_path / "config.yaml").write_text(config.replace("//ollama:", "//127.0.0.1:"))  # There is no cluster DNS.
    [mount] = [mount["mountPath"] for mount in container["volumeMounts"] if mount["name"] == "config"]
    command = [word.replace(mount, str(tmp_path)) for word in container["command"] + container.get("args", [])]
    environment = {
        e["name"]: e.get("value") or SECRETS[e["valueFrom"]["secretKeyRef"]["key"]] for e in container["env"]
    }
    environment["PATH"] = f"{COMMAND.parent}:{os.environ['PATH']}"
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    probes = {key: value["httpGet"] for key, value in container.items() if key.endswith("Probe")}
    urls = {key: f"http://{address}:{ports[probe['port']]}{probe['path']}" for key, probe in probes.items()}
    stack.enter_context(running([*inside, *command], urls["livenessProbe"], tmp_path / "log", env=environment))
    http = stack.enter_context(httpx.Client(trust_env=False))
    assert http.get(urls["readinessProbe"]).status_code == 503

    [backend] = yaml.safe_load(config)["backends"].values()
    arguments = "-c", ENGINE, backend["type"], str(httpx.URL(backend["url"]).port)
    stack.callback(stack.enter_context(subprocess.Popen([*inside, sys.executable, *arguments], cwd=ROOT)).kill)
    eventually(lambda: [http.get(url).status_code for url in urls.values()] == [200] * 3)
    assert "callgate_open_streams" in http.get(f"http://{address}:{ports['probes']}/metrics").text
    if name in SIDECARS:
        with suppress(ConnectionRefusedError), socket.create_connection((address, 8400), timeout=5):
            pytest.fail("A sidecar's API is open on the pod's address.")
    else:
        statuses = [
            http.get(f"http://{address}:8400/v1/models", headers={"x-api-key": k}).status_code for k in ("no", "a-key")
        ]
        assert statuses == [401, 200]
