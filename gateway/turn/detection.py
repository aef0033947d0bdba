"""Finds a model's dialect on first use, from whatever its configuration and its engine offer, and remembers it."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from backends.backend import Backend, ModelInfo
from backends.errors import BackendError, InvalidRequestError
from backends.generation import Generation, Message, Tool, template_variables
from backends.jsontext import Json, dumps
from gateway.dialects.dialect import Dialect
from gateway.dialects.learning.probe import Finding, configured, probe, unrecognised
from gateway.dialects.learning.sources import EngineSource, Source, TemplateSource
from gateway.dialects.learning.specimens import ASKED
from gateway.prompts.template import ChatTemplate, TemplateError

logger = logging.getLogger("callgate")

_BY_ENGINE = b""
_NO_TEMPLATE = "there is no chat template to learn from"
_MAX_FINDINGS = 16  # Template variables can change the dialect, and clients choose them.


class Detector:
    def __init__(
        self, model: str, rows: Mapping[str, Dialect], dialect: str | None = None, template: ChatTemplate | None = None
    ) -> None:
        self.template = template
        self._model, self._rows, self._dialect = model, rows, dialect
        self._info: ModelInfo | None = None
        self._template_in_use = template
        self._tokens: dict[str, str] = {}
        self._findings: dict[bytes, Finding] = {}
        self._lock = asyncio.Lock()
        self._logged: set[str] = set()

    async def find(self, backend: Backend, info: ModelInfo, asked: Generation, *, may_render: bool) -> Finding | None:
        """None if only the engine can show the dialect, and `may_render` forbids asking it now."""
        if info is not self._info:
            needs_tokens = self.template and may_render and not info.template_tokens
            self._follow(
                info, await backend.guess_template_tokens(asked.model) if needs_tokens else info.template_tokens
            )
        finding = await self._from_template(info, template_variables(asked.options))
        if finding and finding.layout:
            return finding
        if finding and may_render and (source := self.source(asked.options, finding)):
            plain = await self._from_template(info, {})
            if self.template or not info.chat or (plain and plain.layout):  # No other renderer would do better.
                source.prompt([ASKED], [])  # For its error, which names the cause.
                return finding
        if info.renders and may_render:
            self._template_in_use = None  # There is none, or only the engine can render it.
            return await self._from_engine(backend, info, asked)
        known = self._findings.get(_BY_ENGINE) or finding
        return known if known or info.renders else await self._find(_BY_ENGINE, partial(unrecognised, _NO_TEMPLATE))

    def source(self, options: Json, finding: Finding) -> TemplateSource | None:
        """None if the engine has to render the prompt."""
        if not self._template_in_use:
            return None
        return TemplateSource(self._template_in_use, template_variables(options) | self._tokens, finding.style)

    async def _from_template(self, info: ModelInfo, variables: Json) -> Finding | None:
        """None if there is neither a template nor a configured dialect."""
        template = self._template_in_use
        if not (template or self._dialect):
            return None
        read = {key: value for key, value in variables.items() if template and key in template.variables}
        key = dumps(read)
        if not (finding := self._findings.get(key)):
            source = TemplateSource(template, read | self._tokens) if template else None
            finding = await self._find(key, partial(self._examine, source, info.response_template))
        for name, allowed in finding.syntax.dialect.variables.items():
            if variables.get(name, allowed[0]) not in allowed:
                raise InvalidRequestError(f"{name} must be one of {', '.join(allowed)}.", param="chat_template_kwargs")
        return finding

    async def _from_engine(self, backend: Backend, info: ModelInfo, generation: Generation) -> Finding:
        if finding := self._findings.get(_BY_ENGINE):
            return finding
        loop = asyncio.get_running_loop()

        def render(messages: list[Message], tools: list[Tool]) -> str | None:
            # With the request's own options, since others could make the engine reload the model.
            asked = replace(generation, messages=messages, tools=[] if info.tools == "none" else tools)
            try:
                return asyncio.run_coroutine_threadsafe(backend.render(asked), loop).result()
            except InvalidRequestError:
                return None
            except BackendError as error:  # A template's refusal can be a 500. An outage must not be remembered.
                if messages == [ASKED] or error.status != BackendError.status:
                    raise
                return None

        return await self._find(_BY_ENGINE, partial(self._examine, EngineSource(render), None))

    def starts_in_reasoning(self, finding: Finding | None, asked: Generation) -> bool:
        """On a chat route. An engine that knows the template takes such reasoning off the text itself."""
        if not (self.template and finding and (source := self.source(asked.options, finding))):
            return False
        return finding.syntax.opens_reasoning(source.prompt_ending(asked.messages, has_tools=bool(asked.tools)))

    def _follow(self, info: ModelInfo, tokens: dict[str, str]) -> None:
        """Starts again if the engine has been described again, since it may have come back with another model."""
        if info is self._info:
            return
        self._info, self._tokens = info, tokens
        self._findings.clear()
        self._template_in_use = self.template
        if info.template and not self.template:
            try:
                self._template_in_use = ChatTemplate(info.template, f"of the model '{self._model}'")
            except TemplateError as error:  # The engine has a renderer of its own, and may do well with it.
                logger.warning("%s", error.message)

    def _examine(self, source: Source | None, hint: Json | None) -> Finding:
        if self._dialect:
            return configured(self._dialect, self._rows[self._dialect], source)
        assert source
        return probe(source, self._rows, hint)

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
