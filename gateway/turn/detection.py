"""Finds a model's dialect on first use, from whatever its configuration and its engine offer, and remembers it."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from functools import partial

from backends.backend import Backend, ModelInfo
from backends.errors import BackendUnavailableError, CallgateError, InvalidRequestError
from backends.generation import Generation, Message, Tool
from backends.jsontext import Json, dumps
from gateway.dialects.dialect import Dialect
from gateway.dialects.learning.probe import Finding, configured, probe, unrecognised
from gateway.dialects.learning.sources import EngineSource, TemplateSource
from gateway.prompts.template import ChatTemplate, TemplateError

logger = logging.getLogger("callgate")

_MAX_FINDINGS = 16  # Template variables can change the dialect, and clients choose them.


class Detector:
    def __init__(
        self, model: str, rows: Mapping[str, Dialect], dialect: str | None = None, template: ChatTemplate | None = None
    ) -> None:
        self.template = template
        self._model, self._rows, self._dialect = model, rows, dialect
        self._info: ModelInfo | None = None
        self._template_in_use = template
        self._findings: dict[bytes, Finding] = {}
        self._lock = asyncio.Lock()
        self._logged: set[str] = set()

    async def from_template(self, info: ModelInfo, variables: Json) -> Finding | None:
        """None if there is neither a template nor a configured dialect."""
        self._follow(info)
        template = self._template_in_use
        if not (template or self._dialect):
            return None
        read = {key: value for key, value in variables.items() if template and key in template.variables}
        key = dumps(read)
        finding = self._findings.get(key) or await self._find(key, partial(self._examine, template, info, read))
        for name, allowed in finding.syntax.dialect.variables.items():
            if variables.get(name, allowed[0]) not in allowed:
                raise InvalidRequestError(f"{name} must be one of {', '.join(allowed)}.", param="chat_template_kwargs")
        return finding

    async def from_engine(self, backend: Backend, info: ModelInfo, generation: Generation) -> Finding:
        """For a model with no template that we can read. The engine may render the probe for us."""
        if finding := self._findings.get(b""):
            return finding
        if not info.renders:
            return await self._find(b"", partial(unrecognised, "there is no chat template to learn from"))
        if not generation.callable_tools:
            return unrecognised("")
        loop = asyncio.get_running_loop()

        def render(messages: list[Message], tools: list[Tool]) -> str | None:
            # With the request's own options, since others could make the engine reload the model.
            asked = Generation(messages, tools, model=generation.model, options=generation.options)
            try:
                return asyncio.run_coroutine_threadsafe(backend.render(asked), loop).result()
            except BackendUnavailableError:
                raise
            except CallgateError:
                return None

        return await self._find(b"", partial(probe, EngineSource(render), self._rows))

    def starts_in_reasoning(self, info: ModelInfo, variables: Json, finding: Finding | None, asked: Generation) -> bool:
        # An engine that knows the template takes such reasoning off the text itself.
        template = self._template_in_use if info.bare else self.template
        if not (template and finding):
            return False
        source = TemplateSource(template, variables | info.template_tokens, finding.style)
        return finding.syntax.opens_reasoning(source.prompt_ending(asked.messages, has_tools=bool(asked.tools)))

    def _follow(self, info: ModelInfo) -> None:
        """Starts again if the engine has been described again, since it may have come back with another model."""
        if info is self._info:
            return
        self._info = info
        self._findings.clear()
        self._template_in_use = self.template
        if info.template and not self.template:
            try:
                self._template_in_use = ChatTemplate(info.template, f"of the model '{self._model}'")
            except TemplateError as error:  # The engine has a renderer of its own, and may do well with it.
                logger.warning("%s", error.message)

    def _examine(self, template: ChatTemplate | None, info: ModelInfo, variables: Json) -> Finding:
        source = TemplateSource(template, variables | info.template_tokens) if template else None
        if self._dialect:
            return configured(self._dialect, self._rows[self._dialect], source)
        assert source
        return probe(source, self._rows, info.response_template)

    async def _find(self, key: bytes, work: Callable[[], Finding]) -> Finding:
        async with self._lock:
            finding = self._findings.get(key) or await asyncio.to_thread(work)
            if key not in self._findings and len(self._findings) >= _MAX_FINDINGS:
                del self._findings[next(iter(self._findings))]
            self._findings[key] = finding
        if (name := finding.name or "unknown") not in self._logged:
            self._logged.add(name)
            logger.info("Model %r has the dialect %s: %s.", self._model, name, finding.reason)
        return finding
