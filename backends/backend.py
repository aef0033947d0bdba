"""The interface that every engine is put behind."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterable
from dataclasses import dataclass, field, replace
from typing import Generic, Literal

from typing_extensions import TypeVar

from backends.errors import InvalidRequestError
from backends.events import Event
from backends.generation import Generation
from backends.jsontext import Json

RelayRoute = Literal["completions", "embeddings"]


@dataclass(frozen=True)
class ModelInfo:
    """What an engine can do with one model."""

    engine: str = ""  # Its name and version, for people.
    # "lossy": it takes `tools`, but a prompt of ours serves the model better.
    tools: Literal["none", "lossy", "full"] = "full"
    tool_history: bool = True  # Past calls and their results reach the prompt.
    chat: bool = True  # It takes messages.
    raw: bool = False  # It takes a finished prompt, and gives back the model's text with its special tokens.
    # Whether a call can be left to its decoding under a schema. "claimed": it takes the field, and may ignore it.
    schemas: Literal["none", "claimed", "enforced"] = "none"
    grammars: bool = False  # In place of a schema it takes a grammar.
    system_role: bool = True
    short_ids: bool = False  # Its template takes only call ids of nine letters and digits.
    thinks: bool = False  # The engine says that the model reasons.
    vision: bool | None = None  # None: unknown.
    context: int | None = None
    context_grows_to: int | None = None  # On an engine where the gateway sets the size.
    formats: frozenset[str] = frozenset({"json_object", "json_schema"})  # The response formats that it decodes.
    formats_beside_tools: bool = False
    options: frozenset[str] | None = None  # The request fields that are safe to give it; None for all.
    stops: tuple[str, ...] = ()  # The model's own stop strings, if a client's replace them.
    fetches: tuple[str, ...] = ()  # What makes the engine fetch an address from the text of a prompt.
    template: str | None = None  # Its Jinja chat template.
    renders: bool = False  # `render` may work.
    template_tokens: dict[str, str] = field(default_factory=dict)  # bos_token, eos_token and the like.
    response_template: Json | None = None  # The tokenizer's description of its output.


Info = TypeVar("Info", bound=ModelInfo, default=ModelInfo, covariant=True)


class Backend(ABC, Generic[Info]):
    def __init__(self, name: str) -> None:
        self.name = name
        self._described: dict[str, Info] = {}

    async def describe(self, model: str) -> Info:
        """Asks the engine on first use, and again after it has been unreachable."""
        if model not in self._described:
            info = await self._discover(model)
            self._described.setdefault(model, info)
        return self._described[model]

    async def has_changed(self, model: str) -> bool:
        """Whether the engine has come back with another model, unnoticed. If so, `describe` asks it again."""
        return False

    def correct(self, model: str, correction: Json) -> None:
        """Records what a refusal has shown about a model."""
        if model in self._described:
            self._described[model] = replace(self._described[model], **correction)

    @abstractmethod
    async def _discover(self, model: str) -> Info: ...

    @abstractmethod
    async def models(self) -> list[str]: ...

    async def serves(self, model: str) -> bool:
        return model in await self.models()

    @abstractmethod
    async def check(self) -> None:
        """Raises unless the engine can take a request now."""

    @abstractmethod
    def generate(self, generation: Generation) -> AsyncGenerator[list[Event]]:
        """Yields batches of events. Closing the generator stops the engine."""

    async def render(self, generation: Generation) -> str | None:
        """The prompt that the engine would build from the messages, if it will tell."""
        return None

    async def guess_template_tokens(self, model: str) -> dict[str, str]:
        """For a configured template, where `describe` has found none."""
        return {}

    async def count(self, generation: Generation) -> int | None:
        """The tokens of the prompt, if the engine can tell without writing an answer."""
        return None

    async def control_tokens(self, model: str, texts: tuple[str, ...]) -> frozenset[str]:
        """Those texts that are control tokens, which a raw prompt can also hold as plain text: see `AS_TEXT`."""
        return frozenset()

    def relay(self, route: RelayRoute, body: Json) -> AsyncGenerator[list[Json]]:
        """Yields batches of the engine's answer objects: one object, or a stream's chunks."""
        raise self._no_route(route)

    def _no_route(self, route: RelayRoute) -> InvalidRequestError:
        return InvalidRequestError(f"Backend '{self.name}' has no /v1/{route}.", param="model")

    def start(self, models: Iterable[str]) -> None:
        """Begins whatever should be under way before the first request."""

    @abstractmethod
    async def close(self) -> None: ...
