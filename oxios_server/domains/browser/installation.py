"""Finds Chromium and Playwright's driver, and says what a sandbox needs to run them."""

from __future__ import annotations

import importlib.util
import os
import shutil
from dataclasses import replace

from oxios._shared.extras import how_to_install
from oxios.errors import InvalidRequest
from oxios_policies.helper import helper_grant
from oxios_policies.patterns import within_any
from oxios_sandbox import layout
from oxios_sandbox.spec import Command
from oxios_server.runtime.metered import Extras
from oxios_server.runtime.runner import Runner

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_WORKER = os.path.join(os.path.dirname(os.path.realpath(__file__)), "worker.js")
_SETTING = 'set "browser": {"chromium": PATH} in web.json, in the home'


def prepare(runner: Runner, configured: str) -> tuple[Runner, Command, Extras]:
    """`configured` is the operator's path to Chromium, or empty."""
    driver, chromium = _driver(), _chromium(configured)
    grant = helper_grant(runner.grant, "files", "hosts", installation=_installation(chromium))
    inside = runner.asset_path("playwright", driver)
    argv = (
        f"{inside}/node",
        runner.asset_path("worker.js", _WORKER),
        f"{inside}/package",
        chromium,
    )
    assets = (("playwright", driver), ("worker.js", _WORKER))
    return replace(runner, grant=grant), Command(argv), Extras(assets=assets)


def check(configured: str) -> None:
    """Raises InvalidRequest if a part is missing."""
    _driver()
    _installation(_chromium(configured))


def _driver() -> str:
    """The Node.js and the JavaScript of Playwright's wheel. The kernel imports none of it."""
    spec = importlib.util.find_spec("playwright")
    if not (spec and spec.origin):
        raise InvalidRequest("the browser needs Playwright", remedy=how_to_install("browser"))
    return os.path.realpath(os.path.join(os.path.dirname(spec.origin), "driver"))


def _chromium(configured: str) -> str:
    found = next(filter(None, map(shutil.which, [configured] if configured else _NAMES)), None)
    if found:
        return os.path.realpath(found)
    if configured:
        raise InvalidRequest(f"{configured} is not a program", remedy=_SETTING)
    raise InvalidRequest(
        "Chromium is not on the kernel's PATH",
        remedy=f"install it (apt install chromium), or {_SETTING}",
    )


def _installation(chromium: str) -> tuple[str, ...]:
    """Pages can read this folder, so it must be Chromium's own and not just where a script is."""
    if within_any(chromium, layout.SYSTEM):
        return ()
    folder = os.path.dirname(chromium)
    if not os.path.exists(os.path.join(folder, "icudtl.dat")):
        raise InvalidRequest(f"{chromium} is not in a Chromium installation", remedy=_SETTING)
    return (folder,)
