"""With any one guard switched off, the test that stands for it fails on its own assertion."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

NOTICED_BY = {
    "masks": "confinement/test_masks.py::test_hidden_content_never_appears[on_demand-cat .env]",
    "notifications": "confinement/test_search.py::"
    "test_a_file_that_appears_in_a_watched_tree_is_hidden_from_the_next_command",
    "landlock": "confinement/test_isolation.py::"
    "test_landlock_holds_where_a_read_only_mount_does_not[ahead]",
    "seccomp": "confinement/test_isolation.py::"
    "test_dangerous_system_calls_are_filtered[ahead-clone3]",
    "signature": "authority/test_every_rpc.py::"
    "test_only_a_live_genuine_token_gets_through[exec.run]",
    "revocation": "authority/test_revocation.py::"
    "test_revocation_reaches_tokens_that_the_kernel_has_never_seen",
    "budget": "authority/test_budgets.py::test_a_refused_call_costs_nothing",
}


def run_tests(guard, tests):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "broken_guards",
        "-p",
        "no:cacheprovider",
    ]
    options = {"cwd": Path(__file__).parent.parent, "capture_output": True, "text": True}
    env = {**os.environ, "BROKEN_GUARD": guard}
    return subprocess.run([*command, *tests], env=env, **options).stdout


@pytest.mark.parametrize("guard", NOTICED_BY)
def test_a_guard_that_is_off_is_noticed(guard):
    report = run_tests(guard, [NOTICED_BY[guard]])
    assert report.splitlines()[-1].startswith("1 failed in"), report
    assert re.search(r"^E +(assert|AssertionError: assert|Failed: DID NOT RAISE)", report, re.M), (
        report
    )


def test_the_same_tests_pass_with_nothing_off():
    report = run_tests("none", NOTICED_BY.values())
    assert report.splitlines()[-1].startswith(f"{len(NOTICED_BY)} passed in"), report
