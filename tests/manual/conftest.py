import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def typed(home, workspace):
    """`typed(text)` gives that to a shell in the workspace, with the venv active."""
    path = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
    environment = {**os.environ, "OXIOS_HOME": str(home), "PATH": path}

    def run(text, **options):
        options = {"input": "", "capture_output": True, "text": True, "timeout": 120, **options}
        return subprocess.run(["bash", "-c", text], cwd=workspace, env=environment, **options)

    return run
