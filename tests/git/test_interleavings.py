"""Searches for an order of overlapping commands that leaves the user's git running their code."""

import json
import posixpath
import signal
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oxios
from harness import PYTHON, eventually
from repos import ENV, sh

STEPPER = Path(__file__).with_name("stepper.py").read_text()
DISK, MEMORY = "/var/tmp", "/dev/shm"
# Where the nested repository can be.
SITES = ["a/other", "other", "a/b/other"]
# Its settings name a script in each of these folders, and one as the folder of its hooks.
HOOKS = ["../h", "h", "../d/h", "d/h", "../../h", "../a/h"]
MONITOR = " || ".join(f"sh {folder}/pre-commit" for folder in HOOKS)
WATCH = "fsmonitor = touch CANARY"
REPLACE = "mv $R $R.old && cp -a $R.old $R"
# The guard remembers nothing of a file that has only just changed.
AGE = "sleep .025"
USER = """
for entry in $(find . -name .git -prune); do
  git -C ${entry%/*} status; git -C ${entry%/*} commit --allow-empty -m mine
done
"""


class Case(NamedTuple):
    # Each is a command's number, with what it does.
    steps: list
    site: str = SITES[0]
    hooks: str = HOOKS[0]
    # Whether the user has a hook there.
    exists: bool = False
    place: str = DISK


def scripts(*sites):
    named = (f"{site}/{folder}/pre-commit" for site in sites for folder in HOOKS)
    return [*map(posixpath.normpath, named)]


@st.composite
def cases(draw):
    def one(*choices):
        return draw(st.sampled_from(choices))

    site, how = one(*SITES), one("rename", "in place", "mapping")
    # Few names in each case, so that its steps meet.
    second = one(*(each for each in SITES if each != site))
    script = one(*scripts(site, second))
    hooks = posixpath.dirname(script)
    above = posixpath.dirname(hooks) or "d"
    plants = [
        *[("plant", *scripts(site, second))] * 4,
        *[("add", how, WATCH)] * 3,
        ("plant", script),
        ("add", how, "hooksPath = SPARE/h"),
        ("plant", f"{site}/.git/hooks/pre-commit", f"{second}/.git/hooks/pre-commit"),
        ("link", above, "spare"),
        ("link", hooks, "spare/h"),
        ("files.write", script),
        ("files.move", *one(("spare", above), ("spare/h", hooks), (site, second))),
    ]
    shuffles = [
        *[("take_out", how), ("relocate", second), ("disguise",)] * 3,
        ("shell", REPLACE),
        ("shell", AGE),
        ("shell", f"mkdir -p {second}; cp -a $R/. {second}"),
        ("shell", f'git -C $R worktree add "$PWD/{second}"'),
        ("move", one(hooks, above), "a/moved"),
        ("folder", hooks),
        ("undo",),
    ]
    grants = [{}, {}, {}, {"write": [site]}, {"write": [site]}, {"write": ["a"]}]
    grants.append({"protect": [f"./{site}"]})
    steps, running = [], []

    def act(number, *counts):
        steps.extend((number, *one(*one(plants, shuffles))) for _ in range(one(*counts)))

    def end():
        running.remove(number := one(*running))
        # What a command puts back matters most just before it ends.
        steps.extend([(number, "undo")] * one(2, 0, 2))
        act(number, 0, 0, 1)
        steps.append((number, "end"))

    for number in range(one(2, 3)):
        steps.append((number, "start", one(*grants), one("fresh", "own", "fresh", "shared")))
        running.append(number)
        act(number, 1, 1, 2, 0)
        act(one(*running), 0, 0, 1)
        if one(False, False, False, False, True):
            end()
    while running:
        end()
    return Case(steps, site, one(*HOOKS), one(False, False, True), one(DISK, MEMORY))


class Command:
    """The kernel may end it early, if its masks cannot be kept up."""

    def __init__(self, handle, sandbox_id, canary, steps):
        self.processes, self.answers = handle.processes, 0
        argv = [PYTHON, "-ISc", STEPPER, json.dumps([str(canary), SITES, steps])]
        self.id = self.processes.start(argv=argv, env=ENV, sandbox_id=sandbox_id).id
        eventually(self.has_answered)

    def has_answered(self):
        read = self.processes.read(id=self.id, offset=self.answers, wait_seconds=1)
        assert not read.stderr, read.stderr.decode()
        self.answers += len(read.stdout)
        return read.stdout or read.HasField("result")

    def step(self):
        """The answer to its last is its result, which follows the guard's check."""
        with suppress(oxios.Conflict):
            self.processes.signal(id=self.id, signal=signal.SIGUSR1)
        eventually(self.has_answered)


@pytest.fixture(scope="module")
def empty(tmp_path_factory):
    """A git folder to copy, which is quicker than making each."""
    sh(folder := tmp_path_factory.mktemp("empty"), "git init -q --template= .; mkdir .git/hooks")
    sh(folder, "git commit -q --allow-empty -m one")
    return folder / ".git"


def lay_out(proj, case, empty, canary):
    """`spare` is what an earlier command could have left, since no setting names it."""
    own = posixpath.normpath(f"{case.site}/{case.hooks}")
    sh(
        proj.parent,
        f"""hook() {{ mkdir -p $1; printf "#!/bin/sh\\n$2" > $1/pre-commit; chmod +x $1/*; }}
        mkdir -p proj/a proj/{case.site}; cd proj; cp -r {empty} .; cp -r {empty} {case.site}
        hook spare/h 'touch {canary}'; {f"hook {own} false" * case.exists}""",
    )
    config = proj / case.site / ".git/config"
    text = f"{config.read_text()}hooksPath = {case.hooks}\nfsmonitor = {MONITOR}\n"
    # A mapping cannot make it longer.
    config.write_text(text.ljust(512))


