"""What a layer unpacks to, and what is refused."""

import bz2
import gzip
import lzma
import os
import stat
import subprocess
import sys
import tarfile

import pytest

import oxios
from oxios_server.domains.images import limits
from oxios_server.domains.images.helper import unpack
from roots import entry, tar_of


def hard(name, target):
    return entry(name, kind=tarfile.LNKTYPE, link=target)


def shell(store, line, image="it"):
    result = store.kernel().exec.run(shell=line, image=image, root=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout.decode()


@pytest.fixture
def unpacked(tmp_path):
    """Runs the helper's function with no confinement behind it. Returns the topmost layer."""

    def run(*layers, **request):
        lower = []
        for data in layers:
            (folder := tmp_path / f"layer-{len(os.listdir(tmp_path))}").mkdir()
            (blob := folder / "blob").write_bytes(data)
            asked = {
                "blob": blob,
                "folder": str(folder),
                "lower": lower,
                "diff_id": "",
                "min_disk": 0,
            }
            asked |= {"ranged": False, "bytes": limits.BYTES, "entries": limits.ENTRIES}
            unpack.unpack(asked | request, None)
            lower = [f"{folder}/root", *lower]
        return folder / "root"

    return run


def test_a_guest_sees_layers_as_docker_would_show_them(store, small_tar):
    first = tar_of(
        *(
            entry(f"opt/{name}", b"old\n")
            for name in ("gone", "kept", "a/x", "b/x", "b/c/x", "d/x")
        ),
        entry("opt/private/", mode=0o710),
        entry("opt/abs", link="/opt/a"),
        entry("opt/was-link", link="a"),
        entry("opt/was-file", b"old\n"),
        entry("opt/device", b"old\n"),
    )
    second = tar_of(
        entry("opt/.wh.gone"),
        entry("opt/.wh.never-there"),
        entry("opt/b/c/y"),
        entry("opt/b/.wh..wh..opq"),
        entry("opt/b/.wh.x"),
        entry("opt/.wh.d"),
        entry("opt/d/y"),
        entry("opt/private/new"),
        entry("opt/abs/y"),
        entry("opt/was-link/"),
        entry("opt/was-file/"),
        entry("opt/device", kind=tarfile.CHRTYPE, devmajor=1, devminor=3),
        entry("/bin/hello", b"#!/bin/sh\necho hello\n", mode=0o755),
        hard("opt/same", "opt/kept"),
    )
    store.load(store.layout(small_tar.read_bytes(), first, second, Env=["PATH=/bin", "A=b=c"]))
    seen = shell(
        store,
        "cd /opt; echo *; echo */* b/c/*; stat -c %a private; readlink /bin; hello; cat same;"
        " stat -c %h kept; echo $A",
    )
    assert seen.splitlines() == [
        "a abs b d kept private same was-file was-link",
        "a/x a/y abs/x abs/y b/c d/y private/new b/c/y",
        *("710", "usr/bin", "hello", "old", "2", "b=c"),
    ]


def test_a_layer_can_hide_all_that_is_beneath_its_root(store, small_tar):
    old = tar_of(entry("old"), entry("etc/old"))
    with tarfile.open(small_tar) as tar:
        entries = [(each, tar.extractfile(each).read() if each.isreg() else b"") for each in tar]
    store.load(store.layout(old, tar_of(*entries, entry(".wh..wh..opq"))))
    assert shell(store, "echo /o[l]d /etc/o[l]d") == "/o[l]d /etc/o[l]d\n"
    store.load(store.layout(old, tar_of(*entries)))
    assert shell(store, "echo /o[l]d /etc/o[l]d") == "/old /etc/old\n"


def test_no_link_leads_a_layer_out_of_its_folder(unpacked, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (canary := outside / "canary").write_text("canary")
    before = canary.stat()
    links = tar_of(
        entry("abs", link=str(outside)),
        entry("up", link="../" * 20 + str(outside)),
        entry("file", link=str(canary)),
        entry("other", link=str(canary)),
    )
    through = [entry("abs/new", b"1"), entry("up/canary", b"2"), entry("file", b"3", mode=0o777)]
    through += [entry("abs/.wh.canary"), hard("twin", "other"), entry(f"{outside}/direct")]
    top = unpacked(links, tar_of(*through))

    assert sorted(os.listdir(f"{top}{outside}")) == ["canary", "direct", "new"]
    assert (top / "file").read_text() == "3"
    assert (top / "twin").is_symlink()
    assert (os.listdir(outside), canary.stat()) == (["canary"], before)
    for target in (str(canary), "abs/canary"):
        with pytest.raises(oxios.InvalidRequest, match="leads to no file"):
            unpacked(links, tar_of(hard("stolen", target)))


def test_a_layer_gets_no_set_id_file_device_or_attribute(unpacked):
    marks = {f"SCHILY.xattr.{name}": "y" for name in ("user.overlay.opaque", "trusted.x", "user.x")}
    top = unpacked(
        tar_of(
            entry("su", mode=0o6755),
            entry("shared/", mode=0o3775, pax_headers=marks),
            entry("disk", kind=tarfile.BLKTYPE, devmajor=8),
            entry("pipe", kind=tarfile.FIFOTYPE),
            entry("late", pax_headers={"mtime": "nan"}),
        )
    )
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in top.iterdir()}
    assert modes == {"su": 0o755, "shared": 0o3775, "late": 0o644}
    assert not [name for name in os.listxattr(top / "shared") if not name.startswith("security.")]


@pytest.mark.parametrize("kind", ["gnu", "pax"])
def test_a_sparse_file_keeps_its_holes_and_counts_at_its_full_size(unpacked, tmp_path, kind):
    def packed(size):
        with open(tmp_path / "sparse", "wb") as file:
            file.seek(size)
            file.write(b"end")
        return subprocess.check_output(["tar", "-cSH", kind, "-C", tmp_path, "sparse"])

    made = unpacked(packed(8 << 20)) / "sparse"
    assert made.read_bytes() == bytes(8 << 20) + b"end"
    assert made.stat().st_blocks * 512 < 1 << 20
    with pytest.raises(oxios.InvalidRequest, match="compression bomb"):
        unpacked(packed(1 << 30))


def claiming(size):
    return entry("big", size=size)[0].tobuf() + bytes(1024)


GOOD = tar_of(entry("a", b"a" * 2000), entry("b"))
REFUSED = {
    "dots": (tar_of(entry("a/../../x")), r"has \.\."),
    "dots in a hard link": (tar_of(hard("a", "../x")), r"has \.\."),
    "a NUL": (tar_of(entry("x", pax_headers={"path": "a\0b"})), "NUL"),
    "whiteout of nothing": (tar_of(entry("a/.wh.")), "names no file"),
    "whiteout of itself": (tar_of(entry("a/.wh..")), "names no file"),
    "whiteout of its parent": (tar_of(entry("a/.wh...")), "names no file"),
    "through a whiteout": (tar_of(entry(".wh.a/b")), "through a whiteout"),
    "through a file": (tar_of(entry("a"), entry("a/b")), "not lead to a folder"),
    "a loop": (tar_of(entry("a", link="a"), entry("a/b")), "not lead to a folder"),
    "a root that is a link": (tar_of(entry(".", link="/")), "root is not a folder"),
    "a hard link to a folder": (tar_of(entry("a/"), hard("b", "a")), "leads to no file"),
    "a hard link over its target": (tar_of(entry("a/b"), hard("a", "a/b")), "leads to no file"),
    "a long name": (tar_of(entry("x" * 256)), "over 255 bytes"),
    "a long path": (tar_of(entry(("x" * 200 + "/") * 11)), "over 2048 bytes"),
    "a deep path": (tar_of(entry("x/" * 257)), "256 deep"),
    "deep by links": (tar_of(entry("a", link="x/" * 300), entry("a/b")), "256 deep"),
    "a long target": (tar_of(entry("a", link="x" * 4096)), "no valid target"),
    "a huge header": (tar_of(entry("a", pax_headers={"x": "y" * 70_000})), "header is over 64K"),
    "an unknown kind": (tar_of(entry("a", kind=b"M")), "unknown kind"),
    "a bomb": (gzip.compress(claiming(1 << 30)), "compression bomb"),
    "too large": (claiming(1 << 40), "more than 64G"),
    "cut short": (GOOD[:1024], "cut short"),
    "cut short, compressed": (gzip.compress(GOOD)[:-12], "cut short"),
    "a damaged header": (GOOD[:2560] + b"x" + GOOD[2561:], "header is damaged"),
    "no tar": (b"text" * 200, "not a valid tar"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_hostile_layer_is_refused_with_the_cause(unpacked, case):
    data, cause = REFUSED[case]
    with pytest.raises(oxios.InvalidRequest, match=cause):
        unpacked(data)


def test_the_limits_on_entries_and_bytes_count_all_that_is_made(unpacked):
    assert unpacked(GOOD, entries=2, bytes=len(GOOD)).exists()
    with pytest.raises(oxios.InvalidRequest, match="entries"):
        unpacked(tar_of(entry("a/b/c")), entries=2)
    with pytest.raises(oxios.InvalidRequest, match="unpacks to more"):
        unpacked(gzip.compress(GOOD + bytes(1 << 20)), bytes=len(GOOD))


def zstd(data):
    module = "compression" if sys.version_info >= (3, 14) else "backports"
    return __import__(module, fromlist=["zstd"]).zstd.compress(data)


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress, bz2.compress, zstd])
def test_every_compression_is_read(unpacked, compress):
    halves = compress(GOOD[:700]) + compress(GOOD[700:])
    assert (unpacked(halves) / "a").read_bytes() == b"a" * 2000
