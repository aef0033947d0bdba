"""GET /v1/models, in the shape of the API that the client speaks."""

import time
from datetime import UTC, datetime

from backends.jsontext import Json, dumps
from gateway.apis.exchange import Exchange

_CREATED = int(time.time())


async def list_models(exchange: Exchange) -> None:
    entries = [_entry(exchange, *pair) for pair in (await exchange.site.catalog.owners()).items()]
    body: Json = {"object": "list", "data": entries}
    if exchange.speaks_anthropic:
        first, last = (entries[0]["id"], entries[-1]["id"]) if entries else (None, None)
        body |= {"has_more": False, "first_id": first, "last_id": last}
    await exchange.answer(dumps(body))


async def show_model(exchange: Exchange) -> None:
    lineup = await exchange.find(exchange.subject)
    await exchange.answer(dumps(_entry(exchange, lineup.name, lineup.members[0].backend)))


def _entry(exchange: Exchange, name: str, owner: str) -> Json:
    if not exchange.speaks_anthropic:
        return {"id": name, "object": "model", "created": _CREATED, "owned_by": owner}
    created = datetime.fromtimestamp(_CREATED, UTC)
    return {"id": name, "type": "model", "display_name": name, "created_at": created, "lifecycle": "active"}
