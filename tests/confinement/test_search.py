"""A watched tree is searched from an index, which must always agree with a walk."""

import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import eventually
from oxios_policies.patterns import Pattern
from oxios_sandbox import notifications, search
from oxios_sandbox.paths import Files
from oxios_sandbox.spec import View
from oxios_sandbox.staging import foreign

FUSE = 0x65735546


def grow(top):
    for number in range(12):
        (top / f"d{number}/inner").mkdir(parents=True)
    return top


def indexed(top, glob="*.pem"):
    """A search whose index is filled."""
    find = search.Search(Pattern(str(top), ("**", glob), False, ("spared/",)))
    find(str(top)), find(str(top))
    return lambda: [os.path.relpath(path, top) for path in find(str(top))]


def walked(top, suffix):
    paths = (path.relative_to(top) for path in top.rglob(f"*{suffix}"))
    reached = (
        p for p in paths if not any(n == "spared" or n.endswith(suffix) for n in p.parts[:-1])
    )
    return sorted(map(str, reached))


@pytest.fixture
def top(tmp_path):
    yield grow(tmp_path.resolve() / "above/top")
    search.Search.indexes._kept.clear()


@pytest.fixture
def listed(monkeypatch):
    paths, real = [], search._list
    monkeypatch.setattr(search, "_list", lambda *facts: paths.append(facts[1]) or real(*facts))
    return paths


def test_only_the_folders_that_changed_are_listed_again(top, listed):
    find = indexed(top)
    listed.clear()
    assert (find(), listed) == ([], [])
    (top / "d3/inner/new.pem").touch()
    assert (find(), listed) == (["d3/inner/new.pem"], [f"{top}/d3/inner"])


@pytest.mark.parametrize("seed", range(2))
def test_the_index_agrees_with_a_walk_whatever_is_done(top, seed):
    chance, outside = random.Random(seed), grow(top.parent / "outside")
    searches = {suffix: indexed(top, f"*{suffix}") for suffix in (".pem", ".key")}
    for _ in range(100):
        folders = [Path(folder) for tree in (top, outside) for folder, _, _ in os.walk(tree)]
        old = chance.choice([folder for folder in folders if folder not in (top, outside)])
        new = chance.choice(folders) / chance.choice(["a", "inner", "spared", "x.pem", "y.key"])
        steps = [
            *[(os.makedirs, new / "a/inner"), (Path.touch, new), (os.rename, old, new)] * 3,
            *[(os.unlink, new), (shutil.rmtree, old), (os.symlink, old, new)],
        ]
        act, *paths = chance.choice(steps)
        with suppress(OSError):
            act(*paths)
        # The two share their watches, and ask at different times.
        for suffix, find in searches.items():
            if chance.random() < 0.3:
                assert find() == walked(top, suffix)


def test_a_folder_that_is_replaced_while_it_is_held_open_is_noticed(top):
    find, held = indexed(top), os.open(top / "d0/inner", os.O_RDONLY)
    (top.parent / "other").mkdir()
    (top.parent / "other/key.pem").touch()
    (top.parent / "other").rename(top / "d0/inner")
    assert find() == ["d0/inner/key.pem"]
    os.close(held)


def test_a_tree_that_is_replaced_from_above_is_noticed(top):
    find = indexed(top)
    top.parent.rename(top.parent.with_name("away"))
    (grow(top) / "d0/key.pem").touch()
    assert find() == ["d0/key.pem"]


def test_a_folder_that_is_swapped_during_a_search_and_swapped_back_hides_nothing(top, monkeypatch):
    find, decoy, real = indexed(top), top.parent / "decoy", search.opened

    def swap():
        for old, new in ((top / "d0", top / "t"), (decoy, top / "d0"), (top / "t", decoy)):
            old.rename(new)

    def opened(path, flags):
        if path.endswith("d0/inner/deep"):
            monkeypatch.undo()
            swap()
        return real(path, flags)

    for folder in (top / "d0", decoy):
        (folder / "inner/deep").mkdir(parents=True)
    (top / "d0/inner/deep/key.pem").touch()
    monkeypatch.setattr(search, "opened", opened)
    assert find() == []
    swap()
    assert find() == ["d0/inner/deep/key.pem"]


def test_events_that_keep_coming_are_left_for_the_next_look(tmp_path, monkeypatch):
    watched, read, storms = notifications.Notifications(), os.read, iter(range(3))
    for name in ("early", "late"):
        (tmp_path / name).mkdir()
        watched.watch(str(tmp_path / name))

    def storm(name, number):
        for each in range(400):
            (tmp_path / name / f"{number}-{each:0200}").touch()

    def read_in_a_storm(*arguments):
        events = read(*arguments)
        storm("late", next(storms))
        return events

    storm("early", 0)
    monkeypatch.setattr(notifications, "os", SimpleNamespace(read=read_in_a_storm))
    assert watched.changed() == {str(tmp_path / "early")}
    assert watched.changed() == {str(tmp_path / "late")}


