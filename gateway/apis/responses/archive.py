"""One caller's stored responses.

A record holds the whole conversation, so it needs one read, and outlives the records that it was built on. An item's
id holds that of its response, so items need no records of their own.
"""

import re
import secrets
from hashlib import sha256
from typing import Final

from backends.errors import CallgateError, InvalidRequestError
from backends.jsontext import Json, dumps, loads
from gateway.apis.responses.schema import Reference
from gateway.apis.validation import validated
from gateway.store import Store

FORMAT: Final = 1

_RESPONSE_ID = re.compile(r"resp_[0-9a-f]{32}")
_ITEM_ID = re.compile(r"[a-z]+_([0-9a-f]{32})[0-9a-f]{4,8}")
_MAX_REFERRED_BYTES = 64 << 20


def new_response_id() -> str:
    return f"resp_{secrets.token_hex(16)}"


def item_id(prefix: str, response_id: str, index: int) -> str:
    return f"{prefix}{response_id.removeprefix('resp')}{index:04x}"


class Archive:
    def __init__(self, store: Store, key: bytes) -> None:
        """`key`: the caller's API key."""
        self._store, self._owner = store, sha256(b"callgate owner " + key).hexdigest()[:32]

    async def save(self, items: list[Json], response: Json) -> None:
        await self._store.put(
            self._key(response["id"]), dumps({"format": FORMAT, "input": items, "response": response})
        )

    async def response(self, response_id: str) -> Json:
        if not (record := await self._record(response_id)):
            raise self._missing("response", response_id, None, 404)
        return dict(record["response"])

    async def delete(self, response_id: str) -> None:
        self._store.require()
        if not (_RESPONSE_ID.fullmatch(response_id) and await self._store.delete(self._key(response_id))):
            raise self._missing("response", response_id, None, 404)

    async def conversation(self, response_id: str | None) -> list[Json]:
        """All items up to the end of a response."""
        if response_id is None:
            return []
        if not (record := await self._record(response_id)):  # Not a 404, which agents send again and again.
            raise self._missing("previous_response", response_id, "previous_response_id", 400)
        return [*record["input"], *record["response"]["output"]]

    async def resolved(self, items: list[Json]) -> list[Json]:
        """With each reference replaced by its item."""
        known: dict[str, Json] = {}
        found, size = list(items), 0
        for index, item in enumerate(items):
            if item.get("type") != "item_reference" and (item.get("type") or "role" in item or "id" not in item):
                continue
            wanted = validated(Reference, item, f"input[{index}]")["id"]
            parts = _ITEM_ID.fullmatch(wanted)
            if wanted not in known and (record := await self._record(f"resp_{parts[1]}" if parts else "")):
                known |= {stored["id"]: stored for stored in record["response"]["output"]}
            if wanted not in known:
                raise self._missing("item", wanted, f"input[{index}]", 400)
            found[index] = known[wanted]
            if (size := size + len(dumps(known[wanted]))) > _MAX_REFERRED_BYTES:
                raise InvalidRequestError(
                    f"The items that are referred to have over {_MAX_REFERRED_BYTES >> 20} MB.",
                    param="input",
                    status=413,
                )
        return found

    async def _record(self, response_id: str) -> Json | None:
        self._store.require()
        data = await self._store.get(self._key(response_id)) if _RESPONSE_ID.fullmatch(response_id) else None
        record: Json | None = loads(data) if data else None
        if record and record["format"] != FORMAT:
            raise CallgateError(
                f"{response_id} is stored in the format {record['format']}, which needs a later version of callgate."
            )
        return record

    def _key(self, response_id: str) -> str:
        return f"callgate:{self._owner}:{response_id}"

    def _missing(self, kind: str, wanted: str, param: str | None, status: int) -> InvalidRequestError:
        return InvalidRequestError(
            f"{kind.replace('_', ' ').capitalize()} with id {wanted[:100]!r} not found. It was never stored, has been "
            "deleted, has expired (store.max_hours, store.max_mb), or belongs to another API key.",
            param=param,
            status=status,
            code=f"{kind}_not_found",
        )
