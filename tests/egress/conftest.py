import contextlib

import pytest

from egress.rig import Rig
from mocks.web import MockCA, TcpMock, WebMock


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture(scope="session")
def ca():
    return MockCA()


@pytest.fixture
def web(stack):
    return lambda *args, **options: stack.enter_context(WebMock(*args, **options))


@pytest.fixture
def tcp(stack):
    return lambda talk: stack.enter_context(TcpMock(talk))


@pytest.fixture
def start(stack, tmp_path_factory):
    return lambda *hosts, **options: Rig(stack, tmp_path_factory.mktemp("home"), hosts, **options)
