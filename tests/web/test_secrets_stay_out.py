"""However a host spells a secret, the web tools neither show it nor send it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mocks.search import KEY
from mocks.web import WebMock, page
from oxios.errors import Unavailable
from oxios_sandbox.egress.scrub import Scrubber

WAYS = ("{c}", "&#{n};", "&#x{n:X};", "&#000{n};", "%{n:02x}", "\\u{n:04X}")
ENTITIES = "".join(f"&#{ord(c)};" for c in KEY)
DISGUISES = {
    "/entities": page(f"<p>key {ENTITIES}"),
    "/one-entity": page(f"<p>key &#x64;{KEY[1:]}"),
    "/tags": page(f"<p>key <span>{KEY[:9]}</span><!-- -->{KEY[9:]}"),
    "/utf-16": page(f"<p>key {KEY}".encode("utf-16"), "text/html"),
    "/utf-16-be": page(f"<p>key {KEY}".encode("utf-16-be"), "text/html; charset=utf-16be"),
}


@given(st.data(), st.integers(1, 40))
def test_any_mixture_of_escapes_is_found_wherever_the_stream_is_cut(data, size):
    value = "k3y/+&=%z"
    spelled = "".join(data.draw(st.sampled_from(WAYS)).format(c=c, n=ord(c)) for c in value)
    stream, scrubber = f"a {spelled} b &sol;\n".encode(), Scrubber.blanking([value])
    fed = [scrubber.feed(stream[at : at + size]) for at in range(0, len(stream), size)]
    assert b"".join(fed) + scrubber.flush() == b"a xxxxxxxxx b &sol;\n"


def test_named_entities_and_characters_beyond_ascii_are_found():
    scrubber = Scrubber.blanking(["a_b/é𝄞"])
    assert scrubber.text("a&lowbar;b\\/&eacute;\\ud834\\uDD1E.") == "x" * 10 + "."


def test_a_search_reply_is_scrubbed_once_it_is_decoded(configure, reaching, web_ca):
    twice, cut = ENTITIES.replace("&", "&amp;"), "." * 285 + ENTITIES
    results = [
        {"url": "https://example.test/", "title": title, "description": f"is {ENTITIES}"}
        for title in (ENTITIES, twice, cut)
    ]
    silent = {"results": [], "unresponsive_engines": [["bing", ENTITIES]]}
    routes = {
        "/res/v1/web/search": page(json.dumps({"type": "search", "web": {"results": results}})),
        "/search": page(json.dumps(silent)),
    }
    with WebMock(web_ca, routes) as engine:
        settings = {"url": engine.url("localhost"), "secret": "SEARCH_KEY"}
        configure(search={"engine": "brave", **settings})
        found = reaching().web.search(query="q").results
        configure(search={"engine": "searxng", **settings})
        with pytest.raises(Unavailable, match=r"bing \(x+\)"):
            reaching().web.search(query="q")
    assert [set(each.title) - {"."} for each in found] == [{"x"}] * 3
    assert {each.snippet for each in found} == {"is " + "x" * len(KEY)}


def test_a_fetched_page_is_scrubbed_once_it_is_decoded(reaching, web_ca):
    with WebMock(web_ca, DISGUISES) as site:
        guarded = reaching(site, secrets=[f"SEARCH_KEY@localhost:{site.port}"])
        for path in DISGUISES:
            url = site.url("localhost", path)
            assert guarded.web.fetch(url=url).text.startswith("key oxios_secret"), path
            assert reaching(site).web.fetch(url=url).text == f"key {KEY}"


def test_a_secret_that_markup_splits_is_scrubbed_from_markdown_and_from_html(reaching, web_ca):
    tags = ("b", "em", "code", "del", "q", "sub", "td", "p", "a href='/a_(b)' title='c'")
    middles = [f"<{tag}>{KEY[9:12]}</{tag.split()[0]}>" for tag in tags]
    middles += [f"{mark}{KEY[9:12]}" for mark in ("<br>", "<wbr>", "&shy;", "<b><i>&#8203;")]
    html = "".join(f"<div>{KEY[:9]}{middle}{KEY[12:]}</div>" for middle in middles)
    with WebMock(web_ca, {"/": page(html)}) as site:
        guarded = reaching(site, secrets=[f"SEARCH_KEY@localhost:{site.port}"])
        for raw in (False, True):
            text = guarded.web.fetch(url=site.url("localhost"), raw=raw).text
            assert (text.count("oxios_secret"), KEY[12:] in text) == (len(middles), False), text
        assert reaching(site).web.fetch(url=site.url("localhost")).text.count(KEY[12:]) == len(
            middles
        )


def test_chromium_neither_shows_a_secret_nor_sends_one(reaching, web_ca):
    with WebMock(web_ca, DISGUISES) as site:
        handle = reaching(site, secrets=[f"SEARCH_KEY@localhost:{site.port}"])
        for path in DISGUISES:
            handle.browser.navigate(url=site.url("localhost", path))
            shown = handle.browser.text().text
            assert shown.startswith("key oxios_secret"), path
        script = "fetch('/echo', {headers: {'X-Key': %r}}).then(reply => reply.status)"
        assert not handle.browser.evaluate(script=script % "harmless").page.denials
        (denial,) = handle.browser.evaluate(script=script % shown[4:]).page.denials
        assert "SEARCH_KEY is not sent" in denial.message
        line = f'curl -s -H "X-Key: $SEARCH_KEY" {site.url("localhost", "/echo")}'
        assert handle.exec.run(shell=line).exit_code == 0
    sent = [seen.headers["X-Key"] for seen in site.requests if seen.path == "/echo"]
    assert sent == ["harmless", KEY]
