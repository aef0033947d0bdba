"""Puts an engine's own call deltas in order. Its indexes and ids are only hints, and it may send anything twice."""

from collections.abc import Mapping

from backends.errors import BackendError
from backends.events import Arguments, CallEnd, CallStart, Event, append_text
from backends.generation import Tool
from backends.jsontext import loads
from backends.lexer import Lexer, repaired

_BRACKETS = " \t\r\n]})"


class _Call:
    def __init__(self, call_id: str | None) -> None:
        self.id = call_id
        self.name = ""
        self.started = False
        self.fragments: list[str] = []
        self.size = 0
        self.sent = 0  # How many of the fragments have been passed on.
        # From this fragment on the engine may be repeating itself, which only the end of the call can tell.
        self.doubtful: int | None = None
        self.final: str | None = None
        self._lexer, self._lexed = Lexer(), 0

    def add(self, fragment: str) -> None:
        if not self.size:
            fragment = fragment.lstrip()
            if fragment.endswith("}"):
                self.doubtful = 0  # It came whole, perhaps as a first snapshot. Waiting delays nothing.
        elif self.doubtful is None and fragment.lstrip()[:1] in ("{", '"') and self._restarts(fragment):
            self.doubtful = len(self.fragments)
        if fragment:
            self.fragments.append(fragment)
            self.size += len(fragment)

    def _restarts(self, fragment: str) -> bool:
        if len(fragment) >= self.size and fragment.startswith("".join(self.fragments)):
            return True
        return fragment.lstrip()[0] == self.fragments[0][0] and self._closed()

    def _closed(self) -> bool:
        # Lexed only on demand, since most calls never raise the question.
        self._lexer.feed("".join(self.fragments[self._lexed :]))
        self._lexed = len(self.fragments)
        return self._lexer.done

    @property
    def complete(self) -> bool:
        return self._closed() or (self.doubtful is not None and _is_object(self.fragments[-1]))

    def resolve(self) -> str:
        """The arguments, with whatever the engine repeated counted once."""
        joined = "".join(self.fragments)
        if len(self.fragments) == 1 and joined.count("{") == 1:
            return joined
        lexer = Lexer()
        lexer.feed(joined)
        first, rest = joined[: lexer.position], joined[lexer.position :].lstrip(_BRACKETS)
        if lexer.done and (not rest or _same(first, rest)):
            return first
        if self.doubtful is not None:
            snapshots = ["".join(self.fragments[: self.doubtful]), *self.fragments[self.doubtful :]]
            if all(map(_grows, snapshots, snapshots[1:])):
                return snapshots[-1]
            if lexer.done and first == "{}":  # A placeholder, then the real arguments in pieces.
                return rest
        return joined


def _is_object(text: str) -> bool:
    return text.lstrip().startswith("{") and repaired(text) is not None


def _same(left: str, right: str) -> bool:
    values = [repaired(text) for text in (left, right)]
    return values[0] is not None and values[1] is not None and bool(loads(values[0]) == loads(values[1]))


def _grows(earlier: str, later: str) -> bool:
    return later.startswith(earlier.rstrip(_BRACKETS + '"')) or _same(earlier, later)


class CallAssembler:
    """Gives one call at a time: a later one waits while the engine interleaves them."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self._tools = tools
        self._calls: list[_Call] = []
        self._front = 0  # The first call that has not ended.
        self._by_index: dict[int, _Call] = {}
        self._by_id: dict[str, _Call] = {}

    def add(self, index: int | None, call_id: str | None, name: str | None, arguments: str, out: list[Event]) -> None:
        call = self._by_index.get(index) if index is not None else None
        new_index = call is None and index is not None
        known = self._by_id.get(call_id) if call_id else None
        if known and (call is None or call.id != call_id):
            call = known
        call = call or (self._calls[-1] if self._calls else None)
        new_id = bool(call_id) and known is None
        if call is None or ((name or new_index) and self._starts(call, new_index, new_id, name, arguments)):
            call = self._begin(call_id)
        if index is not None:
            self._by_index[index] = call
        if name and name != call.name and not call.started:
            call.name = name if name.startswith(call.name) else call.name + name
        if arguments:
            call.add(arguments)
        self._advance(out)

    def add_whole(self, name: str, arguments: str) -> None:
        call = self._begin(None)
        call.name = name
        call.add(arguments)

    def settle(self, out: list[Event]) -> None:
        """Ends the calls that are complete, since the model has moved on to something else."""
        while self._front < len(self._calls) and (call := self._calls[self._front]).name and call.complete:
            self._end(call, out)

    def close(self, out: list[Event]) -> None:
        for call in self._calls[: self._front]:
            if call.sent < len(call.fragments) and not _same(call.final or "", call.resolve()):
                raise BackendError(f"it changed the arguments of a finished call to '{call.name}'")
        for call in self._calls[self._front :]:
            self._end(call, out, closed=call is not self._calls[-1] or call.complete)

    def _begin(self, call_id: str | None) -> _Call:
        self._calls.append(call := _Call(call_id))
        if call_id:
            self._by_id[call_id] = call
        return call

    def _starts(self, call: _Call, new_index: bool, new_id: bool, name: str | None, arguments: str) -> bool:
        """Whether a delta begins another call than the one that its index and id point to."""
        opens = arguments.lstrip().startswith("{")
        if not call.name:
            return False
        if not name:  # Under a new index. The name may follow.
            return (opens or (new_id and not arguments)) and call.complete
        if new_index and new_id:
            return True
        if name != call.name:
            return not self._continues_name(call, name, renumbered=new_index or new_id)
        # The same name again: the engine repeats it on every delta, or the model calls the tool again.
        if call.complete:
            if new_index or new_id:
                return new_index or opens or not arguments.strip(_BRACKETS)
            written = call.resolve()
            return opens and written != "{}" and _is_object(arguments) and not _same(written, arguments)
        if call.size:
            return new_index and (opens or not arguments)
        takes_nothing = name not in self._tools or not self._tools[name].properties
        return new_index or (new_id and takes_nothing and not arguments)

    def _continues_name(self, call: _Call, piece: str, *, renumbered: bool) -> bool:
        both_declared = call.name in self._tools and piece in self._tools
        if call.started or (both_declared and (renumbered or call.size)):
            return False
        longer = piece if piece.startswith(call.name) else call.name + piece
        return any(declared.startswith(longer) for declared in self._tools)

    def _advance(self, out: list[Event]) -> None:
        while self._front < len(self._calls):
            call = self._calls[self._front]
            if not call.started and call.name in self._tools and (call.size or not self._may_grow(call.name)):
                call.started = True
                out.append(CallStart(call.name))
            if not call.started:
                return
            safe = len(call.fragments) if call.doubtful is None else call.doubtful
            if call.sent < safe:
                append_text(out, Arguments, "".join(call.fragments[call.sent : safe]))
                call.sent = safe
            if call is self._calls[-1] or not call.complete:
                return
            self._end(call, out)

    def _may_grow(self, name: str) -> bool:
        return any(declared != name and declared.startswith(name) for declared in self._tools)

    def _end(self, call: _Call, out: list[Event], *, closed: bool = True) -> None:
        if not call.started:
            call.started = True
            out.append(CallStart(call.name))
        sent = "".join(call.fragments[: call.sent])
        call.final = "".join(call.fragments) if call.doubtful is None and call.sent else call.resolve()
        if not call.final.startswith(sent):
            call.final = "".join(call.fragments)
        append_text(out, Arguments, call.final[len(sent) :])
        out.append(CallEnd(closed=closed))
        call.sent = len(call.fragments)
        self._front += 1
