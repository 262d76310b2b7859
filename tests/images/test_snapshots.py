"""Snapshots: what they hold, whose they are, and when they go."""

import os
import signal

import pytest

import oxios
from harness import PYTHON, Server, eventually
from oxios_sandbox import ids
from oxios_server.app import Kernel
from oxios_server.cli.grants import first_link
from oxios_server.core.home import Home
from oxios_server.domains.images import limits


def shell(kernel, box, line):
    result = kernel.exec.run(shell=line, sandbox_id=box)
    assert result.exit_code == 0, result.stderr
    return result.stdout.decode()


def taken(kernel, line="echo 1 >/tmp/file", private=False, **start):
    box = kernel.sandboxes.create(**start).id
    shell(kernel, box, line)
    saved = kernel.sandboxes.snapshot(id=box, private=private).id
    kernel.sandboxes.close(id=box)
    return saved


def forked(kernel, snapshot, line="cat /tmp/file", **start):
    box = kernel.sandboxes.create(snapshot=snapshot, **start).id
    try:
        return shell(kernel, box, line)
    finally:
        kernel.sandboxes.close(id=box)


def test_a_fork_has_the_files_as_they_were(store):
    kernel = store.kernel(root=True)
    owner = "1000:1000" if ids.id_range() else "0:0"
    first = taken(
        kernel,
        "mkdir -p /opt/old /opt/shut; echo 1 >/opt/old/a; echo 2 >/opt/a; ln /opt/a /opt/b;"
        f" chown {owner} /opt/a; chmod 640 /opt/a; touch -d @1234 /opt/a /opt/shut/x;"
        " chmod 0 /opt/shut; truncate -s 1G /opt/holes; echo end >>/opt/holes; ln -s a /opt/link;"
        " mkfifo /opt/pipe; rm /etc/os-release; touch /tmp/gone /tmp/kept; echo 3 >~/note",
        image="small",
        root=True,
    )
    changes = "rm -r /opt/old /tmp/gone; mkdir /opt/old; touch /opt/old/b"
    second = taken(kernel, changes, snapshot=first, root=True)
    look = "cd /opt; echo old/* shut/* /etc/os* /tmp/[gk]*; cat link ~/note"
    look += "; stat -c '%u:%g %a %h %Y' b; stat -c %a shut; stat -c %F pipe; stat -c %s holes"
    same = ["2", "3", f"{owner} 640 2 1234", "0", "fifo", str((1 << 30) + 4)]
    assert forked(kernel, first, look, root=True).splitlines() == [
        "old/a shut/x /etc/os* /tmp/gone /tmp/kept",
        *same,
    ]
    assert forked(kernel, second, look, root=True).splitlines() == [
        "old/b shut/x /etc/os* /tmp/kept",
        *same,
    ]
    listed = kernel.snapshots.list(page_size=1)
    assert [(each.id, each.image) for each in listed.snapshots] == [(first, "small")]
    assert listed.snapshots[0].size_bytes < 1 << 20
    rest = kernel.snapshots.list(page_token=listed.next_page_token)
    assert ([each.id for each in rest.snapshots], rest.next_page_token) == ([second], "")


def test_a_snapshot_holds_nothing_of_the_grant_or_the_host(store, tmp_path):
    (canary := tmp_path / "canary").write_text("CANARY")
    (store.folder / "proj/file").write_text("CANARY")
    link = first_link("worker", {"workspace": store.folder / "proj", "images": ["small"]}, ())
    link.origin.home_files[".config/tool"] = "CANARY"
    kernel = store.owner.with_token(store.owner.tokens.mint(grant=link).token)
    box = kernel.sandboxes.create(image="small").id
    assert shell(kernel, box, "cat ~/.config/tool") == "CANARY"
    shell(kernel, box, f"ln -s {canary} /tmp/file; ln -s {tmp_path} /opt/folder; touch /opt/own")
    # A name that is now a folder and now a link to the host's.
    swapping = f"cd /opt; mkdir d; ln -s {tmp_path} l;"
    swapping += " while :; do mv d x; mv x d; mv l x; mv x l; done"
    kernel.processes.start(shell=swapping, sandbox_id=box)
    before = set(store.listing("layers"))
    for _ in range(3):
        kernel.sandboxes.snapshot(id=box)
    kernel.sandboxes.close(id=box)
    for layer in set(store.listing("layers")) - before:
        root = store.path / "layers" / layer / "root"
        files = [f"{top}/{name}" for top, _, names in os.walk(root) for name in names]
        assert [path for path in files if not os.path.islink(path)] == [f"{root}/opt/own"]


