"""The kernel's side alone, with a small stand-in for a worker that has gone wrong."""

import pytest

import oxios
from oxios import errors
from oxios_server.app import Kernel
from oxios_server.cli.grants import first_link
from oxios_server.core.home import Home
from oxios_server.domains.browser import browser_handlers, installation, session

STAND_IN = """
const say = (text) => process.stdout.write(text);
say("{}\\n");
process.stdin.on("data", (line) => {
  const asked = JSON.parse(line).request.wait_for;
  if (asked === "flood") say("x".repeat(9 << 20));
  if (asked === "nonsense") say("[]\\n");
  if (!asked) say('{"result": {"page": {"title": "fine"}}, "target": "", "failed": []}\\n');
});
"""


@pytest.fixture
def local(monkeypatch, tmp_path, workspace, home):
    (tmp_path / "worker.js").write_text(STAND_IN)
    monkeypatch.setattr(installation, "_WORKER", str(tmp_path / "worker.js"))
    with (
        Kernel(Home(str(home))) as kernel,
        oxios.connect(kernel.address, kernel.owner) as owner,
    ):
        link = first_link("worker", {"workspace": workspace}, ())
        yield owner.with_token(owner.tokens.mint(grant=link).token)


def test_a_worker_that_floods_babbles_or_hangs_is_replaced(local, workspace, monkeypatch):
    url = workspace.as_uri()
    for fault, words in {"flood": "more than it was asked for", "nonsense": "not valid"}.items():
        with pytest.raises(errors.Unavailable, match=words):
            local.browser.navigate(url=url, wait_for=fault)
    monkeypatch.setattr(session, "_RECOVERY_SECONDS", 0)
    with pytest.raises(errors.DeadlineExceeded, match="the browser stopped responding"):
        local.browser.navigate(url=url, wait_for="hang", timeout_seconds=0.1)
    assert local.browser.navigate(url=url).page.title == "fine"


def test_narrowing_does_not_multiply_browsers(local, workspace, monkeypatch):
    monkeypatch.setattr(browser_handlers, "MAX_PER_TREE", 2)
    children = [local.narrow(ttl=600) for _ in range(3)]
    for child in children:
        child.browser.navigate(url=workspace.as_uri())
    assert [child.browser.close().closed for child in children] == [False, True, True]
