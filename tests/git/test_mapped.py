"""Writes through a mapping that move none of a file's times."""

import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

import oxios
from harness import Server, python
from oxios_sandbox.git.baseline import file_at
from repos import guest, running, sh, shell, works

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

    def plant(name):
        with suppress(oxios.PermissionDenied):
            handle.files.write(path=f"other/h/{name}", text="x")
        return running(handle, shell(f"echo x > other/h/{name}.sh; true"))

    with ExitStack() as second, running(handle, TAKE_OUT):
        second.enter_context(plant("meanwhile"))
    with plant("afterwards"):
        planted = sorted(path.stem for path in (proj / "other/h").iterdir())
    assert planted == ([] if guarded else ["afterwards"] * 2 + ["meanwhile"] * 2)


def test_a_hook_stays_protected_outside_the_folders_of_the_guest_that_has_its_setting(
    kernel, workspace
):
    sh(workspace, "new .; new other; mkdir h; git -C other config core.hooksPath ../h")
    with running(kernel.narrow(write=[workspace / "other"]), TAKE_OUT):
        assert guest(kernel, "touch h/pre-commit").exit_code == 1
    sh(workspace, "git -C other config core.hooksPath elsewhere")
    works(kernel, "touch h/pre-commit")


@pytest.mark.parametrize("guarded", [True, False])
@pytest.mark.parametrize("place", ["/dev/shm"])
def test_one_command_cannot_hide_what_another_planted_until_that_is_checked(mint, top, guarded):
    sh(proj := top / "proj", "new .; new other; echo '#ooksPath = h' >> other/.git/config")
    handle = mint(workspace=proj, unmask=() if guarded else [".git/config", ".git/hooks"])
    with ExitStack() as second, running(handle, shell("sed -i s/#ooks/hooks/ other/.git/config")):
        second.enter_context(running(handle, TAKE_OUT))
    assert sh(proj, "git -C other config core.hooksPath", check=False) == ("" if guarded else "h\n")


@pytest.mark.parametrize("place", ["/dev/shm"])
def test_your_own_setting_stays_if_no_command_was_running_there(mint, top):
    sh(proj := top / "proj", "new .; new other; mkdir server")
    handle = mint(workspace=proj)
    with ExitStack() as server:
        with running(handle):
            server.enter_context(running(handle.narrow(write=[proj / "server"])))
        sh(proj, "git -C other config core.pager mine")
        with running(handle):
            works(handle, "true")
    assert sh(proj, "git -C other config core.pager") == "mine\n"


@pytest.mark.parametrize("place", ["/dev/shm"])
def test_a_warning_is_not_repeated_by_later_commands(mint, top):
    sh(proj := top / "proj", "new .; new other")
    with running(handle := mint(workspace=proj)):
        assert guest(handle, "git -C other remote add up https://example.test/a").warnings
        assert not guest(handle, "true").warnings


@pytest.mark.parametrize("place", ["/dev/shm"])
def test_holes_are_not_read_to_see_whether_a_file_has_changed(top):
    sh(top, "truncate -s 2M holes; head -c 2M /dev/zero > solid")
    time.sleep(0.05)
    same = [file_at(f"{top}/{name}") == file_at(f"{top}/{name}") for name in ("holes", "solid")]
    assert same == [False, True]
