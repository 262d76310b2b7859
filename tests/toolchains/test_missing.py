"""A program whose interpreter is not granted says what to grant."""

import pytest

from toolchains.kit import link, python_in, script, venv


@pytest.mark.parametrize(
    "asked",
    [
        {"argv": [".venv/bin/python", "-V"]},
        {"shell": ".venv/bin/python -V"},
        {"argv": ["sh", "-c", ".venv/bin/tool"]},
        {"argv": ["./.venv/bin/tool"]},
        {"shell": "PATH=.venv/bin; tool", "env": {"PATH": ".venv/bin"}},
    ],
)
def test_the_hint_names_the_interpreter_and_that_grant_is_enough(mint, workspace, tmp_path, asked):
    base = tmp_path / "built"
    env = venv(workspace / ".venv", python_in(base))
    script(env / "bin/tool", "", env / "bin/python")
    refused = mint().exec.run(**asked)
    assert [hint.flag for hint in refused.hints] == [f"--toolchain {base}"], refused
    assert mint(toolchains=[base]).exec.run(**asked).exit_code == 0


def test_the_hint_tells_nothing_of_what_the_guest_cannot_read(mint, workspace, tmp_path):
    script(workspace / "hidden", "", "/canary/bin/a")
    script(tmp_path / "outside/tool", "", "/canary/bin/b")
    link(workspace / "folder", tmp_path / "outside")
    say = {"shell": "echo ./hidden: ./folder/tool: not found >&2; false"}
    assert "canary" not in str(mint(hide=["hidden"]).exec.run(**say).hints)
    assert "canary" in str(mint().exec.run(**say).hints)


@pytest.mark.parametrize("name", [r"./hidden\000/tool", r"./..\000/tool"])
def test_a_nul_in_a_name_does_not_lead_the_hint_past_the_grant(mint, workspace, name):
    for folder in (workspace / "hidden", workspace.parent, workspace / "open"):
        link(folder / "tool", "/canary/bin/a")

    def hints(name):
        said = f"printf '{name}: not found' >&2; false"
        return str(mint(hide=["hidden"]).exec.run(shell=said).hints)

    assert "canary" not in hints(name)
    assert "canary" in hints("./open/tool")
