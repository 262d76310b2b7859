"""Ordinary work, in one real Chromium that the tests share."""

import json
import struct

import pytest

from mocks.web import WebMock, page, silence
from oxios import errors
from oxios._toolbox import results

FORM = """<title>Shop</title><h1>Café 😀</h1><p hidden>unseen</p>
<form action=/done><input name=q><select name=size><option>S<option value=l>Large</select></form>
<a href=/done target=_blank>Help</a> <a href=/done hidden>Old</a> <button disabled>Off</button>
<button id=ask onclick="document.title = confirm('Sure?')">Delete</button>
<div id=tall style="height: 9000px; width: 50px"></div>
<script>setTimeout(() => document.body.append(document.createElement("hr")), 100)</script>"""


@pytest.fixture(scope="module")
def site():
    routes = {"/": page(FORM), "/done": page("<title>Done</title>"), "/silent": silence}
    with WebMock(routes=routes) as mock:
        yield mock


@pytest.fixture(scope="module")
def shared(web_server, site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    handle = web_server.mint(workspace=folder, net=[f"127.0.0.1:{site.port}"], exec=[])
    yield handle.browser
    web_server.owner.tokens.revoke(id=handle.token.id)


@pytest.fixture
def browser(shared, site):
    shared.navigate(url=site.url())
    return shared


def size(png):
    return struct.unpack(">II", png[16:24])


def test_a_page_is_read_as_text_html_and_elements(browser, site):
    opened = browser.navigate(url=site.url(), wait_for="hr").page
    assert (opened.title, opened.status, opened.url) == ("Shop", 200, site.url())
    assert browser.query_all(selector="hr").total == 1
    whole = browser.text().text
    assert whole.startswith("Café 😀") and "unseen" not in whole
    first = browser.text(max_chars=6)
    assert first.text + browser.text(offset=first.next_offset).text == whole
    assert browser.html(selector="h1").html == "<h1>Café 😀</h1>"
    assert "<title>Shop</title>" in browser.html().html
    links = browser.query_all(selector="a").elements
    assert [(e.text, e.attributes["href"], e.hidden) for e in links] == [
        ("Help", "/done", False),
        ("Old", "/done", True),
    ]


def test_forms_dialogs_and_new_tabs_work(browser, site):
    dismissed = browser.click(selector="#ask").page
    assert (dismissed.title, dismissed.messages) == ("false", ["confirm dialog, dismissed: Sure?"])
    assert browser.click(selector="text=Delete", accept_dialog=True).page.title == "true"
    assert browser.click(selector="a >> nth=0").page.title == "Done"
    browser.evaluate(script="setTimeout(close)")
    browser.navigate(url=site.url())
    browser.type(selector="select", text="Large")
    sent = browser.type(selector="input", text="é x", submit=True).page
    assert sent.url == site.url(path="/done?q=%C3%A9+x&size=l")


def test_a_tab_that_closes_itself_does_not_fail_the_next_navigation(browser, site):
    for delay in (0, 10, 20, 40):
        browser.click(selector="a >> nth=0")
        browser.evaluate(script=f"setTimeout(close, {delay})")
        assert browser.navigate(url=site.url()).page.status == 200


def test_a_script_gives_its_value_and_its_errors(browser):
    for script, value in {
        "const a = 6; ({n: a * 7})": {"n": 42},
        "async () => (await fetch('/done')).status": 200,
        "undefined": None,
        "['\\ud800', 2n]": ["\ud800", "2"],
    }.items():
        assert json.loads(browser.evaluate(script=script).json) == value
    assert browser.evaluate(script="console.error('oops')").page.messages == ["console: oops"]
    for script, words in {"nope()": "nope is not defined", "'x'.repeat(2e6)": "over"}.items():
        with pytest.raises(errors.InvalidRequest, match=words):
            browser.evaluate(script=script)


def test_a_screenshot_reaches_a_model_as_an_image(browser):
    read = results.success(browser.screenshot(), results.MAX_CHARS, judge_exit=True)
    assert [(image.mime_type, size(image.data)) for image in read.images] == [
        ("image/png", (1280, 720))
    ]
    assert len(read.text) < 300
    assert size(browser.screenshot(full_page=True).image)[1] == 8000
    assert size(browser.screenshot(selector="#tall").image) == (50, 8000)


def test_a_mistake_is_named_and_costs_no_page(browser, site):
    for selector, seconds, kind, words in [
        ("#absent", 0.2, errors.NotFound, "nothing matched #absent"),
        ("text=Off", 0.5, errors.DeadlineExceeded, "timed out"),
        ("button", 10, errors.InvalidRequest, "2 elements"),
        ("a[", 10, errors.InvalidRequest, "selector"),
    ]:
        with pytest.raises(kind, match=words):
            browser.click(selector=selector, timeout_seconds=seconds)
    with pytest.raises(errors.DeadlineExceeded):
        browser.navigate(url=site.url(path="/silent"), timeout_seconds=0.2)
    assert browser.text(selector="h1").text == "Café 😀"


def test_a_picture_that_never_comes_does_not_fail_its_page(shared, site):
    site.routes["/slow"] = page("<title>Slow</title><img src=/silent>")
    opened = shared.navigate(url=site.url(path="/slow"), timeout_seconds=3).page
    assert (opened.title, opened.messages) == ("Slow", ["parts of the page are still loading"])


def test_after_a_page_hangs_the_next_call_works_with_its_cookies(browser, site):
    browser.evaluate(script="document.cookie = 'kept=1'")
    with pytest.raises(errors.Unavailable, match="the page stopped responding"):
        browser.evaluate(script="for (;;);", timeout_seconds=0.2)
    browser.navigate(url=site.url())
    assert browser.evaluate(script="document.cookie").json == '"kept=1"'


def test_a_file_in_a_volume_is_opened_at_its_own_path(web_server):
    handle = web_server.mint(volume="browser")
    handle.files.write(path="a.html", text="<title>Mine</title>")
    opened = handle.browser.navigate(url="file:///workspace/a.html").page
    assert (opened.title, opened.url) == ("Mine", "file:///workspace/a.html")
    web_server.owner.tokens.revoke(id=handle.token.id)


def test_a_rule_holds_for_a_page_and_for_what_it_loads(reaching, web_ca):
    routes = {"/a": page("<title>In</title><script src=/b></script>"), "/b": page("")}
    with WebMock(web_ca, routes) as mock:
        browser = reaching(net=[f"GET 127.0.0.1:{mock.port}/a"]).browser
        opened, flag = (
            browser.navigate(url=mock.url(path="/a")).page,
            f"--net 'GET 127.0.0.1:{mock.port}/b'",
        )
        assert opened.title == "In" and flag in [denial.flag for denial in opened.denials]
        with pytest.raises(errors.PermissionDenied) as caught:
            browser.navigate(url=mock.url(path="/b"))
    assert caught.value.flag == flag and [each.path for each in mock.requests] == ["/a"]
