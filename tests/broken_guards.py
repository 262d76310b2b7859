"""Runs tests against a copy of the source in which a guard is switched off.

The product has no such switch. broken_guards.toml lists the substitutions. The copy goes first on
the import path, which the kernel, the command, launchers, helpers and the test itself all follow.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from promises import PROMISES

TESTS = Path(__file__).parent
PACKAGES = {
    Path(path).name: TESTS.parent / path
    for path in ("oxios", "oxios_server", "policies/oxios_policies", "sandbox/oxios_sandbox")
}


@dataclass(frozen=True)
class Guard:
    promise: str
    off: list
    test: str
    fails: str

    def node(self):
        """The test's id, as pytest takes it."""
        name, bracket, case = self.test.partition("[")
        listed = [each for each in PROMISES[self.promise] if each.endswith(f"::test_{name}")]
        assert listed, f"promises.py does not list {name} for {self.promise}"
        return listed[0] + bracket + case

    def patched(self):
        """The new text of each file that it changes."""
        texts = {}
        for file, old, new in self.off:
            package, _, rest = file.partition("/")
            text = texts.get(file) or (PACKAGES[package] / rest).read_text()
            assert text.count(old) == 1, (
                f"{file} has {old!r} {text.count(old)} times: update broken_guards.toml"
            )
            texts[file] = text.replace(old, new)
        return texts


GUARDS = {
    f"{promise}.{name}": Guard(promise, **fields)
    for promise, guards in tomllib.loads((TESTS / "broken_guards.toml").read_text()).items()
    for name, fields in guards.items()
}


def run(nodes, patched):
    """Returns each test's <testcase> of the JUnit report, and all that pytest printed."""
    with tempfile.TemporaryDirectory(prefix="oxios-broken-") as folder:
        source, report = Path(folder, "source"), Path(folder, "report.xml")
        for name, path in PACKAGES.items():
            shutil.copytree(path, source / name)
        for file, text in patched.items():
            (source / file).write_text(text)
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--junit-xml={report}"]
        done = subprocess.run(
            [sys.executable, "-m", "pytest", *options, *nodes],
            cwd=TESTS,
            env={**os.environ, "PYTHONPATH": str(source)},
            capture_output=True,
            text=True,
        )
        assert report.exists(), done.stderr
        return list(ElementTree.parse(report).iter("testcase")), done.stdout + done.stderr
