"""Who may use the gateway."""

from hashlib import sha256
from hmac import compare_digest

from backends.errors import CallgateError
from gateway.settings import is_loopback
from gateway.site import Site

Headers = dict[bytes, bytes]


def key_of(headers: Headers, site: Site) -> bytes | None:
    """The caller's key. None if the gateway has keys, and this is none of them."""
    scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
    # Some clients send both, and only one is meant for us.
    offered = [key for key in (headers.get(b"x-api-key"), token.strip() * (scheme.lower() == b"bearer")) if key]
    if not site.key_digests:
        return offered[0] if offered else b""
    # Digests, so that the time shows not even a key's length.
    return next((k for k in offered if sum(compare_digest(sha256(k).digest(), d) for d in site.key_digests)), None)


def admit(headers: Headers, site: Site) -> bytes:
    """The caller's key, which is empty if there is none."""
    if (key := key_of(headers, site)) is None:
        message = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY` or as `x-api-key`."
        raise CallgateError(message, status=401, code="invalid_api_key")
    refuse_web_pages(headers, site)
    return key


def refuse_web_pages(headers: Headers, site: Site) -> None:
    """A browser lets any page post to loopback, and read from there too once the page's own name resolves to it."""
    if site.key_digests:
        return
    server, host = site.settings.server, headers.get(b"host", b"localhost").decode("latin-1").lower()
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    is_own = is_loopback(name) or name in server.allowed_hosts
    if not is_own and (server.allowed_hosts or is_loopback(server.host)):
        message = (
            f"The Host {name[:100]!r} is not this gateway's. Add it to server.allowed_hosts, or set server.api_keys."
        )
        raise CallgateError(message, status=403, code="foreign_host")
    if b"origin" in headers and not (is_own and headers[b"origin"].decode("latin-1").lower() == f"http://{host}"):
        message = "A request with an Origin header comes from a web page. That needs server.api_keys."
        raise CallgateError(message, status=403, code="foreign_origin")
