"""The example in docs/testing.md, run as a user's own test suite."""

import re
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "testing.md"


def test_the_example_passes_for_a_policy_that_hides_keys_and_fails_for_another(tmp_path):
    example = re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    (tmp_path / "test_good.py").write_text(example)
    (tmp_path / "test_lax.py").write_text(example.replace("./ci.toml", "worker"))
    (tmp_path / "conftest.py").write_text('pytest_plugins = ["oxios.testing"]')
    (tmp_path / "ci.toml").write_text('extends = "worker"\nhide = ["*.pem"]')
    command = [sys.executable, "-m", "pytest", "test_good.py", "test_lax.py::test_keys_are_hidden"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "1 failed, 2 passed" in done.stdout, done.stdout
    assert "FAILED test_lax.py" in done.stdout