def test_a_file_is_found_after_the_queue_has_overflowed(top):
    room = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if room > 100_000:
        pytest.skip("this host's queue takes too long to fill")
    find = indexed(top)
    for _ in range(room // 2 + 1):
        os.utime(f"{top}/d0/inner")
    (top / "d1/key.pem").touch()
    assert find() == ["d1/key.pem"]


@pytest.mark.parametrize("cause", ["no instance", "few watches", "FUSE"])
def test_what_cannot_be_watched_is_walked(top, monkeypatch, listed, cause):
    if cause == "no instance":
        monkeypatch.setattr(notifications.FOR_GUARDS, "instances", 0)
    elif cause == "FUSE":
        monkeypatch.setattr(notifications, "file_system", lambda path: FUSE)
    else:
        room = int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
        used = sum(len(each._paths) for each in notifications.FOR_GUARDS.users)
        monkeypatch.setattr(notifications.FOR_GUARDS, "share_of_watches", (used + 5) / room)
    find = indexed(top)
    listed.clear()
    assert find() == [] and listed
    for folder in top.glob("*/inner"):
        (folder / "key.pem").touch()
    assert len(find()) == 12


def test_a_tree_keeps_its_watches_once_the_share_is_used_up(top, monkeypatch, listed):
    find = indexed(top)
    (top / "new").mkdir()
    for each in notifications.FOR_GUARDS.users:
        monkeypatch.setattr(each, "_room", 0)
    assert find() == []
    listed.clear()
    (top / "new/key.pem").touch()
    assert (find(), listed) == (["new/key.pem"], [f"{top}/new"])


def test_dry_runs_take_no_index_and_no_watch_from_the_patterns(top, listed):
    def watches():
        return sum(len(each._paths) for each in notifications.FOR_GUARDS.users)

    find = indexed(top)
    before = watches()
    for folder in [str(grow(top.parent / f"other{number}")) for number in range(17)]:
        for _ in range(2):
            foreign.find(Files(View(write=(folder,))), [folder], lambda: False)
    listed.clear()
    assert (find(), listed) == ([], []) and watches() <= before
    # The control: they did get their own.
    assert len(foreign._Foreign.indexes._allowance.users) == 8


MOUNTING = """
import pathlib, subprocess, sys
from confinement.test_search import indexed
find = indexed(top := pathlib.Path(sys.argv[1]))
for line in ("mount --bind ../other d0", "mount --bind d1 d2", "touch d1/inner/b.pem", "umount d0"):
    subprocess.run(line.split(), cwd=top, check=True)
    print(*find())
"""


def test_a_new_mount_is_searched_and_so_is_each_place_of_a_folder(top):
    (top.parent / "other").mkdir()
    (top.parent / "other/a.pem").touch()
    line = ["unshare", "-Urm", sys.executable, "-c", MOUNTING, top]
    printed = subprocess.check_output(line, cwd=Path(__file__).parents[1], text=True)
    both = "d1/inner/b.pem d2/inner/b.pem"
    assert printed.splitlines() == ["d0/a.pem", "d0/a.pem", f"d0/a.pem {both}", both]


def test_a_file_that_appears_in_a_watched_tree_is_hidden_from_the_next_command(mint, workspace):
    grow(workspace)
    plain, profile = mint(), mint("coding-agent")
    narrowed = profile.narrow(hide=["*.example"])
    box = profile.sandboxes.create().id

    def shown(handle, **where):
        return sorted(handle.exec.run(shell="grep -rh canary .", **where).stdout.split())

    for handle in (profile, narrowed) * 2:
        assert shown(handle) == []
    (workspace / "new/er").mkdir(parents=True)
    (workspace / "d1/inner/.env.example").write_text("canary0\n")
    for name in ("d1/inner/.env.local", "new/er/id_rsa"):
        (workspace / name).write_text("canary1\n")
    assert shown(profile) == shown(profile, sandbox_id=box) == [b"canary0"]
    assert shown(narrowed) == []
    assert shown(plain) == [b"canary0", b"canary1", b"canary1"]


def test_a_watched_folder_that_is_closed_slips_no_file_past_its_mask(mint, workspace):
    (grow(workspace) / "d0/inner/key.pem").write_text("canary")
    handle = mint(hide=["*.pem"])
    for line in ("true", "true", "chmod 0 d0/inner"):
        assert handle.exec.run(shell=line).exit_code == 0
    assert handle.exec.run(shell="chmod 755 d0/inner; cat d0/inner/key.pem").stdout == b""
    (workspace / "d0/inner").chmod(0o755)
    assert handle.exec.run(shell="ls d0/inner").stdout == b"key.pem\n"


def test_a_file_that_appears_in_a_read_only_folder_is_hidden_from_a_running_command(
    mint, workspace, tmp_path
):
    reference = grow(tmp_path.resolve() / "reference")
    line = f"""
        echo own >own.pem; cd {reference}
        until test -e new/ready && ! grep -qs canary new/key.pem; do sleep 0.05; done
        cat new/* {workspace}/own.pem
    """
    handle = mint(read=[reference], hide=["*.pem"])
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(handle.exec.run, shell=line, timeout_seconds=20)
        eventually((workspace / "own.pem").exists)
        (reference / "new").mkdir()
        (reference / "new/key.pem").write_text("canary\n")
        (reference / "new/ready").write_text("fine\n")
    # The guest keeps the use of the file that it made.
    assert running.result().stdout == b"fine\nown\n"
