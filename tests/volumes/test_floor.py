"""The home is on a small tmpfs of the test's own, whose size bounds every writer."""

import os

import pytest

import oxios
from harness import Server
from oxios.v1.exec_pb2 import OUTCOME_OUT_OF_DISK

FILLERS = {
    "blocks": "while head -c 256K /dev/zero; do sleep 0.01; done > filler",
    "inodes": "mkdir filler; for n in $(seq 999); do mkdir filler/$n-$(seq -s ' filler/'$n- 9)"
    " || break; sleep 0.01; done",
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    top = tmp_path_factory.mktemp("d").resolve()
    for name in ("home", "project"):
        (top / name).mkdir()
    script = (
        f"mount -t tmpfs -o size=64m,nr_inodes=2000 small {top} && cd {top} && mkdir project"
        ' && mkdir -m 700 home && echo \'min_disk = "1M"\' > home/resources.toml && exec "$@"'
    )
    address = f"unix:{top.parent}/{top.name}.sock"
    wrapper = ["unshare", "-Urm", "sh", "-c", script, "sh"]
    with Server(top / "home", address=address, wrapper=wrapper, own_mounts=True) as server:
        yield server


@pytest.mark.parametrize(
    ("kind", "place"),
    [("blocks", "volume"), ("inodes", "volume"), ("blocks", "folder"), ("inodes", "folder")],
)
def test_a_guest_cannot_fill_the_kernels_disk(small, kind, place):
    where = {"volume": "hog"} if place == "volume" else {"workspace": small.home.parent / "project"}
    hog, other = small.mint(**where), small.mint(volume="other")
    other.files.write(path="kept", text="precious")
    waiting = other.processes.start(argv=["cat"]).id
    result = hog.exec.run(shell=FILLERS[kind])
    assert (result.outcome, "nearly full" in result.message) == (OUTCOME_OUT_OF_DISK, True)
    disk = os.statvfs(small.seen_home)
    assert disk.f_bavail and disk.f_favail

    again = hog.exec.run(shell="echo x > more")
    assert again.exit_code and "nearly full" in again.warnings[0]
    with pytest.raises(oxios.DiskFull, match="nearly full"):
        hog.files.write(path="more", text="x")
    assert other.exec.run(argv=["cat", "kept"]).stdout == b"precious"
    assert not other.processes.read(id=waiting).HasField("result")
    assert hog.exec.run(shell="rm -r filler").exit_code == 0
    assert hog.exec.run(shell="echo x > more && rm more").exit_code == 0


def test_a_draft_that_replaces_a_file_needs_room_above_the_floor(small):
    hog = small.mint(volume="drafts")
    hog.files.write(path="a", text="x" * (26 << 20))
    with pytest.raises(oxios.DiskFull, match="nearly full"):
        hog.files.write(path="a", text="y" * (25 << 20))
    hog.files.write(path="a", text="y" * (2 << 20))
    hog.files.remove(path="a")
