"""A masked name that is a link, which a guest may have made."""

from contextlib import suppress

import pytest

import oxios
from harness import Inside
from oxios_sandbox.linked_masks import is_misleading


def shown(handle, path):
    """Whether a command, the file tools, and the file tools in a sandbox, can each read it."""
    seen, inside = [handle.exec.run(argv=["cat", str(path)]).exit_code == 0], Inside(handle)
    for files in (handle.files, inside):
        seen.append(False)
        with suppress(oxios.PermissionDenied):
            seen[-1] = bool(files.read(path=str(path)).text)
    handle.sandboxes.close(id=inside.id)
    return seen


@pytest.mark.parametrize("target", ["/usr", "/usr/bin", "/usr/bin/cat", "/usr/bin/ldd"])
def test_a_link_to_the_systems_programs_stops_nothing(mint, workspace, target):
    (workspace / "key").symlink_to(target)
    assert shown(mint(read=["/usr"], hide=["./key"]), "/usr/bin/ldd") == [True] * 3
    assert shown(mint(read=["/usr"], hide=["/usr/bin/ldd"]), "/usr/bin/ldd") == [False] * 3


@pytest.mark.parametrize("spelling", ["file", "/proc/self/root{}/file", "other/../file"])
def test_the_file_tools_show_nothing_that_a_sandbox_hides(mint, workspace, spelling):
    (workspace / "file").write_text("here")
    (workspace / "other").mkdir()
    (workspace / "key").symlink_to(spelling.format(workspace))
    assert shown(mint(hide=["./key"]), "file") == [False] * 3
    assert shown(mint(), "file") == [True] * 3


def test_hiding_a_protected_link_too_does_not_free_its_target(mint, workspace):
    (workspace / "sub").mkdir()
    (workspace / "sub/hooks").symlink_to(".")
    both = mint(hide=["./sub/hooks"], protect=["./sub/hooks"])
    assert both.exec.run(argv=["touch", "sub/new"]).exit_code == 1
    with pytest.raises(oxios.PermissionDenied, match="protected"):
        both.files.write(path="sub/new", text="x")
    assert mint(hide=["./sub/hooks"]).exec.run(argv=["touch", "sub/new"]).exit_code == 0


@pytest.mark.parametrize(
    ("target", "granted", "hidden"),
    [
        ("/usr/lib/app/prod.env", ["/usr/lib/app"], True),
        ("/usr/src/keys/prod.env", [], True),
        ("/usr/lib/libc.so", ["/usr/lib"], False),
        ("/etc", ["/"], False),
        ("/etc/app/prod.env", ["/"], True),
        ("/opt/node/bin", [], False),
    ],
)
def test_what_a_guests_link_hides(target, granted, hidden):
    assert is_misleading(["/w/.env"], target, ["/w", *granted]) != hidden
    assert not is_misleading(["/elsewhere/.env"], target, ["/w"])


def test_narrowing_uncovers_nothing_that_a_link_hid(mint, workspace, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    (key := tools / "prod.env").write_text("canary")
    (workspace / "key").symlink_to(key)
    parent = mint(read=[tools], toolchains=[tools], hide=["./key"])
    for handle in (parent, parent.narrow(write=[workspace])):
        assert shown(handle, key) == [False] * 3
    assert shown(mint(toolchains=[tools]), key) == [True, False, True]


def test_a_link_in_a_folder_that_was_given_up_stops_nothing(mint, workspace):
    (workspace / "sub").mkdir()
    (workspace / "key").symlink_to("/usr/bin")
    child = mint(hide=["./key"]).narrow(write=[workspace / "sub"])
    assert child.exec.run(argv=["true"]).exit_code == 0


@pytest.mark.parametrize("target", ["/workspace/file", "../workspace/file"])
def test_a_link_in_a_volume_masks_its_target_however_it_is_spelled(server, target):
    free = server.mint(volume="linked")
    free.exec.run(shell=f"echo canary > file; ln -sf {target} key")
    careful = free.narrow(protect=["./key"])
    assert careful.exec.run(argv=["touch", "file"]).exit_code == 1
    with pytest.raises(oxios.PermissionDenied, match="protected"):
        careful.files.write(path="file", text="x")
    assert shown(free.narrow(hide=["./key"]), "file") == [False] * 3
    assert shown(free, "file") == [True] * 3


@pytest.mark.parametrize("step", ["folder", "file", "missing"])
def test_a_link_does_not_tell_what_is_outside_the_grant(mint, workspace, tmp_path, step):
    (tmp_path / "folder").mkdir()
    for file in (tmp_path / "file", workspace / "file"):
        file.write_text("here")
    (workspace / "key").symlink_to(
        f"{tmp_path}/{step}{'/..' * len(tmp_path.parts)}{workspace}/file"
    )
    assert shown(mint(hide=["./key"]), "file") == [False] * 3
