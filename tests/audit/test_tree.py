"""A tree's looks add up to what is there, and say where they could not see."""

import os
import random
import shutil
from contextlib import suppress

from oxios_sandbox.changes import scan, tree
from oxios_sandbox.changes.tree import Tree


def flat(changes):
    return {at + name: did for at, names in changes.actions.items() for name, did in names.items()}


def test_a_watched_tree_finds_what_a_whole_listing_does(proj, monkeypatch):
    monkeypatch.setattr(tree, "_WORTH_WATCHING", 0)
    (proj / "file").touch()
    watched, listed, chance = Tree(str(proj)), Tree(str(proj)), random.Random(1)
    watched.may_watch = True
    steps = [
        *[lambda a, b: a.write_text("x"), lambda a, b: a.mkdir(parents=True)] * 3,
        *(os.rename, os.link, lambda a, b: a.unlink(), lambda a, b: shutil.rmtree(a)),
        *(lambda a, b: os.truncate(a, 0), lambda a, b: os.utime(a, (0, 0))),
        lambda a, b: (os.link(a, b), b.write_text("y"), b.unlink()),
    ]
    found = partial = 0
    for _ in range(200):
        before = watched.listed_at
        changes = flat(watched.look())
        assert changes == flat(listed.look())
        found, partial = (
            found + len(changes),
            partial + bool(changes and watched.listed_at == before),
        )
        for step in chance.choices(steps, k=4):
            a, b = (proj.joinpath(*chance.choices("pqr", k=chance.randint(1, 3))) for _ in "ab")
            with suppress(OSError):
                step(a, b)
    assert found > 100 and partial > 2


def test_what_could_not_be_listed_is_a_gap_and_not_a_deletion(proj, monkeypatch):
    (proj / "big").mkdir()
    (proj / "big/first").touch()
    monkeypatch.setattr(tree, "MAX_ENTRIES", 10)
    seen = Tree(str(proj))
    seen.look()
    for number in range(20):
        (proj / f"big/{number}").touch()
    (proj / "named").touch()
    gaps = {f"{proj}/big/": scan.TOO_LARGE}
    assert (flat(changes := seen.look()), changes.gaps) == ({f"{proj}/named": "created"}, gaps)
    monkeypatch.setattr(tree, "MAX_ENTRIES", 100)
    assert (flat(changes := seen.look()), changes.gaps) == ({}, gaps)
    assert not seen.look().gaps
