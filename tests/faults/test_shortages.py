"""A kernel that runs short of descriptors or threads for a moment still ends work."""

import errno
import threading
import time

import pytest

import oxios
from oxios_server.core import peers
from oxios_server.core.caller import Caller
from oxios_server.core.home import Home
from oxios_server.core.keys import Keys
from oxios_server.core.store.sqlite import SqliteStore
from oxios_server.core.work import Registry, Stop


@pytest.fixture
def kernels(home):
    """Two on one home, each as its registry and its peers."""
    home = Home(str(home))
    keys, store = Keys(home), SqliteStore(home.path / "state.db")
    registries = Registry(store, keys), Registry(store, keys)
    both = [(registry, peers.Peers(home, registry)) for registry in registries]
    yield both
    for registry, others in both:
        others.close()
        registry.close()
    store.close()


def test_work_expires_after_revocations_could_not_be_read(kernels, monkeypatch):
    (registry, _), failed, ended = kernels[0], threading.Event(), threading.Event()

    def short():
        failed.set()
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(registry, "stop_revoked", short)
    with registry.add(Caller.stand_in(["first"], expires=0)):
        assert failed.wait(30)
    with registry.add(Caller.stand_in(["second"], expires=time.time() + 0.05)) as work:
        work.on_stop(lambda why: ended.set())
        assert ended.wait(30) and work.stopped is Stop.EXPIRED


@pytest.mark.parametrize("lacking", ["descriptors", "threads"])
def test_a_kernel_that_could_not_look_is_not_taken_to_have_stopped(kernels, monkeypatch, lacking):
    (_, asker), (registry, other) = kernels

    def short(*_):
        raise RuntimeError if lacking == "threads" else OSError(errno.EMFILE, "")

    with monkeypatch.context() as patch:
        place = (threading.Thread, "start") if lacking == "threads" else (registry, "stop_revoked")
        patch.setattr(*place, short)
        with asker._connect(other.id) as connection:
            assert connection.recv(32) == b"?"
        with pytest.raises(oxios.Unavailable, match="has not stopped"):
            asker.stop_revoked()
    assert asker.stop_revoked() == 0
