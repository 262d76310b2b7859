"""A file system that ignores case, acted out: both spellings exist, and only one is listed."""

import os

import pytest

from oxios_sandbox import plan, spelling
from oxios_sandbox.errors import BadInput, PathRefused, Unenforceable
from oxios_sandbox.files.read import read
from oxios_sandbox.files.write import write
from oxios_sandbox.readset import ReadSet
from oxios_sandbox.spec import Spec


@pytest.fixture
def ignore_case(put, monkeypatch):
    for name in (".env", "notes", ".git/config", "env~1"):
        put(name, "listed")
        put(name.upper(), "unlisted")

    def names(folder):
        return [name for name in os.listdir(folder) if name.islower() and "~" not in name]

    return lambda: monkeypatch.setattr(spelling, "_names", names)


def test_no_other_spelling_leads_the_file_tools_past_a_mask(grant, ignore_case):
    files = grant(protect=(".git/config", ".git/absent"))
    assert read(files, ".ENV").text == "unlisted"
    files.check(files.follow(".GIT/CONFIG"), write=True)
    files.check(files.follow(".git/ABSENT"), write=True)
    ignore_case()
    assert read(files, "NOTES").text == "listed"
    with pytest.raises(PathRefused, match="hidden"):
        read(files, ".ENV")
    with pytest.raises(BadInput, match="another name"):
        read(files, "ENV~1")
    for path in (".GIT/config", ".git/ABSENT"):
        with pytest.raises(PathRefused, match="protected"):
            write(files, path, "x")


def test_a_command_is_refused_where_another_spelling_would_evade_a_mask(files, proj, ignore_case):
    assert plan.survey(Spec(view=files.view), (), ReadSet())[1].hidden == (f"{proj}/.env",)
    ignore_case()
    with pytest.raises(Unenforceable, match="other spellings"):
        plan.survey(Spec(view=files.view), (), ReadSet())
