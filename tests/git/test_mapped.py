"""Writes through a mapping that move none of a file's times."""

import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

import oxios
from harness import PYTHON, Server, python
from oxios_sandbox.git.baseline import file_at
from repos import guest, sh

OVERWRITE = """
import mmap, time
with open({path!r}, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    # On a disk, only this first write does. The guard then looks while the command goes on.
    mapped[0] = mapped[0]
    time.sleep({pause})
    mapped[:] = mapped[:].replace({old!r}, {new!r}.ljust(len({old!r})))
"""
PADDING = "#" * 200
# The user's layout, the file, what the guest replaces in it, and with what.
ROWS = {
    "a nested repository's settings": (
        f"echo '{PADDING}' >> other/.git/config",
        "other/.git/config",
        PADDING,
        "[core]\nfsmonitor=touch {top}/canary",
    ),
    "a hook": (
        f"h=other/.git/hooks/post-commit; printf '#!/bin/sh\\n{PADDING}' > $h; chmod +x $h",
        "other/.git/hooks/post-commit",
        PADDING,
        "touch {top}/canary",
    ),
    "a ref": (
        "git branch b",
        ".git/refs/heads/b",
        "{commit}",
        "ref: ../../canary",
    ),
}


@pytest.fixture
def top(place):
    with tempfile.TemporaryDirectory(dir=place) as folder:
        (Path(folder) / "proj").mkdir()
        yield Path(folder)


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize(
    ("place", "row"), [*(("/dev/shm", row) for row in ROWS), ("/var/tmp", "a ref")]
)
def test_a_write_that_moves_no_time_is_found(mint, top, place, row, guarded):
    layout, path, old, new = ROWS[row]
    sh(proj := top / "proj", f"new .; new other; {layout}")
    handle = mint(workspace=proj, unmask=() if guarded else [".git/config", ".git/hooks"])
    # Until its times have settled, a file is read in any case.
    time.sleep(0.05)
    handle.exec.run(argv=["true"])
    facts = {"top": top, "commit": (proj / path).read_text().strip()}
    old, new = (text.format(**facts).encode() for text in (old, new))
    pause = 0.6 if guarded and place == "/var/tmp" else 0
    result = python(handle, OVERWRITE.format(path=path, old=old, new=new, pause=pause))
    assert (result.exit_code, bool(result.denials)) == (0, guarded)
    assert ((proj / path).exists() and new in (proj / path).read_bytes()) != guarded


def test_such_a_write_is_found_on_an_overlay_that_keeps_it_in_memory(home, proj, tmp_path):
    layout, path, old, new = ROWS["a nested repository's settings"]
    old, new = old.encode(), new.format(top=tmp_path).encode()
    sh(proj, f"new .; new other; {layout}")
    (memory := tmp_path / "memory").mkdir()
    script = (
        f"mount -t tmpfs -o size=16m memory {memory} && mkdir {memory}/upper {memory}/work && mount"
        f" -t overlay -o lowerdir={proj},upperdir={memory}/upper,workdir={memory}/work live {proj}"
        # This brings the file into the upper layer.
        f' && touch {proj}/{path} && exec "$@"'
    )
    with Server(home, wrapper=["unshare", "-Urm", "sh", "-c", script, "sh"]) as server:
        seen = Path(f"/proc/{server.process.pid}/root{proj}/{path}")
        code = OVERWRITE.format(path=path, old=old, new=new, pause=0)
        free = server.mint(
            workspace=proj, unmask=[".git/config", ".git/hooks"], record_changes=True
        )
        before = seen.stat().st_ctime_ns
        assert python(free, code).exit_code == 0 and new in seen.read_bytes()
        recorded = [each["changed"] for each in server.audit(free) if each["event"] == "changes"]
        assert (recorded, seen.stat().st_ctime_ns) == ([[f"{proj}/{path}"]], before)

        seen.write_bytes((proj / path).read_bytes())
        time.sleep(0.05)
        assert python(server.mint(workspace=proj), code).denials
        assert new not in seen.read_bytes()


TAKE_OUT = """
import mmap
with open("other/.git/config", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
    was = mapped[:]
    mapped[:] = was.replace(b"hooksPath", b"#ooksPath")
    input("out")
    mapped[:] = was
"""


@pytest.mark.parametrize(
    ("place", "guarded"), [("/dev/shm", True), ("/var/tmp", True), ("/var/tmp", False)]
)
def test_a_setting_that_is_taken_out_for_a_while_still_protects_its_hook(mint, top, guarded):
    sh(proj := top / "proj", "new .; new other; cd other; mkdir h; git config core.hooksPath h")
    handle = mint(workspace=proj, unmask=() if guarded else [".git/config", ".git/hooks"])

    def plant():
        with suppress(oxios.PermissionDenied):
            handle.files.write(path="other/h/post-commit", text="x")
        guest(handle, "echo x > other/h/pre-commit")
        return len(list((proj / "other/h").iterdir()))

    id = handle.processes.start(argv=[PYTHON, "-c", TAKE_OUT]).id
    assert handle.processes.read(id=id, wait_seconds=30).stdout == b"out"
    # Nothing is remembered of a file until its times have settled.
    time.sleep(0.05)
    meanwhile = plant()
    handle.processes.write(id=id, stdin=b"\n")
    assert handle.processes.wait(id=id).result.exit_code == 0
    assert (meanwhile, plant()) == ((0, 0) if guarded else (2, 2))


@pytest.mark.parametrize("place", ["/dev/shm"])
def test_holes_are_not_read_to_see_whether_a_file_has_changed(top):
    sh(top, "truncate -s 2M holes; head -c 2M /dev/zero > solid")
    time.sleep(0.05)
    same = [file_at(f"{top}/{name}") == file_at(f"{top}/{name}") for name in ("holes", "solid")]
    assert same == [False, True]
