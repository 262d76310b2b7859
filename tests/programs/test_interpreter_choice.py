"""A holder that may write a folder on PATH can choose a program's interpreter."""

import os

import oxios
from harness import cli


def test_minting_warns_of_a_writable_folder_on_path(home, workspace, tmp_path):
    (inside := workspace / "bin").mkdir()
    (outside := tmp_path / "bin").mkdir()

    def mint(*flags):
        path = f"{inside}:{os.environ['PATH']}"
        flags = ("--write", workspace, "--program", "a", *flags)
        ran = cli("token", "mint", *flags, home=home, cwd=workspace, env={"PATH": path})
        first = oxios.Token(ran.stdout.strip())._links[0].origin.env["PATH"].partition(":")[0]
        return first, f"may write {inside} (on PATH)" in ran.stderr

    assert mint("--exec", "wasm", "--auto-toolchains") == (str(inside), True)
    assert mint("--exec", "argv", "--auto-toolchains") == (str(inside), False)
    assert mint("--exec", "wasm", "--toolchain", outside) == (str(outside), False)