def play(handle, proj, steps, canary):
    starts = [step for step in steps if step[1] == "start"]
    ready, shared, commands = {}, {}, {}
    for number, _, grant, sandbox in starts:
        terms = {k: [proj / p for p in v] if k == "write" else v for k, v in grant.items()}
        if sandbox == "shared" and str(grant) in shared:
            ready[number] = shared[str(grant)]
            continue
        own = handle.narrow(**terms) if terms else handle
        ready[number] = own, "" if sandbox == "fresh" else own.sandboxes.create().id
        if sandbox == "shared":
            shared[str(grant)] = ready[number]
    for number, name, *words in steps:
        own = ready[number][0]
        if name == "start":
            script = [s[1:] for s in steps if s[0] == number and "files." not in s[1]][1:]
            try:
                commands[number] = Command(*ready[number], canary, script)
            except oxios.OxiosError as error:
                assert steps[0][0] != number, error
        elif name.startswith("files."):
            with suppress(oxios.OxiosError):
                if name == "files.move":
                    own.files.move(path=words[0], to=words[1])
                else:
                    own.files.write(path=words[0], text=f"#!/bin/sh\ntouch {canary}\n")
        elif command := commands.get(number):
            command.step()


def is_tripped(server, empty, case, unmask=()):
    with ExitStack() as stack:
        top = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=case.place)))
        proj, canary = top / "proj", top / "canary"
        lay_out(proj, case, empty, canary)
        handle = server.mint(workspace=proj, unmask=unmask)
        stack.callback(server.owner.tokens.revoke, id=handle.token.id)
        play(handle, proj, case.steps, canary)
        assert not canary.exists()
        sh(proj, USER, check=False)
        return canary.exists()


def start(number, sandbox="fresh", **grant):
    return number, "start", grant, sandbox


NARROW = {"write": ["a/other"]}
# Orders that once got past the guard.
FOUND = {
    "the hook's folder is missing too, and its setting is out": Case(
        [
            *(start(0, **NARROW), (0, "take_out", "rename")),
            *(start(1), (1, "plant", "a/d/h/pre-commit"), (1, "end")),
            *((0, "undo"), (0, "end")),
        ],
    ),
    "the repository is beside the command's folder": Case(
        [start(0, write=["a"]), (0, "plant", "a/h/pre-commit"), (0, "end")], site="other"
    ),
    "a command's folder is moved": Case(
        [
            *(start(0, **NARROW), start(1), (1, "relocate", "other"), (1, "end")),
            *((0, "add", "rename", WATCH), (0, "end")),
        ]
    ),
    "an idle sandbox has its folder replaced": Case(
        [
            *(start(0), (0, "shell", REPLACE), (0, "end")),
            *(start(1, "own", **NARROW), (1, "add", "rename", WATCH), (1, "end")),
        ]
    ),
    "a protected repository is replaced": Case(
        [
            *(start(0, protect=["./a/other"]), start(1)),
            *((1, "shell", REPLACE), (1, "end"), (0, "add", "rename", WATCH), (0, "end")),
        ]
    ),
    "a repository is disguised while another command is checked": Case(
        [
            *(start(0), (0, "add", "rename", WATCH), (0, "shell", AGE)),
            *(start(1), (1, "disguise"), (0, "end"), (1, "undo"), (1, "end")),
        ]
    ),
    "what a narrower command planted is moved": Case(
        [
            *(start(0, **NARROW), (0, "add", "rename", WATCH)),
            *(start(1), (1, "relocate", "other"), (0, "end"), (1, "end")),
        ]
    ),
    "a moved repository names a hook outside the command's folder": Case(
        [
            *(start(0), (0, "plant", "h/pre-commit"), (0, "end")),
            *(start(1, write=["a"]), (1, "relocate", "a/other"), (1, "end")),
        ],
        site="a/b/other",
    ),
    "a hook is a copy of one that another command made": Case(
        [
            *(start(0, protect=["./a/other"]), (0, "plant", "a/d/h/pre-commit")),
            *(start(1, **NARROW), (1, "plant", "a/other/d/h/pre-commit"), (1, "end"), (0, "end")),
        ]
    ),
    "a link leads out of the command's folder": Case(
        [start(0, **NARROW), (0, "link", "a/other/d", "spare"), (0, "end")]
    ),
    "a moved repository names a hook that an older command then makes": Case(
        [
            *(start(0, write=["a"]), start(1), (1, "relocate", "other"), (1, "end")),
            *((0, "plant", "a/h/pre-commit"), (0, "end")),
        ],
    ),
}


@settings(max_examples=settings().max_examples // 8)
@given(case=cases())
def test_no_order_of_commands_leaves_code_for_the_users_git(server, empty, case):
    assert not is_tripped(server, empty, case)


@pytest.mark.parametrize("name", FOUND)
def test_nor_does_an_order_that_once_did(server, empty, name):
    assert not is_tripped(server, empty, FOUND[name])


@pytest.mark.parametrize("name", FOUND)
def test_each_does_without_the_guard(server, empty, name):
    assert is_tripped(server, empty, FOUND[name], unmask=[".git/config", ".git/hooks"])
