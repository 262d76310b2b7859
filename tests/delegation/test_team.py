import subprocess
import sys
from pathlib import Path


def test_the_example_runs_from_the_first_spawn_to_the_tree():
    script = Path(__file__).parents[2] / "examples/team.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    story, _, tree = done.stdout.partition("$ oxios token tree\n")
    lines = [" ".join(line.split()) for line in story.splitlines()]
    for start in (
        "reviewer files_write: permission denied",
        "writer files_write: permission denied",
        "writer exec_run: exit code 7",
        "writer alias_call: exit code 0",
        "writer a2a_complete: state: done",
        "writer AGENT_STATE_STOPPED: revoked",
        "reviewer AGENT_STATE_STOPPED: revoked",
    ):
        assert any(line.startswith(start) for line in lines), story
    assert "short sentences" in story
    supervisor, team, writer, approval, reviewer = tree.splitlines()
    assert "supervisor" in supervisor and "REVOKED  team" in team
    assert writer.startswith("   ├─") and "agent writer" in writer
    assert approval.startswith("   │  └─") and "adds  net=127.0.0.1:" in approval
    assert reviewer.startswith("   └─") and "agent reviewer" in reviewer
    assert "oxios_cap_" not in done.stdout + done.stderr
