import json

import pytest

import oxios
from oxios_server.core.home import Home
from oxios_server.domains.channels import config as channels
from oxios_server.domains.mcp.config import Configuration
from oxios_server.domains.web import config as web

BELL = {"version": 1, "channels": {"bell": {"kind": "terminal"}}}
FILES = {
    "web.json": (
        json.dumps({"version": 1, "search": {"engine": "searxng", "url": "http://localhost"}}),
        lambda home: web.load(home).search,
    ),
    "mcp.json": (
        json.dumps({"version": 1, "servers": {"a": {"command": "true"}}}),
        lambda home: Configuration(home).serving(),
    ),
    "channels.json": (json.dumps(BELL), channels.usable),
}


@pytest.fixture
def warnings(monkeypatch):
    heard = []
    monkeypatch.setattr("oxios_server.core.log.warn", lambda event, *lines: heard.append(event))
    return heard


@pytest.mark.parametrize("name", FILES)
def test_a_mistake_is_reported_once_and_the_last_good_settings_hold(tmp_path, warnings, name):
    (text, load), home, file = FILES[name], Home(tmp_path), tmp_path / name
    for times in (1, 2):
        file.write_text(text)
        assert (good := load(home))
        file.write_text(text[:-1])
        assert load(home) == load(home) == good
        assert [name in warning for warning in warnings] == [True] * times
    file.unlink()
    assert not load(home)


@pytest.mark.parametrize("name", ["web.json", "mcp.json"])
def test_a_file_that_was_never_right_fails_the_calls_that_need_it(tmp_path, name):
    (tmp_path / name).write_text("{")
    with pytest.raises(oxios.OxiosError, match=name):
        FILES[name][1](Home(tmp_path))


def test_a_spoiled_channel_holds_unless_it_was_removed(tmp_path, warnings):
    def usable(entries):
        channels.write(Home(tmp_path), entries)
        return list(channels.usable(Home(tmp_path)))

    spoiled = {"bell": {"kind": "termnal"}}
    assert usable(BELL["channels"]) == usable(spoiled) == usable(spoiled) == ["bell"]
    assert len(warnings) == 1
    assert usable({}) == usable(spoiled) == []