def test_a_guests_own_attributes_are_kept_and_those_of_overlayfs_are_not(store):
    kernel, before = store.kernel(), set(store.listing("layers"))
    marks = "('user.note', 'user.overlay.redirect', 'user.overlay.metacopy')"
    code = f"import os; os.mkdir('/tmp/d'); [os.setxattr('/tmp/d', n, b'/etc') for n in {marks}]"
    taken(kernel, f'{PYTHON} -c "{code}"')
    (layer,) = set(store.listing("layers")) - before
    kept = os.listxattr(store.path / "layers" / layer / "root/tmp/d")
    assert [name for name in kept if name.startswith("user.")] == ["user.note"]


def test_a_snapshot_is_for_its_link_those_above_and_by_id_those_below(store):
    parent = store.kernel()
    maker, sibling = parent.narrow(label="maker"), parent.narrow(label="sibling")
    child = maker.narrow(label="child")
    shared, private = taken(maker), taken(maker, private=True)

    def refusal(call, id):
        with pytest.raises(oxios.NotFound) as raised:
            call(id)
        return raised.value.message.replace(id, "ID")

    absent = refusal(lambda id: forked(maker, id), f"snapshot-{'0' * 32}")
    assert refusal(lambda id: forked(maker, id), "../images/x") == absent
    for other, id in ((sibling, shared), (store.kernel(), shared), (child, private)):
        assert refusal(lambda id, other=other: forked(other, id), id) == absent
    for other in (child, sibling):
        assert refusal(lambda id, other=other: other.snapshots.delete(id=id), shared) == absent
        assert not other.snapshots.list().snapshots
    assert forked(child, shared) == forked(maker, private) == forked(parent, private) == "1\n"
    assert [each.token_id for each in parent.snapshots.list().snapshots] == [maker.token.id] * 2
    parent.snapshots.delete(id=private)
    assert refusal(lambda id: forked(maker, id), private) == absent


def test_a_fork_needs_the_snapshots_image(store):
    kernel = store.kernel()
    saved = taken(kernel, image="small")
    with pytest.raises(oxios.PermissionDenied, match="cannot use small"):
        forked(kernel.narrow(images=["other"]), saved)
    assert forked(kernel.narrow(images=["small"]), saved) == "1\n"


def test_a_snapshot_goes_with_its_token(store):
    parent, before = store.kernel(), set(store.listing("layers"))
    kept = taken(renewed := parent.narrow(ttl=4))
    parent.tokens.renew(id=renewed.token.id, ttl_seconds=600)
    gone = [taken(parent.narrow(ttl=4)), taken(revoked := parent.narrow())]
    parent.tokens.revoke(id=revoked.token.id)
    with pytest.raises(oxios.NotFound):
        forked(parent, gone[1])
    eventually(lambda: len(set(store.listing("layers")) - before) == 1)
    assert not {f"{id}.json" for id in gone} & set(store.listing("snapshots"))
    assert forked(parent, kept) == "1\n"


def test_saving_needs_the_right_and_replaces_only_ones_own_image(store):
    parent = store.kernel(images=["small", "team/*"], allow=["images:write"])
    maker, sibling = parent.narrow(label="maker"), parent.narrow(label="sibling")
    saved, other = (taken(each, "echo 1 >/opt/a", image="small") for each in (maker, sibling))
    for kernel, id, name, cause in (
        (maker, saved, "small", "did not save it"),
        (maker, saved, "elsewhere", "cannot use elsewhere"),
        (plain := maker.narrow(allow=[]), taken(plain, image="small"), "team/a", "save an image"),
    ):
        with pytest.raises(oxios.PermissionDenied, match=cause):
            kernel.snapshots.save(id=id, name=name)
    with pytest.raises(oxios.InvalidRequest, match="had no image"):
        maker.snapshots.save(id=taken(maker), name="team/a")
    for _ in range(2):
        assert maker.snapshots.save(id=saved, name="team/a").image.layers == 2
    with pytest.raises(oxios.PermissionDenied, match="did not save it"):
        sibling.snapshots.save(id=other, name="team/a")
    parent.tokens.revoke(id=maker.token.id)
    assert sibling.exec.run(shell="cat /opt/a", image="team/a").stdout == b"1\n"
    parent.images.remove(name="team/a")

    assert other in store.server.cli("snapshot", "list").stdout
    assert store.server.cli("snapshot", "save", other, "--name", "team/b").returncode == 0
    assert store.server.cli("snapshot", "delete", other).returncode == 0
    assert [each.name for each in sibling.images.list().images] == ["small", "team/b"]


