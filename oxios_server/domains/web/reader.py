"""Downloads one page and turns it into text. A script that runs inside a sandbox with no files.

Its arguments are the folders of its libraries. It reads one JSON request, and prints one JSON
reply. The proxy decides every connection, so nothing here is a guard of the token's hosts.
"""

from __future__ import annotations

import http.client
import json
import os
import re
import socket
import ssl
import sys
import warnings
import zlib
from typing import Any
from urllib.parse import quote, unquote, urljoin, urlsplit

_MAX_REDIRECTS = 10
_HEADERS = {
    "User-Agent": "Mozilla/5.0 (compatible; oxios)",
    "Accept": "text/html, text/*;q=0.9, */*;q=0.5",
    "Accept-Encoding": "gzip",
    "Connection": "close",
}
_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.*|.*[/+](json|x-ndjson|xml|javascript|yaml|x-yaml|toml|x-sh)")
_UNTYPED = ("", "application/octet-stream")
_UNSEEN = {"head", "title", "script", "style", "template", "svg", "iframe"}
_LINKS = {"a": "href", "img": "src"}
_URL_SAFE = "%/?:@!$&'()*+,;=[]~"


class Failure(Exception):
    """Its message is for the caller."""


class Unreadable(Failure):
    """Asking again would not help."""


def _tunnel(where: str) -> socket.socket:
    """Plain HTTP is tunnelled too, so that the proxy's errors cannot be taken for a site's."""
    proxy = urlsplit(os.environ["HTTP_PROXY"])
    sock = socket.create_connection((proxy.hostname, proxy.port or 0))
    sock.sendall(f"CONNECT {where} HTTP/1.1\r\nHost: {where}\r\n\r\n".encode())
    with http.client.HTTPResponse(sock, method="CONNECT") as answer:
        answer.begin()
        if answer.status != 200:
            raise Failure(answer.read().decode().removeprefix("oxios: ").strip())
    return sock


def _ascii_name(host: str) -> str:
    """By UTS 46, as a grant's hosts are spelled."""
    if not host.isascii():
        import idna

        host = ".".join(
            label if label.isascii() else "xn--" + label.encode("punycode").decode()
            for label in idna.uts46_remap(host, std3_rules=False).split(".")
        )
    if not re.fullmatch(r"[\w.:-]+", host):
        raise Unreadable("it redirects to an address that names no valid host")
    return host


