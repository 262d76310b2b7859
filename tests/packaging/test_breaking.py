"""scripts/breaking.py, in small repositories of its own."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="needs git")


class Repository:
    def __init__(self, path):
        self.path = path

    def git(self, *arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        return subprocess.check_output(command, cwd=self.path, text=True).strip()

    def write(self, **fields):
        body = "".join(f"  string {name} = {number};\n" for name, number in fields.items())
        text = f'syntax = "proto3";\npackage t.v1;\nmessage M {{\n{body}}}\n'
        (self.path / "proto/t.proto").write_text(text)

    def commit(self, **fields):
        if fields:
            self.write(**fields)
        self.git("add", ".")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")
        return self.git("rev-parse", "HEAD")

    def clone(self, *options):
        self.git("clone", "-q", *options, self.path.as_uri(), "../clone")
        return Repository(self.path.parent / "clone")

    def check(self):
        command = [sys.executable, self.path / "scripts/breaking.py"]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        return done.returncode, done.stdout


@pytest.fixture
def repo(tmp_path):
    """Released with the field `old`, which was once called `draft`. `new` came later."""
    repo = Repository(tmp_path / "repo")
    for folder in ("proto", "scripts"):
        (repo.path / folder).mkdir(parents=True)
    shutil.copy(ROOT / "buf.yaml", repo.path)
    (repo.path / "proto/withdrawn.txt").touch()
    repo.git("init", "-q", "-b", "main")
    repo.commit(draft=1)
    release = f'RELEASE = "{repo.commit(old=1)}"'
    script = re.sub('RELEASE = ".*"', release, (ROOT / "scripts/breaking.py").read_text())
    (repo.path / "scripts/breaking.py").write_text(script)
    repo.commit(old=1, new=2)
    return repo


def test_an_uncommitted_addition_passes_and_a_removal_fails(repo):
    repo.write(old=1, new=2, more=3)
    assert repo.check() == (0, "buf breaking: compatible with 2 committed version(s) of proto/\n")
    repo.write(new=2)
    code, said = repo.check()
    assert code == 1
    assert "breaks clients of the release" in said
    assert '"old"' in said


def test_a_break_amid_many_commits_fails_before_the_push_and_in_a_fresh_clone(repo):
    repo.commit(old=1)
    repo.commit(old=1, more=3)
    repo.commit()
    for tree in (repo, repo.clone()):
        code, said = tree.check()
        assert code == 1
        assert '"new"' in said


def test_a_merge_cannot_hide_what_it_dropped(repo):
    repo.git("checkout", "-q", "-b", "side")
    repo.commit(old=1, new=2, more=3)
    repo.git("checkout", "-q", "main")
    repo.commit()
    repo.git("merge", "-q", "-s", "ours", "-m", "Merge", "side")
    code, said = repo.check()
    assert code == 1
    assert '"more"' in said


@pytest.mark.parametrize(("left", "code"), [({"old": 1}, 0), ({"new": 2}, 1)])
def test_only_what_was_never_released_can_be_withdrawn(repo, left, code):
    repo.commit(**left)
    [message] = re.findall("^  (.*)", repo.check()[1], re.MULTILINE)
    (repo.path / "proto/withdrawn.txt").write_text(f"{message}\n")
    assert repo.check()[0] == code


def test_protos_that_do_not_compile_fail(repo):
    repo.write(old=1, new=1)
    assert repo.check()[0] == 1


def test_a_shallow_clone_says_so_and_checks_what_it_has(repo):
    shallow = repo.clone("--depth", "1")
    code, said = shallow.check()
    assert code == 0
    assert "INCOMPLETE" in said
    shallow.write(old=1)
    assert shallow.check()[0] == 1


def test_a_tree_with_no_history_says_that_nothing_was_checked(repo):
    shutil.rmtree(repo.path / ".git")
    code, said = repo.check()
    assert code == 0
    assert "NOT CHECKED" in said
