"""What the gateway has found out about a model, and why it treats it as it does."""

from dataclasses import dataclass, replace

from backends.backend import ModelInfo
from gateway.dialects.learning.probe import Finding
from gateway.prompts import managed
from gateway.turn.model import Model
from gateway.turn.plan import Route, choose_route, may_go_raw
from gateway.turn.request import Request


@dataclass(frozen=True)
class Fact:
    value: str
    reason: str


async def finding_for(model: Model, request: Request) -> tuple[ModelInfo, Finding | None]:
    info = await model.backend.describe(model.engine_name)
    asked = replace(model.asked(model.passed_on(request.options, info)), max_tokens=None)
    return info, await model.detector.find(model.backend, info, asked, may_render=True)


async def facts_of(model: Model, request: Request) -> dict[str, Fact]:
    info, finding = await finding_for(model, request)
    route = choose_route(request, model, info, finding)
    return {
        "engine": Fact(info.engine, f"the backend '{model.backend.name}' serves it as {model.engine_name}"),
        "context": _context(model, info),
        "template": _template(model, info, finding),
        "dialect": _dialect(finding, route),
        "route": Fact(
            "managed chat" if route == "chat" else route, _route_reason(route, request, model, info, finding)
        ),
    }


def _context(model: Model, info: ModelInfo) -> Fact:
    if info.context:
        return Fact(f"{info.context:,} tokens", "the engine says so")
    if most := min(filter(None, (model.max_context, info.context_grows_to)), default=None):
        return Fact(f"up to {most:,} tokens", "callgate has the engine grow it as prompts need")
    return Fact("unknown", "the engine does not say")


def _template(model: Model, info: ModelInfo, finding: Finding | None) -> Fact:
    if own := model.detector.template:
        origin = own.name
    elif info.template or info.renders:
        origin = "the model's own" if info.template else "rendered by the engine"
    else:
        return Fact("unknown", "the engine shows none, and chat_template is not set")
    if not (finding and finding.layout):
        return Fact(origin, "it cannot be rendered")
    if finding.layout.tools:
        return Fact(origin, "it has a place for tools")
    return Fact(origin, "it has no place for tools, so callgate adds a prompt of its own")


def _dialect(finding: Finding | None, route: Route) -> Fact:
    if finding and finding.name:
        return Fact(finding.name, finding.reason)
    if route == "chat" or (route == "raw" and finding and finding.layout and not finding.layout.tools):
        return Fact(managed.DIALECT, "callgate's own prompt teaches it, and other unmistakable markers are read too")
    return Fact("unknown", finding.reason if finding else "nothing shows it")


def _route_reason(route: Route, request: Request, model: Model, info: ModelInfo, finding: Finding | None) -> str:
    if route == "raw":
        return "the engine takes finished prompts, and the template can be rendered"
    if model.tool_mode == "native":
        cause = "tool_mode is native"
    elif not may_go_raw(request, model, info):
        cause = "the request has images" if info.raw else "finished prompts cannot be sent"
    else:
        cause = (
            "no dialect reads the template's calls" if finding and finding.layout else "there is no template to render"
        )
    if route == "native":
        return f"{cause}, and the engine takes tools"
    if model.tool_mode == "managed":
        return f"{cause}, and tool_mode is managed"
    lack = "loses too much in its own tool mode" if info.tools == "lossy" else "takes no tools"
    return f"{cause}, and the engine {lack}"
