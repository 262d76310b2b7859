"""With any one guard switched off, the test that stands for it fails on its own assertion.

`make test` switches off a few, and `make broken-guards` all of them.
"""

import os
import re

import pytest

from broken_guards import GUARDS, TESTS, run
from promises import PROMISES

# One in the kernel, and one in the launcher.
FEW = ("A1.signature", "F3.seccomp")
CHOSEN = list(GUARDS if os.environ.get("ALL_GUARDS") else FEW)
# The first release's promises, which need no entry.
RELEASED = {
    f"{letter}{number}"
    for letter, last in {"A": 14, "N": 7, "F": 9, "L": 3}.items()
    for number in range(1, last + 1)
}


def test_every_later_promise_has_a_guard_to_switch_off():
    lacking = set(PROMISES) - RELEASED - {guard.promise for guard in GUARDS.values()}
    assert not lacking, "add each to broken_guards.toml"


@pytest.mark.parametrize("name", GUARDS)
def test_an_entry_still_fits_the_source_and_its_test(name):
    guard = GUARDS[name]
    for file, text in guard.patched().items():
        compile(text, file, "exec")
    assert guard.fails in (TESTS / guard.node().partition("::")[0]).read_text()


@pytest.mark.parametrize("name", CHOSEN)
def test_a_guard_that_is_off_is_noticed(name):
    guard = GUARDS[name]
    cases, printed = run([guard.node()], guard.patched())
    failures = [failure for case in cases for failure in case.iter("failure")]
    assert len(cases) == len(failures) == 1, printed
    # Not a crash, and not a wait that ran out.
    asserted = r"assert |AssertionError(?!: the condition never held)|Failed: DID NOT RAISE"
    assert re.match(asserted, failures[0].get("message")), printed
    statements = re.findall(r"^    .*", failures[0].text, re.M)
    assert guard.fails in "\n".join(statements), printed


@pytest.mark.timeout(60 * len(CHOSEN) + 60)
def test_the_same_tests_pass_with_nothing_off():
    nodes = sorted({GUARDS[name].node() for name in CHOSEN})
    cases, printed = run(nodes, {})
    assert [len(case) for case in cases] == [0] * len(nodes), printed
