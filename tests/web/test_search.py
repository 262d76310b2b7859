import gzip
import json
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from harness import eventually
from mocks.search import KEY, brave, parameters, searxng
from mocks.web import WebMock, page, redirect, silence
from oxios import QuotaExhausted
from oxios.errors import DeadlineExceeded, InvalidRequest, NotFound, TokenRevoked, Unavailable
from oxios_server.core.home import Home
from oxios_server.domains.web import cache

BRAVE = "/res/v1/web/search"


@pytest.fixture
def engine(configure, web_ca):
    with WebMock(web_ca, {"/search": searxng, BRAVE: brave}) as mock:

        def use(name="brave", **more):
            url = mock.url("localhost")
            configure(search={"engine": name, "url": url, "secret": "SEARCH_KEY", **more})

        mock.use = use
        use()
        yield mock


@pytest.mark.parametrize(
    ("name", "period"), [("searxng", ("time_range", "month")), ("brave", ("freshness", "pm"))]
)
def test_each_engine_gives_results_and_the_rest_come_by_id(engine, reaching, name, period):
    engine.use(name)
    web = reaching().web
    first = web.search(query="süß & sauer", limit=2, within="month")
    assert [(r.title, r.url, r.snippet) for r in first.results] == [
        (f"süß & sauer {n}", f"https://example.test/{n}", "Fish & chips") for n in range(2)
    ]
    rest = web.results(search_id=first.search_id, offset=18)
    assert (first.total, [r.title[-2:] for r in rest.results]) == (20, ["18", "19"])
    assert [period in parameters(seen.path).items() for seen in engine.requests] == [True]
    assert web.search(query="nothing").total == 0


def test_a_search_id_is_of_no_use_to_any_other_token(engine, reaching):
    parent = reaching()
    mine = parent.narrow(ttl=600)
    id = mine.web.search(query="private").search_id
    for other in (parent, mine.narrow(ttl=300), reaching()):
        with pytest.raises(NotFound):
            other.web.results(search_id=id)
    assert mine.web.results(search_id=id).total == 20


def test_the_cache_forgets_what_is_old_and_one_tree_cannot_crowd_out_another():
    now, data = [0], bytes(1 << 20)
    kept = cache.Cache(per_tree=3 << 20, in_all=5 << 20, clock=lambda: now[0])
    quiet = SimpleNamespace(ids=("quiet",))
    kept.put(quiet, "k", data)
    busy = [SimpleNamespace(ids=("busy", str(n))) for n in range(10)]
    for caller in busy:
        kept.put(caller, "k", data)
    assert [bool(kept.get(c, "k")) for c in (quiet, *busy[-3:])] == [True, False, True, True]
    for name in "ab":
        kept.put(SimpleNamespace(ids=(name,)), "k", data)
    assert (kept.get(quiet, "k"), kept.get(busy[-1], "k")) == (None, data)
    now[0] = cache.SECONDS
    assert kept.get(busy[-1], "k") is None


def test_the_key_is_in_no_reply_error_log_or_record(engine, reaching, web_server):
    handle = reaching()
    escaped = "".join(f"\\u{ord(c):04x}" for c in KEY)
    echo = {"url": f"https://example.test/{KEY}", "title": "ESCAPED", "description": KEY}
    body = json.dumps({"type": "search", "web": {"results": [echo]}}).replace("ESCAPED", escaped)
    engine.routes[BRAVE] = page(body)
    found = handle.web.search(query="q")
    said = [str(found)]
    with WebMock() as elsewhere:
        for route in (page(KEY), page(KEY, status=401), redirect(elsewhere.url())):
            engine.routes[BRAVE] = route
            with pytest.raises(Unavailable) as failure:
                handle.web.search(query="q")
            said.append(str(failure.value))
    assert (found.total, elsewhere.connections) == (1, 0)
    assert engine.requests[0].headers["X-Subscription-Token"] == KEY
    assert KEY not in str([said, web_server.audit(handle), web_server.log.read_text()])


