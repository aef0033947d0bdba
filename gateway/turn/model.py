"""A model as clients see it: an engine's model, and how the gateway treats it."""

from dataclasses import dataclass, field
from typing import Final, Literal

from backends.backend import Backend, ModelInfo
from backends.generation import Generation, template_variables
from backends.jsontext import Json
from gateway.turn.detection import Detector

ToolMode = Literal["auto", "native", "managed"]

DEFAULT_HOLD: Final = 256


@dataclass(frozen=True)
class Model:
    name: str
    backend: Backend
    engine_name: str
    detector: Detector
    tool_mode: ToolMode = "auto"
    hold: int = DEFAULT_HOLD
    call_temperature: float | None = None
    max_context: int | None = None
    defaults: Json = field(default_factory=dict)  # Request fields that apply unless the client sends its own.
    extra_fields: frozenset[str] = frozenset()  # Passed on although the backend does not list them as harmless.
    allows_image_urls: bool = False

    def passed_on(self, fields: Json, info: ModelInfo) -> Json:
        """Those of a client's fields that are safe to give to the engine."""
        if info.options is None:
            return fields
        return {key: value for key, value in fields.items() if key in info.options or key in self.extra_fields}

    def asked(self, passed: Json) -> Generation:
        """Still without messages, and with the default token limit. `passed` is from `passed_on`."""
        options = self._with_defaults(passed)
        limit = options.pop("max_tokens", None)
        return Generation([], model=self.engine_name, options=options, max_tokens=limit, max_context=self.max_context)

    def _with_defaults(self, options: Json) -> Json:
        merged = self.defaults | options
        if variables := self.defaults.get("chat_template_kwargs"):
            # The client wins, also where it asks for reasoning by another field.
            asked = template_variables(options)
            kept = {name: asked.get(name, value) for name, value in variables.items()}
            merged["chat_template_kwargs"] = kept | options.get("chat_template_kwargs", {})
        return merged
