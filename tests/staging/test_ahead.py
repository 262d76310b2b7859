"""A staged run whose overlay was mounted ahead sees the host as it is, and keeps to its stage."""

import os
import signal
from contextlib import closing

import pytest

from harness import Server, eventually
from oxios_sandbox.engine import Engine
from oxios_sandbox.paths import Files
from oxios_sandbox.spec import Spec
from oxios_sandbox.staging.stage import Stage, stages
from staging.staged import sh, snapshot, view_of
from stocked import Stocked

LOOK = "stat -c %a . .git; cat .env .git/config sub/file new; ls -A . .git .git/hooks"


@pytest.fixture(scope="module")
def engines():
    with closing(Engine()) as ahead, closing(Engine(warm=0)) as on_demand:
        yield ahead, on_demand


class Runs(Stocked):
    """Gives each run a stage of its own."""

    def __init__(self, engine, root, view):
        super().__init__(engine, None)
        self.root, self.view = root, view

    def run(self, line):
        self.stage = Stage.create(str(self.root), self.view, {})
        self.spec = self.stage.confine(Spec(self.view))
        result = super().run(line)
        self.changes = [c.path for c in self.stage.seal(Files(self.view)).changes]
        return result

    def waiting(self):
        def stocked():
            self.run("true")
            self.settle()
            return len(self.stock()) >= 2 and self.stock()[0].scratch.startswith(str(self.root))

        eventually(stocked)
        eventually(lambda: all(init.has_answered() for init in self.stock()))
        return self.stock()


@pytest.fixture
def proj(tmp_path):
    sh(tmp_path, "mkdir -p proj/.git/hooks proj/sub")
    sh(tmp_path / "proj", "echo canary > .env; echo one > .git/config; echo one > sub/file")
    return tmp_path.resolve() / "proj"


@pytest.fixture
def runs(engines, root, proj):
    view = view_of(proj, protect=(".git/hooks", ".git/config"))
    return [Runs(engine, root, view) for engine in engines]


def test_each_run_has_its_own_changes_and_they_can_be_committed(runs, proj):
    ahead, before = runs[0], snapshot(proj)
    for name, waiting in zip("ab", ahead.waiting(), strict=False):
        assert ahead.run(f"ls; echo {name} > {name}") == (b"sub\n", waiting)
        assert ahead.changes == [f"{proj}/{name}"]
    assert snapshot(proj) == before
    ahead.stage.commit(Files(ahead.view))
    assert (proj / "b").read_text() == "b\n"


@pytest.mark.parametrize(
    ("change", "still_good"),
    [
        ("echo two > sub/saved; mv sub/saved sub/file", True),
        ("echo two > new", False),
        ("echo two > saved; mv saved .git/config", False),
        ("echo two > .git/config", False),
        ("mv .git old; cp -a old .git; touch .git/hooks/new", False),
        ("mv .env sub/file; echo canary > .env", False),
        ("chmod 700 .git", False),
        ("chmod 700 .", False),
    ],
)
def test_it_shows_what_an_overlay_mounted_at_the_call_does(runs, proj, change, still_good):
    ahead, on_demand = runs
    waiting, before = ahead.waiting(), on_demand.run(LOOK)[0]
    sh(proj, change)
    output, init = ahead.run(LOOK)
    assert output == on_demand.run(LOOK)[0] != before
    assert (init in waiting) == still_good


def test_only_spare_folders_and_unreadable_stages_that_nobody_holds_are_cleared_away(runs, root):
    held = {init.scratch for init in runs[0].waiting()}
    left, torn = root / "oxios-1-2-abc", root / f"stage_{'0' * 24}"
    left.mkdir()
    torn.mkdir()
    (torn / "stage.json").touch()
    for path in root.iterdir():
        os.utime(path, (0, 0))
    assert runs[0].stage.id in [stage.id for stage in stages(str(root))]
    assert all(map(os.path.exists, held)) and not (left.exists() or torn.exists())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_dry_runs_leave_nothing_once_the_kernel_is_gone(home, workspace, number):
    with Server(home) as server:
        kernel = server.mint(workspace=workspace)

        def only_spares():
            names = os.listdir(home / "stages")
            return names and all(name.startswith("oxios-") for name in names)

        def has_spares():
            assert kernel.exec.run(shell="echo > a", dry_run=True).stage.total_changes == 1
            return any((home / "stages").glob("oxios-*"))

        eventually(has_spares)
        eventually(only_spares)
        server.stop(number)
    eventually(lambda: not os.listdir(home / "stages"))
