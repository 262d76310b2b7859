"""Nodes that share a storage root share volumes, images and snapshots."""

import pytest

import oxios
from harness import eventually


def test_a_tenant_has_one_volume_and_one_limit_on_every_node(pair):
    backend = pair.a.mint(volume="nodes")
    here = backend.narrow(volume="nodes/acme", disk="2M")
    there = pair.b.owner.with_token(here.token)
    assert here.exec.run(shell="head -c 1500K /dev/zero > first").exit_code == 0
    assert [entry.name for entry in there.files.ls().entries] == ["first"]
    with pytest.raises(oxios.DiskFull):
        there.files.write(path="second", text="x" * (1 << 20))
    here.files.remove(path="first")
    there.files.write(path="second", text="x" * (1 << 20))
    box = there.sandboxes.create().id
    backend.volumes.delete(name="nodes/acme")
    eventually(lambda: box not in [each.id for each in there.sandboxes.list().sandboxes])
    assert not there.files.ls().entries


def test_a_snapshot_is_forked_on_another_node_and_outlasts_its_first_expiry(pair, both, small_tar):
    list(pair.a.owner.images.load(source=str(small_tar), name="nodes"))
    parent, _ = both(images=["nodes"], root=True)
    # The first on a node starts a launcher, which must not use up the short life.
    parent.sandboxes.close(id=parent.sandboxes.create(image="nodes", root=True).id)
    here = parent.narrow(ttl=6)
    box = here.sandboxes.create(image="nodes", root=True).id
    here.files.write(path="/state", text="prepared", sandbox_id=box)
    saved = here.sandboxes.snapshot(id=box).id
    there = pair.b.owner.with_token(parent.renew(here, ttl="10m").token)

    def expired():
        try:
            return not here.tokens.inspect()
        except oxios.TokenExpired:
            return True

    eventually(expired)
    fork = there.narrow()
    box = fork.sandboxes.create(snapshot=saved).id
    assert fork.exec.run(argv=["cat", "/state"], sandbox_id=box).stdout == b"prepared"
    parent.tokens.revoke(id=here.token.id)
    assert not pair.b.owner.with_token(parent.token).sandboxes.list().sandboxes
    assert not parent.snapshots.list().snapshots
