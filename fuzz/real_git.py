"""An empty repository, and the real git to say how it reads what is put there."""

import os
import subprocess
import tempfile
from pathlib import Path

_folder = tempfile.TemporaryDirectory()
TOP = Path(_folder.name).resolve()
FOLDER = TOP / "tree/.git"
_ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_CEILING_DIRECTORIES": str(TOP)}


def git(*arguments, content=b"", tree="tree"):
    """Its output, or None if it fails."""
    argv = ["git", "-C", TOP / tree, *arguments]
    done = subprocess.run(argv, input=content, capture_output=True, env=_ENV)
    return None if done.returncode else done.stdout


git("init", "--template=", "tree", tree="")
