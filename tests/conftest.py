import os
import random
import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.gateway import running_gateway
from tests.support.lab import Lab
from tests.support.process import launched
from tests.support.raw import HERMES, RawRoute
from tests.support.scripted import ScriptedEngine

if not (Path(__file__).parents[2] / "shared/conformance").is_dir():
    collect_ignore = ["test_conformance.py", "test_corpus_on_the_raw_route.py"]

if "PYTEST_XDIST_WORKER" in os.environ:  # For torch and MKL, whose threads spin as the engines' own do.
    os.environ["OMP_NUM_THREADS"] = "1"


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the long form of the seeded tests")
    parser.addoption("--no-skips", action="store_true", help="fail a test that lacks a server or a package")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "lab" in item.fixturenames:
            item.add_marker("heavy")
            # What is in an engine's cache changes its rounding, so one worker takes all its tests, in their order.
            if engine := re.search(r"o?llama|openai|bundled", item.name):
                item.add_marker(pytest.mark.xdist_group(engine[0].replace("openai", "llama")))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"It would have been skipped. {report.longrepr[2]}"
    return report


@pytest.fixture
def seeds(request):
    """`seeds(n)` gives n random generators, the same on every run, or 25 times as many under --full."""
    scale = 25 if request.config.getoption("--full") else 1
    return lambda count: (random.Random(f"{request.node.name}/{seed}") for seed in range(count * scale))


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack, tmp_path):
    """Starts a gateway with a configuration."""
    return lambda config: stack.enter_context(running_gateway(config, tmp_path))


@pytest.fixture
def launch(stack, tmp_path):
    """Starts the command in a process of its own."""
    return lambda config, *flags, **options: stack.enter_context(launched(config, tmp_path, *flags, **options))


@pytest.fixture
def scripted(stack):
    return lambda *arguments, **options: stack.enter_context(ScriptedEngine(*arguments, **options))


@pytest.fixture
def pair(serve, scripted):
    """Starts a scripted engine, and a gateway that serves it as the model "m"."""

    def start(kind="openai", *, version=None, model=None, backend=None, server=None, **sections):
        engine = scripted(kind, version)
        config = {
            "backends": {"lab": {"type": kind, "url": engine.url, **(backend or {})}},
            "models": {"m": {"backend": "lab", "model": "real", **(model or {})}},
            "server": server or {},
        }
        return engine, serve(config | sections)

    return start


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    with ExitStack() as stack:
        yield Lab(stack, tmp_path_factory.mktemp("engines"))


@pytest.fixture
def raw(pair, tmp_path):
    """Starts a scripted engine with a raw route, and a gateway that renders a template for it."""

    def start(kind="llamacpp", template=HERMES, **options):
        if kind != "llamacpp":
            (tmp_path / "template.jinja").write_text(template)
            options["model"] = {"chat_template": "template.jinja", **options.get("model", {})}
        engine, client = pair(kind, **options)
        return RawRoute(engine, kind, template), client

    return start
