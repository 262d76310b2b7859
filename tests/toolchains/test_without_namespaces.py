"""In the landlock tier, caches are read-only."""

import os
import sys

from harness import cli
from no_namespaces import NO_USERNS
from toolchains.kit import SYSTEM_PATH, write


def test_a_cache_can_be_read_and_uv_still_starts(user, home):
    write(user.home / ".cache/uv/CACHEDIR.TAG")
    write(user.home / ".cargo/registry/crate", "here")
    env = {
        "HOME": str(user.home),
        "PATH": f"{os.path.dirname(sys.executable)}:{SYSTEM_PATH}",
        **dict.fromkeys(("CARGO_HOME", "UV_CACHE_DIR", "XDG_CACHE_HOME"), ""),
    }
    line = "cat ~/.cargo/registry/crate; ! echo > ~/.cargo/registry/crate && uv venv -q"
    ran = cli("run", "--shell", line, home=home, env=env, cwd=user.workspace, wrapper=NO_USERNS)
    assert (ran.returncode, ran.stdout) == (0, "here"), ran.stderr
