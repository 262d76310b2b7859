import shutil
import subprocess

import pytest

from oxios_policies.patterns import bind
from oxios_sandbox.files.ripgrep import Output
from oxios_sandbox.paths import Files
from oxios_sandbox.spec import View


@pytest.fixture
def put(proj):
    def put(name, content=""):
        path = proj / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return put


@pytest.fixture
def grant(proj):
    def grant(read=(), write=(".",), hide=(".env",), protect=(".git/hooks", ".git/config")):
        read, write = (tuple(str((proj / p).resolve()) for p in paths) for paths in (read, write))
        hide, protect = (
            tuple(bound for text in texts for bound in bind(text, str(proj), read + write))
            for texts in (hide, protect)
        )
        return Files(View(str(proj), read, write, hide=hide, protect=protect))

    return grant


@pytest.fixture
def files(grant):
    return grant()


@pytest.fixture
def ripgrep():
    """Runs the real ripgrep with nothing masked, so its answer holds more than it should."""

    def run(argv):
        done = subprocess.run(argv, capture_output=True, timeout=20)
        return Output(done.returncode, done.stdout, done.stderr)

    return run if shutil.which("rg") else None


@pytest.fixture
def tools(mint):
    """`tools(**terms)` gives the file tools of a new token."""
    return lambda **terms: mint(**terms).files
