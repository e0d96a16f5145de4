"""Finds all that may tell a request's sender from another, for a gateway that has no tokens of its own.

To take two senders for one would let each rewrite the other's conversation. To take one sender for two only opens
another window. So whatever is in doubt counts.
"""

import re
from collections.abc import Mapping
from typing import Any

from starlette.requests import Request

from provenance_es.gateway import clients

_KEY = re.compile(r"(auth|authorization|key|token|secret|password|-vk)$")
# What a proxy that has checked a login adds, and what selects one of a key's accounts.
_PERSON = re.compile(
    r"(^|[-_])(user(name|id)?|e?mail|tenant|account|customer|principal|subject|identity|org(anization)?|project"
    r"|workspace|client[-_]id|cert|dn|jwt|assertion|credentials?)($|[-_])|session([-_]?id)?$"
)
# These name no sender whatever they are called, and many change from one request to the next.
_NO_IDENTITY = re.compile(
    r".*(idempotency|cache|[cx]srf|user-agent|(request|correlation|trace|span)[-_]?id).*"
    r"|accept(-.*)?|content-.*|connection|keep-alive|expect|te|transfer-encoding|host|date|pragma|priority|referer"
    r"|sec-.*|trace(parent|state)|baggage|b3|x-b3-.*|sentry-trace|x-cloud-trace-context|x-(provenance|stainless)-.*"
    r"|x-datadog-.*|newrelic|langsmith-trace|cf-ray|x-request-start|x-envoy-.*"
    r"|anthropic-(beta|version)|openai-beta|x-goog-api-client|x-server-timeout|x-(codex|claude-code)-.*"
    r"|x-openai-subagent|alt|beta|api-version|" + "|".join(clients.CONVERSATION_HEADERS)
)
# Load balancers and bot filters set these, and renew them in the course of a conversation.
_ROUTING_COOKIE = re.compile(r"__cf_bm|__cflb|_cfuvid|AWSALB(TG)?(CORS)?|ARRAffinity(SameSite)?|GCI?LB|INGRESSCOOKIE")


def identity_of(request: Request, prefix: str, body: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Names and values. `prefix` is the start of the path, before the provider's own endpoint."""
    headers, query = _telling(request.headers.items()), _telling(request.query_params.multi_items())
    fields = _telling([(name, value) for name, value in body.items() if isinstance(value, str)])
    cookies = [each.strip() for name, line in headers if name == "cookie" for each in line.split(";")]
    found = query + [("cookie", each) for each in cookies if not _ROUTING_COOKIE.fullmatch(each.partition("=")[0])]
    found += [pair for pair in fields if _KEY.search(pair[0])]
    headers = [pair for pair in headers if pair[0] != "cookie"]
    if any(_KEY.search(name) for name, _ in (*headers, *found)):
        # The key may be a team's, or a stand-in that an SDK insists on.
        return sorted(found + [pair for pair in headers if _KEY.search(pair[0]) or _PERSON.search(pair[0])])
    # With no key that is known by its name, the credential may be anywhere.
    return sorted([*found, *headers, *(pair for pair in fields if _PERSON.search(pair[0])), ("path", prefix)])


def _telling(pairs: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(name.lower(), value) for name, value in pairs if not _NO_IDENTITY.fullmatch(name.lower())]
