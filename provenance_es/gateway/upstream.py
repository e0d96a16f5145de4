"""The one provider that the operator named. A request chooses a path there, and nothing else."""

import re
from collections.abc import Iterable
from contextlib import suppress
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from provenance_es.errors import InputError
from provenance_es.gateway.callers import LOOPBACK, OUR_HEADERS
from provenance_es.gateway.refusals import RefusalError

# Headers of one connection, and those that describe bytes which the gateway decodes or rewrites.
_OF_ONE_HOP = re.compile(
    r"connection|keep-alive|proxy-.*|te|trailer|transfer-encoding|upgrade|expect|alt-svc"
    rf"|content-(length|encoding|md5|digest)|accept-encoding|{OUR_HEADERS}.*"
)
# A proxy in front of the provider might route by these.
_OF_THE_ROUTE = re.compile(r"host|forwarded|x-(forwarded-.*|host|original-.*|rewrite-url|(http-)?method(-override)?)")
_PLAIN_PATH = re.compile(r"(/(?!\.+(/|$))([\w.~:@+-]|%3[Aa]|%40)+)+", re.ASCII)
_CONNECT_SECONDS = 10


def address(given: str) -> URL:
    """The provider's URL, checked. What was given may hold a password, so no error repeats it."""
    try:
        url = URL(given.strip())
        is_plain = url.scheme in ("http", "https") and url.host and url.port and not (url.user or url.password)
    except ValueError:
        is_plain = False
    if not is_plain or url.query_string or url.fragment:
        raise InputError("--upstream must be a URL such as https://api.openai.com, with no login and no query")
    return url


def proxy_for(url: URL) -> URL | None:
    """The proxy that the environment names for the provider. It may hold a password, so no error repeats it."""
    proxies = getproxies()
    scheme = url.scheme if url.scheme in proxies else "all"
    if scheme not in proxies or LOOPBACK.fullmatch(url.host or "") or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    given = proxies[scheme].strip()
    with suppress(ValueError):
        proxy = URL(given if "://" in given else f"http://{given}")
        if proxy.scheme in ("http", "https") and proxy.host and proxy.port:
            return proxy
    raise InputError(f"{scheme.upper()}_PROXY must be the URL of an HTTP proxy, such as http://proxy.example:3128")


def passing(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    """The headers that go on to the other side."""
    pairs = [(name.lower(), value) for name, value in headers]
    named = {word.strip().lower() for name, value in pairs if name == b"connection" for word in value.split(b",")}
    return [pair for pair in pairs if pair[0] not in named and not _OF_ONE_HOP.fullmatch(pair[0].decode("latin-1"))]


def is_plain(raw_path: bytes) -> bool:
    """Whether a path stays under the upstream's own, however a server reads it."""
    return bool(_PLAIN_PATH.fullmatch(raw_path.decode("latin-1")))


class Upstream:
    """It keeps no cookie, follows no redirect and reads no `.netrc`, so it adds no one's credential to a request."""

    def __init__(self, given: str, timeout: int) -> None:
        self._url = address(given)
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS, sock_read=timeout),
            skip_auto_headers=("User-Agent", "Accept", "Content-Type"),
            proxy=proxy_for(self._url),
        )

    async def send(
        self, method: str, raw_path: bytes, query: bytes, headers: Iterable[tuple[bytes, bytes]], body: bytes
    ) -> aiohttp.ClientResponse:
        """A version, such as /v1, may end the upstream's address and also start the request's path."""
        prefix, path = self._url.raw_path.rstrip("/"), raw_path.decode("ascii")
        prefix = prefix.removesuffix("/" + path.split("/")[1])
        url = URL.build(
            scheme=self._url.scheme,
            authority=self._url.raw_authority,
            path=prefix + path,
            query_string=query.decode("latin-1"),
            encoded=True,
        )
        pairs = ((name.decode("latin-1"), value.decode(errors="replace")) for name, value in passing(headers))
        kept = [pair for pair in pairs if not _OF_THE_ROUTE.fullmatch(pair[0])]
        response = await self._session.request(method, url, headers=kept, data=body or None, allow_redirects=False)
        if 300 <= response.status < 400 and response.status != 304:
            # The client would follow it, and so go round the record.
            response.close()
            raise RefusalError(502, "upstream_redirect", "the provider answered with a redirect: check --upstream")
        return response

    async def close(self) -> None:
        await self._session.close()


def trouble(error: aiohttp.ClientError | TimeoutError) -> RefusalError:
    """The library's own message holds the URL, whose query may hold a key."""
    if isinstance(error, TimeoutError):
        return RefusalError(
            504, "upstream_timeout", "the provider did not answer in time: try again, or raise --timeout"
        )
    if isinstance(error, aiohttp.ClientHttpProxyError | aiohttp.ClientProxyConnectionError):
        fault = f"answered {error.status}" if isinstance(error, aiohttp.ClientHttpProxyError) else "cannot be reached"
        return RefusalError(502, "proxy_failed", f"the proxy {fault}: check the gateway's HTTPS_PROXY or HTTP_PROXY")
    kind = type(error).__name__
    return RefusalError(
        502, "upstream_failed", f"the connection to the provider failed ({kind}): try again, or check --upstream"
    )
