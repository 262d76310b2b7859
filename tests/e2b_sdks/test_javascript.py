"""E2B's own SDKs for JavaScript, whose checks are in js/check.mjs."""

import os
import shutil
from pathlib import Path

from clients.supplies import once, run

HERE = Path(__file__).parent / "js"
# With any proxy that npm needs, which the SDKs are kept from.
BEFORE = dict(os.environ)


def test_the_npm_packages_work_unchanged(key, tmp_path_factory):
    def install(folder):
        shutil.copytree(HERE, folder)
        run("npm", "ci", "--prefer-offline", "--no-audit", "--no-fund", cwd=folder, env=BEFORE)

    folder = once(tmp_path_factory, "e2b-js", install)
    assert run("node", "check.mjs", cwd=folder, timeout=150).split() == (
        ["commands", "files", "terminal", "interpreter", "ports", "sandboxes"]
    )
