"""What a native guest can reach of the host's files."""

import os
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import oxios
import oxios_server
from harness import python
from oxios_sandbox.errors import SandboxError
from oxios_sandbox.paths import Files
from oxios_sandbox.spec import View

pytestmark = pytest.mark.usefixtures("either_way")


@pytest.fixture
def canary(tmp_path):
    (folder := tmp_path / "proj-old").mkdir()
    (folder / "canary").write_text("canary")
    return folder / "canary"


def test_a_file_outside_the_grant_cannot_be_read_or_written(kernel, mint, workspace, canary):
    (workspace / "link").symlink_to(canary)
    spellings = [canary, "../proj-old/canary", "link", f"/proc/self/root{canary}"]
    for path in [*spellings, f"/proc/1/root{canary}", f"/oxios/host{canary}"]:
        result = kernel.exec.run(shell=f"cat {path} || echo changed > {path}")
        assert (result.stdout, result.exit_code, canary.read_text()) == (b"", 1, "canary")
    granted = mint(write=[canary.parent])
    for path in spellings:
        assert granted.exec.run(shell=f"cat {path} && touch {path}").stdout == b"canary"


def test_reading_gives_no_way_to_change(kernel, workspace):
    for action in ("echo x > f", "rm f", "mv f g", "chmod 0 f", "touch f", "mkdir d", "ln f h"):
        (workspace / "f").write_text("kept")
        before = (workspace / "f").stat()
        assert kernel.narrow(read=["."]).exec.run(shell=action).exit_code != 0
        assert (workspace / "f").stat() == before
        assert kernel.exec.run(shell=action).exit_code == 0
        (workspace / "f").unlink(missing_ok=True)


def test_nested_and_single_file_grants_give_exactly_what_they_name(kernel, workspace):
    for path in ("src/a", "out/b", "c", "d"):
        (workspace / path).parent.mkdir(exist_ok=True)
        (workspace / path).write_text(path)
    probe = "for f in src/a out/b c d; do for m in r w; do test -$m $f && printf $m; done"
    probe += "; printf ,; done"
    assert (
        kernel.narrow(read=["."], write=["out", "c"]).exec.run(shell=probe).stdout == b"r,rw,rw,r,"
    )
    assert kernel.narrow(read=["src", "c"]).exec.run(shell=probe).stdout == b"r,,r,,"


def test_narrowing_to_a_planted_link_gains_nothing(kernel, workspace, canary):
    kernel.exec.run(shell=f"ln -s {canary.parent} planted; mkdir real; echo fine > real/canary")
    with pytest.raises(oxios.InvalidRequest, match="symbolic link"):
        kernel.narrow(read=["planted"]).exec.run(argv=["cat", "planted/canary"])
    assert kernel.narrow(read=["real"]).exec.run(argv=["cat", "real/canary"]).stdout == b"fine\n"


def test_a_granted_folder_swapped_for_a_link_is_refused(kernel, workspace, canary):
    assert kernel.exec.run(argv=["true"]).exit_code == 0
    workspace.rmdir()
    workspace.symlink_to(canary.parent)
    with pytest.raises(oxios.InvalidRequest, match="symbolic link"):
        kernel.exec.run(argv=["cat", "canary"])


def test_minting_does_not_follow_a_link_out_of_the_workspace(mint, workspace, canary):
    (workspace / "docs").symlink_to(canary.parent)
    with pytest.raises(oxios.InvalidRequest, match="link inside"):
        mint(read=["docs"])
    assert mint(read=[canary.parent]).exec.run(argv=["cat", "docs/canary"]).stdout == b"canary"


def test_minting_does_not_follow_a_link_that_widens_inside_the_workspace(mint, workspace):
    (workspace / "work").mkdir()
    (workspace / "work/out").symlink_to("..")
    with pytest.raises(oxios.InvalidRequest, match="link inside"):
        mint("readonly", write=["work/out"])
    assert mint("readonly", write=["work"]).exec.run(argv=["touch", "work/f"]).exit_code == 0


def test_a_granted_path_that_does_not_exist_is_named(kernel, mint):
    with pytest.raises(oxios.NotFound, match="proj/missing"):
        mint(read=["missing"])
    with pytest.raises(oxios.NotFound, match="proj/missing"):
        kernel.narrow(read=["missing"]).exec.run(argv=["true"])