def _get(url: str) -> http.client.HTTPResponse:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise Unreadable("it redirects to an address that is not http or https")
    secure = parts.scheme == "https"
    host, port = _ascii_name(unquote(parts.hostname)), parts.port or (443 if secure else 80)
    connection = http.client.HTTPConnection(host, port)
    connection.default_port = 443 if secure else 80
    connection.sock = _tunnel(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    if secure:
        context = ssl.create_default_context(cafile=os.environ["SSL_CERT_FILE"])
        connection.sock = context.wrap_socket(connection.sock, server_hostname=host)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    connection.request("GET", quote(target, _URL_SAFE), headers=_HEADERS)
    return connection.getresponse()


def _follow(url: str) -> tuple[str, http.client.HTTPResponse]:
    for _ in range(_MAX_REDIRECTS + 1):
        response = _get(url)
        location = response.headers["Location"]
        if response.status not in (301, 302, 303, 307, 308) or not location:
            return url, response
        response.close()
        url = urljoin(url, quote(location.encode("latin-1"), _URL_SAFE + "#"))
    raise Unreadable(f"it redirects more than {_MAX_REDIRECTS} times")


def _body(response: http.client.HTTPResponse, most: int) -> tuple[bytes, bool]:
    """At most `most` bytes, before and after inflating, and whether there were more."""
    data = response.read(most + 1)
    cut = len(data) > most
    if not cut and response.length:
        raise Failure("the server broke off before the end of the page")
    coding = response.headers.get("Content-Encoding", "").strip().lower()
    if coding in ("", "identity"):
        return data[:most], cut
    if coding not in ("gzip", "x-gzip", "deflate"):
        raise Unreadable(f"it is compressed as {coding[:20]}, which was not asked for")
    plain = b""
    # A gzip body may have several members.
    while data.strip(b"\0") and len(plain) <= most:
        inflater = zlib.decompressobj(32 + zlib.MAX_WBITS)
        plain += inflater.decompress(data, most + 1 - len(plain))
        if not (inflater.eof or cut or len(plain) > most):
            raise Failure("the server broke off before the end of the page")
        data = inflater.unused_data
    return plain[:most], cut or len(plain) > most


def _decode(data: bytes, label: str | None, markup: bool) -> str:
    """In a browser's order: byte order mark, header, the page's own word, and then a guess."""
    import webencodings

    encoding = webencodings.lookup(label or "")
    if not encoding and markup:
        from bs4.dammit import EncodingDetector

        encoding = webencodings.lookup(EncodingDetector.find_declared_encoding(data, True) or "")
        # A declaration that could be read as ASCII is not in UTF-16.
        if encoding and encoding.name.startswith("utf-16"):
            encoding = webencodings.UTF8
    if not encoding:
        try:
            data.decode()
            encoding = webencodings.UTF8
        except UnicodeDecodeError as error:
            # The size limit may have cut a character.
            cut = error.reason == "unexpected end of data" and not data[: error.start].isascii()
            encoding = webencodings.UTF8 if cut else webencodings.lookup("windows-1252")
    return str(webencodings.decode(data, encoding)[0])


def _markdown(html: str, url: str) -> tuple[str, str]:
    """The title and the text."""
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(html, "lxml")
    title = " ".join(page.title.get_text().split()) if page.title else ""
    if base := page.find("base", href=True):
        url = _absolute(url, str(base["href"])) or url
    for tag in page.find_all():
        if tag.name in _UNSEEN or tag.get("hidden") not in (None, "until-found"):
            tag.extract()
        elif (attribute := _LINKS.get(tag.name, "")) in tag.attrs:
            tag[attribute] = _absolute(url, str(tag[attribute]))
    converter = MarkdownConverter(
        heading_style="atx", bullets="-", escape_underscores=False, escape_asterisks=False
    )
    try:
        text = converter.convert_soup(page)
    except RecursionError:
        text = page.get_text("\n", strip=True)
    return title, text.strip()


def _absolute(base: str, link: str) -> str:
    """Empty for what a reader cannot follow, such as a script or inline data."""
    try:
        whole = urljoin(base, link.strip())
    except ValueError:
        return ""
    return whole if whole.startswith(("http:", "https:", "mailto:")) else ""


def read(url: str, raw: bool, max_bytes: int) -> dict[str, Any]:
    url, response = _follow(url)
    kind = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()[:100]
    if kind not in _UNTYPED and not _TEXT.fullmatch(kind):
        raise Unreadable(f"it is {kind}, not text")
    data, truncated = _body(response, max_bytes)
    looks_like_html = re.match(rb"\s*<(!doctype html|html)", data, re.IGNORECASE)
    is_html = kind in _HTML or bool(not kind and looks_like_html)
    text = _decode(data, response.headers.get_content_charset(), is_html or kind.endswith("xml"))
    if kind in _UNTYPED and "\0" in text:
        raise Unreadable("it is binary data, not text")
    title, text = _markdown(text, url) if is_html and not raw else ("", text)
    return {
        "url": url,
        "status": response.status,
        "content_type": kind,
        "title": title[:300],
        "text": text[:max_bytes],
        "truncated": truncated or len(text) > max_bytes,
    }


def main() -> None:
    sys.path += sys.argv[1:]
    warnings.simplefilter("ignore")
    reply: dict[str, Any]
    try:
        reply = {"page": read(**json.load(sys.stdin))}
    except Failure as error:
        reply = {"error": str(error), "lasting": isinstance(error, Unreadable)}
    except ssl.SSLCertVerificationError as error:
        reply = {"error": f"its certificate is not trusted: {error.verify_message}"}
    except OSError as error:
        reply = {"error": f"the connection failed: {error.strerror or error}"}
    except (http.client.HTTPException, ValueError, zlib.error) as error:
        reply = {"error": f"the server's answer is not valid HTTP ({type(error).__name__})"}
    sys.stdout.buffer.write(json.dumps(reply, ensure_ascii=False).encode(errors="replace"))


if __name__ == "__main__":
    main()
