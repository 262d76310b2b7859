import shutil
import subprocess
from functools import partial

import pytest

from harness import Inside
from no_namespaces import serving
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


@pytest.fixture(scope="session")
def landlocked():
    with serving(99) as server:
        yield server


@pytest.fixture(params=["full", "landlocked"])
def minted(request, mint, workspace):
    """Like `mint`, in each tier."""
    if request.param == "full":
        return mint
    return partial(request.getfixturevalue("landlocked").mint, workspace=workspace)


@pytest.fixture(params=["no sandbox", "full", "landlocked"])
def tools(request, mint, workspace):
    """`tools(**terms)` gives the file tools of a new token: alone, and in each tier's sandbox."""
    if request.param == "no sandbox":
        return lambda **terms: mint(**terms).files
    if request.param == "landlocked":
        mint = partial(request.getfixturevalue("landlocked").mint, workspace=workspace)
    return lambda **terms: Inside(mint(**terms))
