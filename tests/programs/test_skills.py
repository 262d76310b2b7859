"""Skills in the layouts in which they are published."""

import zipfile

import pytest

import oxios

SAY = "import sys; print({!r}, *sys.argv[1:])"
FILES = {
    "SKILL.md": "---\nname: Office Docs\ndescription: Edits documents.\nlicense: MIT\n"
    "allowed-tools: Bash(git:*) Read\n---\n"
    "Run `python -m scripts.check FILE`, then `python viewer/review.py`.",
    "scripts/__init__.py": "",
    "scripts/utils.py": "WORD = 'checked'",
    "scripts/check.py": "import sys; from .utils import WORD; print(WORD, *sys.argv[1:])",
    "scripts/flags.py": "import os, sys; print(sys.flags.safe_path, os.getenv('PYTHONSAFEPATH'))",
    "scripts/report.py": "from scripts.utils import WORD; print(WORD)",
    "scripts/office/unpack.py": "import sys; from helpers.runs import TEXT\n"
    "open(sys.argv[1], 'w').write(TEXT)",
    "scripts/office/helpers/runs.py": "TEXT = 'unpacked'",
    "scripts/setup": "#!/bin/sh\ncat $CLAUDE_SKILL_DIR/assets/note",
    "scripts/node_modules/x/index.js": "",
    "viewer/review.py": SAY.format("review"),
    "core/easing.py": SAY.format("easing"),
    "tool/__main__.py": SAY.format("tool"),
    "assets/note": "note\n",
}


def archive(path, files):
    with zipfile.ZipFile(path, "w") as packed:
        for name, text in files.items():
            member = zipfile.ZipInfo(f"docs/{name}")
            member.create_system, member.external_attr = 3, 0o100755 << 16
            packed.writestr(member, text)
    return str(path)


@pytest.fixture
def run(admin, sources, mint):
    admin.program.install(source={"location": archive(sources / "docs.skill", FILES)})
    # It holds no exec, and so can run nothing but the skill.
    user = mint(programs=["office-docs"], exec=[])

    def run(*args, **request):
        result = user.programs.run(name="office-docs", args=args, **request)
        assert result.exit_code == 0, result
        return result.stdout.decode().strip()

    return run


def test_scripts_run_as_the_instructions_spell_them(run, admin, workspace):
    assert run("python", "-m", "scripts.check", "a b") == run("check", "a b") == "checked a b"
    assert run("python3 -m scripts.check 'a b'") == run("a b", tool="check") == "checked a b"
    assert run("uv", "run", "scripts/report.py") == run(tool="scripts/report.py") == "checked"
    assert run("python", "${CLAUDE_SKILL_DIR}/viewer/review.py", "-m") == "review -m"
    assert run("python", "./core/easing.py") == "easing"
    assert run("python", "-m", "tool", "x") == run("tool", "x") == "tool x"
    assert run("{baseDir}/scripts/setup") == "note"
    run("python", "scripts/office/unpack.py", "one")
    run("office-unpack", "two")
    assert (workspace / "one").read_text() == (workspace / "two").read_text() == "unpacked"
    listed = {tool.name for tool in admin.programs.show(name="office-docs").program.tools}
    assert listed == {
        *("check", "flags", "report", "utils", "setup", "tool"),
        *("office-unpack", "office-helpers-runs", "viewer-review"),
    }


def test_only_the_skills_own_code_starts(run, workspace):
    planted = "open('canary', 'w')"
    (workspace / "scripts").mkdir()
    for name in ("scripts/__init__", "scripts/check", "scripts/utils", "runpy", "mine"):
        (workspace / f"{name}.py").write_text(planted)
    # Python 3.13 imports this before the first line of a -c.
    (workspace / "linecache.py").write_text(planted)
    assert run("python", "-m", "scripts.flags") == "True None"
    assert run("python", "-m", "scripts.check") == run("report") == "checked"
    for line in (
        ["python", "-c", planted],
        ["python", "mine.py"],
        ["python", "-m", "mine"],
        ["python", "-m", "timeit", planted],
        ["python", f"../../..{workspace}/mine.py"],
        ["bash -c 'touch canary'"],
    ):
        with pytest.raises(oxios.InvalidRequest, match="unknown tool"):
            run(*line)
    assert not (workspace / "canary").exists()


def test_a_skill_with_one_plain_script_still_runs_it_unnamed(admin, sources):
    files = {name: FILES[name] for name in ("SKILL.md", "viewer/review.py")}
    files["scripts/only.py"] = SAY.format("only")
    admin.program.install(source={"location": archive(sources / "docs.zip", files)})
    assert admin.programs.run(name="office-docs", args=["a"]).stdout == b"only a\n"
    assert admin.programs.run(name="office-docs", tool="viewer-review").stdout == b"review\n"
    # The workspace may have a file of that name too.
    for args, said in (
        (["viewer/review.py"], "only viewer/review.py"),
        (["scripts/only.py"], "only"),
    ):
        assert admin.programs.run(name="office-docs", args=args).stdout.decode().strip() == said
    assert admin.programs.run(name="office-docs", args=["./scripts/only.py"]).stdout == b"only\n"


def test_a_tools_name_is_not_taken_for_an_interpreter(admin, sources):
    files = {f"scripts/{name}.py": SAY.format(name) for name in ("run", "node", "job")}
    files["SKILL.md"] = FILES["SKILL.md"]
    admin.program.install(source={"location": archive(sources / "docs.zip", files)})
    for name in ("run", "node"):
        said = admin.programs.run(name="office-docs", args=[name, "scripts/job.py"]).stdout
        assert said.decode() == f"{name} scripts/job.py\n"


def test_the_scripts_folder_can_be_a_link(admin, sources):
    (top := sources / "linked").mkdir()
    (top / "SKILL.md").write_text(FILES["SKILL.md"])
    (top / "src").mkdir()
    (top / "src" / "only.py").write_text(SAY.format("only"))
    (top / "scripts").symlink_to("src")
    admin.program.install(source={"location": str(top)})
    assert admin.programs.run(name="office-docs", args=["a"]).stdout == b"only a\n"
