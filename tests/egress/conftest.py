import contextlib

import pytest

from egress.rig import ProxyHelper, Rig
from mocks.web import MockCA, TcpMock, WebMock


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def ca():
    return MockCA()


@pytest.fixture(scope="module")
def helper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    with contextlib.ExitStack() as stack:
        yield ProxyHelper(stack, folder)


@pytest.fixture
def web(stack):
    return lambda *args, **options: stack.enter_context(WebMock(*args, **options))


@pytest.fixture
def tcp(stack):
    return lambda talk: stack.enter_context(TcpMock(talk))


@pytest.fixture
def start(stack, tmp_path_factory, helper):
    return lambda *hosts, **options: Rig(
        stack, tmp_path_factory.mktemp("home"), helper, hosts, **options
    )
