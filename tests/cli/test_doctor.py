import json

from harness import cli


def test_doctor_names_the_secrets_that_the_default_policy_leaves_readable(home, workspace):
    (workspace / "api").mkdir()
    for name in (".env", ".env.local", "api/.env", "notes.txt"):
        (workspace / name).write_text("KEY=dummy")
    report = json.loads(cli("doctor", "--json", home=home, cwd=workspace).stdout)
    assert [warning.split()[0] for warning in report["warnings"]] == [".env.local", "api/.env"]
    assert ("cgroup" in report["guards"]["memory"]) == (not report["cgroup_shortfall"])
    assert "--hide ./api/.env" in cli("doctor", home=home, cwd=workspace).stdout
