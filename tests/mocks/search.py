"""Routes for a WebMock that answer as SearXNG's and Brave's documentation says they do."""

import gzip
import json
import re
from urllib.parse import parse_qsl, urlsplit

KEY = "dummy-search-key-0123456789"


def parameters(path):
    return dict(parse_qsl(urlsplit(path).query))


def _json(handler, value, status=200):
    body, headers = json.dumps(value).encode(), {"Content-Type": "application/json"}
    if "gzip" in handler.headers.get("Accept-Encoding", ""):
        body, headers = gzip.compress(body), {**headers, "Content-Encoding": "gzip"}
    handler.reply(body, headers, status)


def _passes_limiter(headers):
    """The probes of searx.botdetection."""
    return (
        "text/html" in headers.get("Accept", "")
        and re.search("gzip|deflate", headers.get("Accept-Encoding", ""))
        and headers.get("Accept-Language", "").strip()
        and not re.match("(?i)unknown|curl|wget|python", headers.get("User-Agent", "unknown"))
    )


def searxng(handler):
    asked = parameters(handler.path)
    if not _passes_limiter(handler.headers):
        return handler.reply(b"Too Many Requests", {}, 429)
    if asked.get("format") != "json":
        return handler.reply(b"<html>results for people</html>", {"Content-Type": "text/html"})
    results = [
        {
            "url": f"https://example.test/{n}",
            "title": f"{asked['q']} {n}",
            "content": "Fish & chips",
            "publishedDate": None,
            "engine": "duckduckgo",
        }
        for n in range(0 if asked["q"] == "nothing" else 20)
    ]
    return _json(handler, {"query": asked["q"], "results": results, "unresponsive_engines": []})


def brave(handler):
    asked = parameters(handler.path)
    if handler.headers["X-Subscription-Token"] != KEY:
        error = {"code": "SUBSCRIPTION_TOKEN_INVALID", "status": 422}
        return _json(handler, {"type": "ErrorResponse", "error": error}, 422)
    fish = "Fish" if asked.get("text_decorations") == "false" else "<strong>Fish</strong>"
    results = [
        {
            "url": f"https://example.test/{n}",
            "title": f"{asked['q']} {n}",
            "description": f"{fish} &amp; chips",
        }
        for n in range(int(asked.get("count", 20)))
    ]
    web = {} if asked["q"] == "nothing" else {"web": {"type": "search", "results": results}}
    return _json(handler, {"type": "search", "query": {"original": asked["q"]}, **web})