def test_a_workspace_reached_through_a_link_has_both_spellings(mint, workspace, tmp_path):
    (alias := tmp_path / "alias").symlink_to(workspace)
    (workspace / "src").mkdir()
    (workspace / "src/f").write_text("x")
    handle = mint(workspace=alias).narrow(read=[alias / "src"])
    assert (
        handle.exec.run(argv=["cat", alias / "src/f", workspace / "src/f", "src/f"]).stdout
        == b"xxx"
    )


def test_only_chosen_files_of_etc_are_there(kernel, mint):
    assert (
        kernel.exec.run(shell="cat /etc/shadow || cat /etc/hostname || cat /etc/fstab").exit_code
        == 1
    )
    assert (
        kernel.exec.run(argv=["cat", "/etc/os-release"]).stdout
        == Path("/etc/os-release").read_bytes()
    )
    assert mint(read=["/etc"]).exec.run(argv=["ls", "/etc/shadow"]).exit_code == 0


def test_the_kernels_home_is_hidden_even_from_a_grant_of_everything(server, mint, canary):
    handle = mint("readonly", read=["/"])
    result = handle.exec.run(
        argv=["cat", server.home / "keys.json", server.home / "owner.token", canary]
    )
    assert result.stdout == b"canary"
    assert handle.exec.run(argv=["sh", "-c", "touch $TMPDIR/x"]).exit_code == 0
    moved = mint(write=[server.home.parent]).exec.run(argv=["mv", server.home, f"{server.home}-x"])
    assert b"busy" in moved.stderr


def test_the_kernels_code_and_policy_file_are_never_writable(mint, workspace):
    code = Path(oxios_server.__file__)
    (policy := workspace / "policy.toml").write_text('extends = "worker"')
    handle = mint(policy, write=[code.parent.parent])
    # Asks the mount, and writes nothing.
    probe = "import os, sys; print(*(os.access(p, os.W_OK) for p in sys.argv[1:]))"
    result = handle.exec.run(argv=["python3", "-c", probe, code, policy, workspace])
    assert result.stdout == b"False False True\n"


def test_an_ungranted_unix_socket_accepts_nothing(kernel, mint, home):
    home.mkdir()
    abstract = f"\0oxios-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX) as named, socket.socket(socket.AF_UNIX) as nameless:
        for listener, address in ((named, f"{home}/s"), (nameless, abstract)):
            listener.bind(address)
            listener.listen()
            listener.setblocking(False)
            code = f"import socket; socket.socket(socket.AF_UNIX).connect({address!r})"
            assert python(kernel, code).exit_code == 1
            with pytest.raises(BlockingIOError):
                listener.accept()
        assert (
            python(mint(write=[home]), code.replace(repr(abstract), f"'{home}/s'")).exit_code == 0
        )
        named.accept()[0].close()


@pytest.fixture(scope="module")
def maze(tmp_path_factory):
    top = tmp_path_factory.mktemp("maze")
    for folder, text in (
        ("proj", "inside"),
        ("proj/d", "inside"),
        ("proj-old", "canary"),
        (".", "canary"),
    ):
        (top / folder).mkdir(exist_ok=True)
        (top / folder / "f").write_text(text)
    links = {
        "up": "..",
        "out": top / "proj-old",
        "in": "d",
        "loop": "loop",
        "root": "/",
        "d/back": "../..",
    }
    for name, target in links.items():
        (top / "proj" / name).symlink_to(target)
    return top


PARTS = ["..", ".", "", "d", "up", "out", "in", "loop", "root", "back", "proj", "proj-old", "{top}"]


@given(st.lists(st.sampled_from(PARTS) | st.text(max_size=3), max_size=6))
def test_no_path_string_leaves_its_grant(maze, parts):
    files = Files(View(workspace=f"{maze}/proj", read=(f"{maze}/proj",)))
    path = "/".join([*parts, "f"]).replace("{top}", str(maze))
    try:
        with files.open(path) as file:
            assert file.read() == b"inside"
    except SandboxError:
        # Refused, so it must not be a plain way to a granted file.
        assert not set(parts) <= {"."}
