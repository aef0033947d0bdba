"""Which handler serves a request."""

from collections.abc import Awaitable, Callable
from functools import partial

from backends.errors import CallgateError
from gateway.apis.access import admit
from gateway.apis.chat.endpoint import chat_completions
from gateway.apis.exchange import Exchange
from gateway.apis.messages.endpoint import count_message, create_message
from gateway.apis.models import list_models, show_model
from gateway.apis.relay import relay
from gateway.apis.responses.endpoint import count_response, create_response, delete_response, retrieve_response

Handler = Callable[[Exchange], Awaitable[None]]

_ROUTES: dict[str, dict[str, Handler]] = {
    "/v1/chat/completions": {"POST": chat_completions},
    "/v1/responses": {"POST": create_response},
    "/v1/responses/input_tokens": {"POST": count_response},
    "/v1/responses/*": {"GET": retrieve_response, "DELETE": delete_response},
    "/v1/messages": {"POST": create_message},
    "/v1/messages/count_tokens": {"POST": count_message},
    "/v1/completions": {"POST": partial(relay, "completions")},
    "/v1/embeddings": {"POST": partial(relay, "embeddings")},
    "/v1/models": {"GET": list_models},
    "/v1/models/*": {"GET": show_model},
}


async def dispatch(exchange: Exchange) -> None:
    path = route = exchange.path.rstrip("/")
    if route not in _ROUTES:
        *start, exchange.subject = path.split("/", 3)
        route = "/".join(start) + "/*"
    is_known = route in _ROUTES and not (route == "/v1/responses/*" and "/" in exchange.subject)
    exchange.route = route if is_known else ""
    exchange.key = admit(exchange.headers, exchange.site)
    exchange.claim(1)
    if not is_known:
        hint = "" if path.startswith("/v1/") else " The base URL ends in /v1."
        hint = " For Anthropic's SDK, the base URL has no /v1." if path.startswith("/v1/v1/") else hint
        raise CallgateError(f"There is no route {exchange.method} {exchange.path[:200]}.{hint}", status=404)
    handlers = _ROUTES[route]
    if exchange.method not in handlers:
        exchange.add_header(b"allow", ", ".join(handlers).encode())
        raise CallgateError(f"{route} takes {' or '.join(handlers)}, not {exchange.method}.", status=405)
    await handlers[exchange.method](exchange)
