import gzip
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import eventually
from mocks.search import KEY
from mocks.web import MockCA, WebMock, page, redirect, silence
from oxios import errors
from oxios_server.domains.web import reader
from oxios_server.domains.web.arguments import check_url
from oxios_server.domains.web.fetch import MAX_PAGE_BYTES

ARTICLE = """<!doctype html><meta charset=shift_jis><title>A  page</title><style>p {}</style>
<h1>日本語</h1><script>secret()</script><p hidden>unseen<p>See <a href="../b?x=1">snake_case</a>.
<ul><li>one<li>two</ul><pre>if a:\n    b()</pre>"""


def plain(text):
    return page(text, "text/plain")


def test_a_page_comes_back_as_markdown_with_links_that_can_be_followed(reaching, web_ca):
    article = page(gzip.compress(ARTICLE.encode("shift_jis")), "text/html", Content_Encoding="gzip")
    with WebMock(web_ca, {"/%C3%A9%20x": redirect("/docs/a/"), "/docs/a/": article}) as site:
        web = reaching(site).web
        got = web.fetch(url=site.url("localhost", "/é x"))
        raw = web.fetch(url=got.url, raw=True)
    assert (got.title, got.status, got.url) == ("A page", 200, site.url("localhost", "/docs/a/"))
    assert got.text == (
        f"# 日本語\n\nSee [snake_case]({site.url('localhost', '/docs/b?x=1')}).\n\n"
        "- one\n- two\n\n```\nif a:\n    b()\n```"
    )
    assert raw.text == ARTICLE


@pytest.mark.parametrize(
    ("data", "label", "text"),
    [
        (b"\x93caf\xe9\x94", "iso-8859-1", "“café”"),
        ("привет".encode("koi8-r"), "KOI8-R", "привет"),
        ("é".encode("utf-16"), "utf-8", "é"),
        ("<meta charset=koi8-r>é".encode(), "utf-8", "<meta charset=koi8-r>é"),
        ("<meta charset=utf-16>é".encode(), None, "<meta charset=utf-16>é"),
        ("é".encode(), "zlib", "é"),
        (b"caf\xe9", None, "café"),
        ("éé".encode()[:-1], None, "é\ufffd"),
    ],
)
def test_charsets_are_read_as_a_browser_reads_them(data, label, text):
    assert reader._decode(data, label, True) == text


def test_a_deeply_nested_page_still_gives_its_text():
    assert "bottom" in reader._markdown("<div>" * 1500 + "bottom", "http://a.test/")[1]


def test_the_parts_of_a_long_page_join_up_and_are_private(reaching):
    whole = "€😀 text\n" * 5000
    with WebMock(routes={"/": page(whole, "text/plain; charset=utf-8", 404)}) as site:
        handle = reaching(site)
        parts = [handle.web.fetch(url=site.url(), max_chars=15_000)]
        site.routes["/"] = plain("changed")
        while parts[-1].next_offset:
            parts.append(handle.web.fetch(url=site.url(), offset=parts[-1].next_offset))
        assert "".join(part.text for part in parts) == whole
        assert (len(parts), parts[0].total_chars, parts[0].status) == (3, len(whole), 404)
        assert handle.narrow(ttl=60).web.fetch(url=site.url(), offset=1).text == "hanged"
        with pytest.raises(errors.InvalidRequest, match="past the end"):
            handle.web.fetch(url=site.url(), offset=len(whole) + 1)


def test_every_redirect_is_decided_again_and_audited(reaching, web_server):
    with WebMock(routes={"/": plain("there")}) as other, WebMock() as site:
        site.routes["/"] = redirect(other.url())
        handle = reaching(site)
        for asking, url in ((handle, site.url()), (reaching(), other.url())):
            with pytest.raises(errors.PermissionDenied) as refusal:
                asking.web.fetch(url=url)
            assert (refusal.value.flag, other.connections) == (f"--net 127.0.0.1:{other.port}", 0)
        assert reaching(site, other).web.fetch(url=site.url()).text == "there"
    seen = [(r["event"], r["port"]) for r in web_server.audit(handle) if "port" in r]
    assert seen == [("net.connect", site.port), ("net.refuse", other.port)]


def test_a_certificate_must_come_from_the_kernels_roots(reaching):
    with WebMock(MockCA()) as site, pytest.raises(errors.Unavailable, match="not trusted"):
        reaching(site).web.fetch(url=site.url("localhost"))
    assert not site.requests


def test_a_secret_that_its_host_echoes_is_scrubbed(reaching, web_ca):
    with WebMock(web_ca, {"/": plain(f"key: {KEY}")}) as site:
        handle = reaching(site, secrets=[f"SEARCH_KEY@localhost:{site.port}"])
        assert handle.web.fetch(url=site.url("localhost")).text.startswith("key: oxios_secret")


def test_a_page_is_cut_at_the_size_limit_however_it_is_sent(reaching):
    big = b"a" * (4 * MAX_PAGE_BYTES)
    routes = {
        "/chunks": lambda handler: handler.stream([big], {"Content-Type": "text/plain"}),
        "/gzip": page(gzip.compress(big, 1), "text/plain", Content_Encoding="gzip"),
    }
    with WebMock(routes=routes) as site:
        for path in routes:
            got = reaching(site).web.fetch(url=site.url(path=path))
            assert (got.truncated, got.total_chars) == (True, MAX_PAGE_BYTES)


def broken_off(handler):
    handler.head({"Content-Length": 100})
    handler.close_connection = True


@pytest.mark.parametrize(
    ("route", "words"),
    [
        (redirect("/"), "redirects more than 10 times"),
        (redirect("file:///canary"), "not http or https"),
        (page(b"%PDF", "application/pdf"), "application/pdf, not text"),
        (broken_off, "broke off"),
    ],
)
def test_what_cannot_be_read_is_an_error_that_says_why(reaching, route, words):
    with WebMock(routes={"/": route}) as site, pytest.raises(errors.OxiosError, match=words):
        reaching(site).web.fetch(url=site.url())


def test_a_silent_host_is_left_at_the_deadline_or_on_revocation(reaching, web_server):
    with WebMock(routes={"/": silence}) as site, ThreadPoolExecutor() as threads:
        handle = reaching(site)
        waiting = threads.submit(handle.web.fetch, url=site.url(), timeout_seconds=600)
        eventually(lambda: site.requests)
        web_server.owner.tokens.revoke(id=handle.token.id)
        assert isinstance(waiting.exception(20), errors.TokenRevoked)
        with pytest.raises(errors.DeadlineExceeded):
            reaching(site).web.fetch(url=site.url(), timeout_seconds=0.2)


@pytest.mark.parametrize(
    "rest", ["", "u:p@a.test/", "a.test\\@b.test/", "a.test:0/", "a.test:x/", "a.test/\n", "*/"]
)
def test_an_address_that_parsers_could_disagree_on_is_refused(rest):
    for good in ("https://bücher.test/@me?a=\\", "https://[::1]:8/"):
        check_url(good, "https")
    with pytest.raises(errors.InvalidRequest):
        check_url(f"https://{rest}", "https")
