import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, *arguments, cwd):
    command = [sys.executable, EXAMPLES / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_service(workspace):
    shown = example("service.py", cwd=workspace)
    assert "20 of 20 tenants see only their own files, over tls" in shown
    for line in ("its disk", "has:  3 customer-00.txt", "exits with 0", "state is kept"):
        assert line in shown
    rows = [line.split() for line in shown.splitlines() if line.startswith("customer-")]
    assert len(rows) == 20 and all(int(row[1]) >= 4 for row in rows)
    assert [row[0] for row in rows if row[3] == "deleted"] == ["customer-02"]


def test_the_evaluation(debian_tar, workspace):
    shown = example("evaluation.py", debian_tar, cwd=workspace)
    assert "45 of 50 passed" in shown and "\n0 saw another episode's files" in shown
