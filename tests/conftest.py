import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from harness import Server
from needs import lacking
from promises import PROMISES
from roots import debian_tar, small_tar  # noqa: F401

# Seeded and quick by default. HYPOTHESIS_PROFILE=deep searches at random, for longer.
common = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("quick", max_examples=100, derandomize=True, **common)
settings.register_profile("deep", max_examples=5000, **common)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))

for name in [name for name in os.environ if name.startswith("OXIOS_")]:
    del os.environ[name]

# A background job and nohup start with these ignored, and every command here would inherit that.
for number in (signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) == signal.SIG_IGN:
        signal.signal(number, signal.default_int_handler)
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


def _short_folder():
    # pytest's own folders can be too long for a socket's path.
    folder = Path(tempfile.mkdtemp(prefix="oxios-test-")).resolve()
    yield folder / "home"
    shutil.rmtree(folder, ignore_errors=True)


home = pytest.fixture(_short_folder, name="home")
shared_home = pytest.fixture(_short_folder, name="shared_home", scope="session")


@pytest.fixture(scope="session")
def server(shared_home):
    """One real `oxios serve` for all tests that do it no harm."""
    with Server(shared_home) as running:
        yield running


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "proj"
    folder.mkdir()
    return folder


@pytest.fixture
def proj(workspace):
    """The workspace with no link in its path, for code that is called without a kernel."""
    return workspace.resolve()


@pytest.fixture
def mint(server, workspace):
    """`mint(policy, **terms)` gives a handle with a new token, which is revoked after the test."""
    minted = []

    def make(policy="worker", **terms):
        minted.append(server.mint(policy, **{"workspace": workspace, **terms}))
        return minted[-1]

    yield make
    for handle in minted:
        server.owner.tokens.revoke(id=handle.token.id)


@pytest.fixture
def kernel(mint):
    """A handle under the default policy."""
    return mint()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    named = {test for tests in PROMISES.values() for test in tests}
    for item in items:
        if f"{item.path.parent.name}/{item.path.name}::{item.originalname}" in named:
            item.add_marker("promise")
        if programs := lacking(item):
            item.add_marker(pytest.mark.skip(f"needs {', '.join(programs)}"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    for value in item.funcargs.values() if report.failed else ():
        if isinstance(value, Server) and (status := value.process.poll()) is not None:
            last = value.log.read_text()[-2000:] if value.log.exists() else ""
            report.sections.append((f"The kernel had ended, with status {status}", last))
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("opt_in"):
        report.outcome, report.longrepr = (
            "failed",
            f"no test may be skipped in CI: {report.longrepr}",
        )
    return report
