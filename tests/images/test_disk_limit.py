"""`disk` covers the files of sandboxes from images, and their snapshots."""

import pytest

import oxios
from oxios.v1.exec_pb2 import OUTCOME_EXITED, OUTCOME_OUT_OF_DISK
from oxios_sandbox import ids

# Where the host has users, the kernel's own cannot look into it.
WRITE = "mkdir /shut; head -c 1500K /dev/zero > /shut/file; chmod 700 /shut"
WRITE += "; chown 1000 /shut" * bool(ids.id_range())


def test_sandboxes_and_snapshots_share_the_limit(store):
    kernel = store.kernel(root=True, disk="4M")
    first, second = (kernel.sandboxes.create(image="small", root=True).id for _ in range(2))
    assert kernel.exec.run(shell=WRITE, sandbox_id=first).outcome == OUTCOME_EXITED
    saved = kernel.sandboxes.snapshot(id=first).id
    with pytest.raises(oxios.DiskFull, match="may use 4M"):
        kernel.sandboxes.snapshot(id=first)
    assert kernel.exec.run(shell=WRITE, sandbox_id=second).outcome == OUTCOME_OUT_OF_DISK
    assert kernel.exec.run(shell="echo x > /more", sandbox_id=second).exit_code
    with pytest.raises(oxios.DiskFull):
        kernel.files.write(path="/more", text="x", sandbox_id=second)
    assert kernel.exec.run(shell="rm -r /shut", sandbox_id=second).exit_code == 0
    assert kernel.exec.run(shell="echo x > /more", sandbox_id=second).exit_code == 0
    kernel.snapshots.delete(id=saved)
    assert kernel.exec.run(shell=WRITE, sandbox_id=second).outcome == OUTCOME_EXITED


def test_a_deleted_snapshot_counts_until_its_forks_have_ended(store):
    kernel = store.kernel(root=True, disk="4M")
    box = kernel.sandboxes.create(image="small", root=True).id
    kernel.exec.run(shell=WRITE, sandbox_id=box)
    saved = kernel.sandboxes.snapshot(id=box).id
    fork = kernel.sandboxes.create(snapshot=saved).id
    kernel.snapshots.delete(id=saved)
    with pytest.raises(oxios.DiskFull, match="may use 4M"):
        kernel.sandboxes.snapshot(id=box)
    kernel.sandboxes.close(id=fork)
    kernel.sandboxes.snapshot(id=box)


def test_a_snapshot_counts_for_its_volume_under_any_link(store):
    backend = store.server.mint(volume="tenants")

    def acme(label):
        return backend.narrow(volume="tenants/acme", disk="2M", label=label)

    earlier = acme("earlier").narrow(volume="")
    box = earlier.sandboxes.create().id
    earlier.exec.run(shell="head -c 1500K /dev/zero > /tmp/file", sandbox_id=box, cwd="/tmp")
    earlier.sandboxes.snapshot(id=box)
    with pytest.raises(oxios.DiskFull):
        acme("later").files.write(path="a", text="x" * 900_000)
    backend.narrow(volume="tenants/other", disk="2M").files.write(path="a", text="x" * 900_000)


def test_the_watch_does_not_count_a_snapshot_that_was_just_deleted(store):
    kernel = store.kernel(root=True, disk="4M")
    box = kernel.sandboxes.create(image="small", root=True).id
    write = "head -c 1500K /dev/zero >> /file"
    assert kernel.exec.run(shell=write, sandbox_id=box).outcome == OUTCOME_EXITED
    saved = kernel.sandboxes.snapshot(id=box).id
    kernel.exec.run(argv=["true"], sandbox_id=box)
    kernel.snapshots.delete(id=saved)
    for outcome in (OUTCOME_EXITED, OUTCOME_OUT_OF_DISK):
        assert kernel.exec.run(shell=f"{write}; sleep 0.2", sandbox_id=box).outcome == outcome
