import base64
import hmac
import json
import queue
import threading
from contextlib import ExitStack
from functools import partial

import pytest

from harness import cli, eventually
from mocks.web import WebMock
from oxios import InvalidRequest, Unavailable
from oxios_server.app import Kernel
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.domains.channels import Channels, Notice, config, senders

KEY = b"a dummy key of at least 24 bytes"
NOTICE = Notice("approval", "a title", ["one\x1b[2J", "two"])


@pytest.fixture
def hook():
    """A receiver that answers with `hook.statuses` in turn, and then with 200."""

    def receive(handler):
        mock.posts.put((handler.headers, b"".join(handler.body())))
        status = mock.statuses.pop(0) if mock.statuses else 200
        handler.reply(b"", {"Location": "/elsewhere"}, status)

    with WebMock(routes={"/": receive}) as mock:
        mock.posts, mock.statuses = queue.Queue(), []
        yield mock


@pytest.fixture
def channels_of(home):
    def start(**entries):
        config.write(own := Home(str(home)), entries)
        return stack.enter_context(Kernel(own)).part(Channels)

    with ExitStack() as stack:
        yield start


def test_a_webhook_hears_of_requests_and_jobs_with_a_signature(server, boss, ask, hook):
    secrets = Secrets(Home(str(server.home)))
    secrets.put("HOOK_KEY", f"whsec_{base64.b64encode(KEY).decode()}")
    flags = ("--url", hook.url(), "--secret", "HOOK_KEY")
    assert server.cli("channel", "add", "ops", "webhook", *flags).returncode == 0
    try:
        id, _ = ask(boss, net=["a.test"])
        job = boss.cron.add(expression="0 0 1 1 *", shell="echo private").job
        boss.cron.trigger(id=job.id)
        posts = [hook.posts.get(timeout=20) for _ in range(2)]
    finally:
        assert server.cli("channel", "remove", "ops").returncode == 0
        secrets.remove("HOOK_KEY")
    for headers, body in posts:
        signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
        digest = base64.b64encode(hmac.digest(KEY, signed, "sha256")).decode()
        assert headers["webhook-signature"] == f"v1,{digest}"
        assert b"private" not in body
    events = {event["type"]: event for event in (json.loads(body) for _, body in posts)}
    assert events["approval"]["data"]["access"] == {"net": ["a.test"]}
    assert f"oxios approve {id}" in events["approval"]["text"]
    assert events["job"]["data"]["state"] == "FIRING_STATE_SUCCEEDED"


def test_a_webhook_retries_with_the_same_id_and_follows_no_redirect(channels_of, hook):
    send = partial(channels_of().deliver, "ops", partial(senders.webhook, hook.url(), "key"))
    hook.statuses = [503]
    send(NOTICE)
    assert [hook.posts.get_nowait()[0]["webhook-id"] for _ in range(2)] == [NOTICE.id] * 2
    hook.statuses = [307]
    with pytest.raises(Unavailable, match="answered 307"):
        send(NOTICE)
    assert [seen.path for seen in hook.requests] == ["/"] * 3


def test_apprise_delivers_to_the_url_in_a_secret(home, channels_of, hook):
    channels_of(chat={"kind": "apprise", "secret": "CHAT_URL"})
    url = f"json://127.0.0.1:{hook.port}/"
    done = cli("channel", "test", "chat", home=home, env={"CHAT_URL": url})
    assert done.stdout == "delivered\n", done.stderr
    assert json.loads(hook.posts.get_nowait()[1])["message"] == "chat works"


def test_apprise_splits_a_notice_that_is_too_long_for_its_service(channels_of, hook):
    lines = [f"line {n} {'x' * 400}" for n in range(100)]
    send = partial(senders.apprise, f"json://127.0.0.1:{hook.port}/")
    channels_of().deliver("chat", send, senders.Notice("job", "long", lines))
    parts = [json.loads(hook.posts.get_nowait()[1])["message"] for _ in range(2)]
    assert max(map(len, parts)) <= 32768 and " ".join(parts).split() == " ".join(lines).split()


@pytest.mark.parametrize("url", ["syslog://", "DBus://", "json://127.0.0.1:PORT/, macosx://"])
def test_an_apprise_service_that_needs_this_machine_is_refused_by_name(channels_of, hook, url):
    send = partial(senders.apprise, url.replace("PORT", str(hook.port)))
    with pytest.raises(InvalidRequest, match=r"(syslog|dbus|macosx):// needs .* runs confined"):
        channels_of().deliver("chat", send, NOTICE)
    assert not hook.requests


def test_a_kernel_that_stops_still_sends_its_last_notices(home, hook, monkeypatch):
    monkeypatch.setenv("HOOK_KEY", "key")
    monkeypatch.setattr("oxios_server.domains.channels._FLUSH_SECONDS", 60)
    entry = {"kind": "webhook", "url": hook.url(), "secret": "HOOK_KEY"}
    config.write(own := Home(str(home)), {"ops": entry})
    hook.statuses = [503]
    with Kernel(own) as kernel:
        kernel.part(Channels).tell(NOTICE)
    assert hook.posts.qsize() == 2


def test_with_no_channel_a_request_goes_to_the_kernels_log(server, boss, ask):
    id, _ = ask(boss, net=["a.test"])
    eventually(lambda: f"oxios approve {id}" in server.log.read_text())


def test_a_broken_channel_spoils_no_other_and_says_why(channels_of, capsys):
    channels = channels_of(
        typo={"kind": "terminal", "evnets": []},
        unset={"kind": "apprise", "secret": "OXIOS_TEST_UNSET"},
        quiet={"kind": "terminal", "events": ["job"]},
        here={"kind": "terminal"},
    )
    channels.tell(NOTICE)
    channels.close()
    said = capsys.readouterr().err
    assert said.count("one\\x1b[2J") == 1
    assert "typo: evnets" in said and "OXIOS_TEST_UNSET has no value" in said


def test_a_slow_channel_holds_up_nobody_and_its_backlog_is_bounded(channels_of, capsys):
    released, channels = threading.Event(), channels_of()
    channels._listeners = lambda event: {"slow": lambda notice, helpers: released.wait(20)}
    for _ in range(33):
        channels.tell(NOTICE)
    released.set()
    channels.close()
    assert capsys.readouterr().err.count("too far behind") == 1


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"kind": "dummy-value"}, "its kind must be"),
        ("dummy-value", "its kind must be"),
        ({"kind": "webhook", "url": "https://a.test"}, "secret: it is missing"),
        ({"kind": "webhook", "url": "http://a.test/dummy-value", "secret": "K"}, "must be https"),
        ({"kind": "webhook", "url": "https://u:dummy-value@a.test", "secret": "K"}, "credential"),
        ({"kind": "apprise", "secret": "slack://dummy-value"}, "oxios secret set"),
        ({"kind": "terminal", "events": ["dummy-value"]}, "events"),
    ],
)
def test_a_bad_entry_names_its_cause_and_not_its_value(entry, cause):
    with pytest.raises(InvalidRequest, match=cause) as raised:
        config.parse("x", entry)
    assert "dummy-value" not in str(raised.value)


@pytest.mark.parametrize("text", ["{", '{"version": 2, "channels": {}}', "[]"])
def test_a_bad_file_is_named_and_requests_still_reach_the_terminal(home, channels_of, capsys, text):
    channels = channels_of()
    (home / "channels.json").write_text(text)
    channels.tell(NOTICE)
    channels.close()
    said = capsys.readouterr().err
    assert "channels.json" in said and "a title" in said
