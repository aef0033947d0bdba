"""The I/O of one turn: its continuations and its second try, under one token budget."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from dataclasses import replace

from backends.backend import ModelInfo
from backends.errors import CallgateError, InvalidRequestError, UnsupportedError
from backends.events import CallEnd, CallStart, Event, Finish, Usage
from backends.generation import Generation
from gateway.dialects.engine_reasoning import AnswerScanner
from gateway.dialects.learning.probe import Finding
from gateway.dialects.syntax import unknown
from gateway.prompts.escapes import escaped, markers_in
from gateway.turn.attempt import Attempt, added
from gateway.turn.confinement import aside
from gateway.turn.conformity import Miss, check_schemas
from gateway.turn.guard import Guard
from gateway.turn.model import Model
from gateway.turn.plan import choose_route, make_plan, may_go_raw, retried, turn_markers
from gateway.turn.raw import prepare_raw
from gateway.turn.report import Report
from gateway.turn.request import Request


async def run(request: Request, model: Model, report: Report) -> AsyncGenerator[list[Event]]:
    """Closing the generator stops the engine.

    It yields a batch, perhaps an empty one, for each batch from the engine, except while the answer may yet be a 422.
    """
    guard = Guard(request) if Guard.is_needed(request) else None
    is_risky = bool(guard) and await check_schemas(request)
    miss: Miss | None = None
    spent: Usage | None = None
    while True:
        info = await model.backend.describe(model.engine_name)
        attempt = None
        try:
            attempt = await prepare(request, model, info, report, miss, spent)
            if guard:
                guard.begin(attempt.plan.format_hold, miss)
            gate = attempt.gate
            events: list[Event] = []
            while not attempt.finish:
                async with aclosing(model.backend.generate(attempt.next_generation())) as batches:
                    async for batch in batches:
                        attempt.reader = attempt.reader or await _late_scanner(request, model, info, attempt)
                        events = attempt.read(batch)
                        may_block = is_risky and any(isinstance(event, CallStart | CallEnd) for event in events)
                        events = await aside(attempt.judge, events) if may_block else attempt.judge(events)
                        events = guard.feed(events, gate) if guard else events
                        if not attempt.finish and (events or not (guard or gate.failure)):
                            yield events
                        if attempt.interrupts or gate.failure:
                            break
                if gate.failure and not attempt.finish:
                    raise gate.failure
        except UnsupportedError as refusal:
            # Each correction takes an ability away, so the retries end.
            if (attempt and attempt.has_begun) or all(getattr(info, k) == v for k, v in refusal.correction.items()):
                raise
            model.backend.correct(model.engine_name, refusal.correction)
            report.retries.append("refusal")
            continue
        except InvalidRequestError as refusal:
            raise miss.error(f"and a second try failed: {refusal.message.rstrip('.')}") if miss else refusal from None
        await _count_prompt(attempt, model)
        spent = added(spent, attempt.usage) if attempt.usage else spent
        events += await aside(_closed, attempt, guard) if is_risky else _closed(attempt, guard)
        if spent and events and type(events[-1]) is Finish:
            events.insert(-1, spent)
        failure = gate.failure
        if guard and guard.miss and not failure:
            failure, miss = guard.verdict(has_tokens_left=attempt.has_tokens_left), guard.miss
        is_last = failure or not (guard and guard.miss)
        if guard and guard.miss and not guard.is_committed and (discarded := gate.outcomes.pop("delivered", 0)):
            gate.outcomes["surplus"] += discarded
            gate.repairs.clear()
        if is_last and spent:
            report.usage.append(spent)
        if events:
            yield events
        if failure:
            raise failure
        if is_last:
            return
        report.retries.append("second_try")


def _closed(attempt: Attempt, guard: Guard | None) -> list[Event]:
    return guard.feed(attempt.close(), attempt.gate) if guard else attempt.close()


async def prepare(
    request: Request, model: Model, info: ModelInfo, report: Report, miss: Miss | None, spent: Usage | None
) -> Attempt:
    passed = model.passed_on(request.options, info)
    report.dropped |= request.options.keys() - passed.keys()
    asked = model.asked(passed)
    limit = request.max_tokens or asked.max_tokens
    # Agents ask for 32,000 tokens of any model.
    limit = limit and min(limit, info.context or info.context_grows_to or limit)
    asked.max_tokens = limit and max(limit - (spent.completion if spent else 0), 1)
    finding = await model.detector.find(model.backend, info, asked, may_render=may_go_raw(request, model, info))
    route = choose_route(request, model, info, finding)

    shown = retried(request, miss) if miss else request
    spelled = markers = markers_in(shown, turn_markers(info, finding, model))
    if markers:
        controls = await model.backend.control_tokens(model.engine_name, markers) if route == "raw" else frozenset()
        spelled, markers = (tuple(m for m in markers if (m in controls) is wanted) for wanted in (True, False))
        shown = escaped(shown, markers)

    plan = make_plan(shown, model, info, route, asked, miss)
    attempt = Attempt(request, plan, info, model.hold, markers)
    report.calls.append(attempt.gate.outcomes)
    report.repairs.append(attempt.gate.repairs)
    if route == "raw":
        assert finding
        attempt.reader = await prepare_raw(shown, model, info, finding, plan.generation, spelled, miss)
    elif finding:
        attempt.reader = _chat_scanner(request, model, attempt, finding)
    return attempt


def _chat_scanner(request: Request, model: Model, attempt: Attempt, finding: Finding) -> AnswerScanner:
    plan = attempt.plan
    in_reasoning = model.detector.starts_in_reasoning(finding, plan.generation)
    syntax = finding.syntax if plan.route == "native" else finding.managed_syntax
    return AnswerScanner(syntax, request.callable_by_name, in_reasoning=in_reasoning)


async def _late_scanner(request: Request, model: Model, info: ModelInfo, attempt: Attempt) -> AnswerScanner:
    """With the first batch, so that an engine which loads the model to render a probe does that for the request."""
    given = attempt.plan.generation
    asked = Generation([], model=given.model, options=given.options, max_context=given.max_context)
    finding = await model.detector.find(model.backend, info, asked, may_render=bool(request.callable_tools))
    return _chat_scanner(request, model, attempt, finding) if finding else AnswerScanner(unknown(), {})


async def _count_prompt(attempt: Attempt, model: Model) -> None:
    if attempt.plan.route == "raw" and attempt.usage and not attempt.usage.prompt:
        with suppress(CallgateError):  # The answer is whole without it.
            attempt.usage = replace(attempt.usage, prompt=await model.backend.count(attempt.plan.generation) or 0)