@pytest.mark.parametrize(
    ("route", "words"),
    [
        (page("", status=403), "add json to search.formats"),
        (page("", status=429, Retry_After="7"), "rate limit"),
        (page("[]"), "did not answer with search results"),
        (page(" " * (5 << 20)), "over 4 MiB"),
        (page(gzip.compress(bytes(5 << 20)), Content_Encoding="gzip"), "over 4 MiB"),
        (page("{}", Content_Encoding="gzip"), "not the gzip"),
        (page('{"results": [], "unresponsive_engines": [["bing", "CAPTCHA"]]}'), "bing .CAPTCHA"),
    ],
)
def test_an_engine_that_fails_is_not_taken_for_no_results(engine, reaching, route, words):
    engine.use("searxng")
    engine.routes["/search"] = route
    with pytest.raises(Unavailable, match=words):
        reaching().web.search(query="q")


@pytest.mark.parametrize(
    ("code", "limits", "left", "kind", "wait"),
    [
        ("RATE_LIMITED", "1, 2000", "0, 5", Unavailable, 1),
        ("RATE_LIMITED", "1, 0", "0, 0", Unavailable, 1),
        ("QUOTA_LIMITED", "", "", QuotaExhausted, 0),
        ("", "1, 2000", "1, 0", QuotaExhausted, 0),
    ],
)
def test_braves_spent_quota_is_told_from_its_rate(engine, reaching, code, limits, left, kind, wait):
    engine.use("brave")
    windows = {"X_RateLimit_Limit": limits, "X_RateLimit_Remaining": left}
    body = f'{{"error": {{"code": "{code}"}}}}'
    engine.routes[BRAVE] = page(body, status=429, X_RateLimit_Reset="1, 1419704", **windows)
    with pytest.raises(kind) as caught:
        reaching().web.search(query="q")
    assert caught.value.retry_after == wait
    assert ("wait 394 hours" in str(caught.value)) == (left == "1, 0")


def test_a_silent_engine_is_left_at_the_deadline_or_on_revocation(engine, reaching, web_server):
    handle = reaching()
    engine.routes[BRAVE] = silence
    engine.use(timeout_seconds=600)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(handle.web.search, query="q")
        eventually(lambda: engine.requests)
        web_server.owner.tokens.revoke(id=handle.token.id)
        assert isinstance(waiting.exception(20), TokenRevoked)
    engine.use(timeout_seconds=0.1)
    with pytest.raises(DeadlineExceeded):
        reaching().web.search(query="q")


def test_with_no_engine_the_error_holds_settings_that_are_valid(reaching, web_server, configure):
    with pytest.raises(InvalidRequest, match=r"no search engine.*web\.json") as failure:
        reaching().web.search(query="q")
    remedy = failure.value.remedy
    example, _ = json.JSONDecoder().raw_decode(remedy[remedy.index("{") :])
    with WebMock(routes={"/search": searxng}) as mock:
        configure(**example | {"search": example["search"] | {"url": mock.url()}})
        assert reaching().web.search(query="q").total == 20


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"version": 2}, "reads version 1"),
        ({"serach": {}}, "serach"),
        ({"search": {"engine": "bing"}}, "'searxng' or 'brave'"),
        ({"search": {"engine": "searxng"}}, "url: it must be an http"),
        ({"search": {"engine": "brave"}}, "needs .secret"),
        ({"search": {"engine": "brave", "secret": KEY}}, "secret"),
        ({"search": {"engine": "searxng", "url": f"https://u:{KEY}@a.test"}}, "credential"),
        ({"search": {"engine": "brave", "secret": "K", "url": "http://a.test"}}, "only over https"),
    ],
)
def test_bad_settings_are_named_and_not_repeated(tmp_path, settings, words):
    from oxios_server.domains.web.config import load

    (tmp_path / "web.json").write_text(json.dumps({"version": 1, **settings}))
    with pytest.raises(InvalidRequest, match=words) as failure:
        load(Home(tmp_path))
    assert KEY not in str(failure.value)


def test_a_bad_query_never_reaches_the_engine(engine, reaching):
    web = reaching().web
    for bad in ({"query": " "}, {"query": "x" * 401}, {"limit": -1}, {"within": "eon"}):
        with pytest.raises(InvalidRequest):
            web.search(**{"query": "q", **bad})
    assert not engine.requests