def test_snapshots_outlive_a_crash_and_no_node_deletes_what_another_uses(home, store_of, small_tar):
    with Server(home) as first:
        store = store_of(first)
        store.load(small_tar, "small")
        token = (kernel := store.kernel()).token
        lower = taken(kernel, "echo 1 >/opt/a", image="small")
        upper = taken(kernel, "echo 2 >/opt/b", snapshot=lower)
        kernel.sandboxes.create(snapshot=upper)
        first.stop(signal.SIGKILL)
    left = list(home.glob("layers/*/*"))
    assert left
    with Server(home) as one, Server(home, address=f"unix:{home}/other.sock") as two:
        eventually(lambda: not left[0].exists())
        here, there = one.owner.with_token(token), two.owner.with_token(token)
        there.snapshots.delete(id=lower)
        two.owner.images.remove(name="small")
        box = here.sandboxes.create(snapshot=upper).id
        there.snapshots.delete(id=upper)
        # It sweeps before it stops.
        two.stop()
        assert len(store.listing("layers")) == 3
        assert shell(here, box, "cat /opt/a /opt/b") == "1\n2\n"
        last = here.sandboxes.snapshot(id=box).id
        here.sandboxes.close(id=box)
        assert forked(here, last, "cat /opt/a") == "1\n"
        box = here.sandboxes.create(snapshot=last).id
        here.snapshots.delete(id=last)
        here.sandboxes.close(id=box)
        eventually(lambda: not store.listing("layers") and not list(home.glob("layers/*/*")))


def test_another_homes_snapshots_are_left_alone(store, home):
    kernel = store.kernel()
    saved = taken(kernel)
    home.mkdir()
    (home / "config.toml").write_text(
        f'version = 1\n[storage]\nroot = "{store.server.home}/storage"\n'
    )
    with Server(home) as other:
        assert not other.owner.snapshots.list().snapshots
    assert forked(kernel, saved) == "1\n"


def test_snapshots_count_against_disk(store):
    kernel = store.kernel(disk="4M")
    box = kernel.sandboxes.create().id
    shell(kernel, box, "head -c 1500K /dev/urandom >/tmp/file")
    first = kernel.sandboxes.snapshot(id=box)
    assert first.size_bytes >= 1500 << 10
    with pytest.raises(oxios.DiskFull, match="may use 4M"):
        for _ in range(2):
            kernel.sandboxes.snapshot(id=box)
    kernel.snapshots.delete(id=first.id)
    kernel.sandboxes.snapshot(id=box)


def test_the_limits_on_snapshots(home, workspace, monkeypatch):
    monkeypatch.setattr(limits, "SNAPSHOTS_ON_TOP", 2)
    monkeypatch.setattr(limits, "SNAPSHOTS_PER_LINK", 2)
    with Kernel(Home(str(home))) as own, oxios.connect(own.address, own.owner) as owner:
        kernel = owner.mint(workspace=workspace)
        top = taken(kernel, snapshot=(low := taken(kernel)))
        with pytest.raises(oxios.Conflict, match="2 snapshots already"):
            taken(kernel)
        kernel.snapshots.delete(id=low)
        with pytest.raises(oxios.Conflict, match="2 snapshots, one on another"):
            taken(kernel, snapshot=top)
        with pytest.raises(oxios.InvalidRequest, match="256 deep"):
            taken(kernel, f"mkdir -p /tmp/{'d/' * 300}")
        box = kernel.sandboxes.create().id
        with pytest.raises(oxios.InvalidRequest, match="256 characters"):
            kernel.sandboxes.snapshot(id=box, label="x" * 257)
        monkeypatch.setattr(limits, "EMBEDDED_SECONDS", 0)
        with pytest.raises(oxios.NotFound):
            forked(kernel, kernel.sandboxes.snapshot(id=box, label="x" * 256).id)
        assert forked(kernel, top) == "1\n"
