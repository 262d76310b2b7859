import re
from pathlib import Path

import pytest

import oxios
from promises import PROMISES

TESTS = Path(__file__).parent.parent


def test_every_promise_has_tests_and_each_of_them_exists():
    stated = re.findall(r"^\| ([A-Z][0-9]+) \|", (TESTS.parent / "SECURITY.md").read_text(), re.M)
    assert stated == list(PROMISES)
    for file, name in (test.split("::") for tests in PROMISES.values() for test in tests):
        assert f"\ndef {name}(" in (TESTS / file).read_text(), f"{file} has no {name}"


def test_too_large_a_message_token_or_module_is_refused_by_name(kernel, workspace):
    with pytest.raises(oxios.InvalidRequest, match="too large"):
        kernel.exec.run(argv=["true"], stdin=bytes(65 << 20))
    with pytest.raises(oxios.InvalidRequest, match="32768 characters"):
        kernel.narrow(label="x" * 32_768)
    with pytest.raises(oxios.InvalidToken, match="at most 256 patterns"):
        kernel.narrow(hide=[f"./{n}" for n in range(300)]).tokens.inspect()
    with (workspace / "big.wasm").open("wb") as module:
        module.write(b"\0asm\1\0\0\0")
        module.truncate(257 << 20)
    with pytest.raises(oxios.InvalidRequest, match="256 MiB"):
        kernel.exec.run(argv=["big.wasm"])
    assert kernel.exec.run(argv=["true"], stdin=bytes(60 << 20)).exit_code == 0


def test_one_tree_cannot_take_every_sandbox(kernel, mint):
    for _ in range(128):
        kernel.narrow().sandboxes.create()
    with pytest.raises(oxios.Unavailable, match="128 sandboxes"):
        kernel.exec.run(argv=["true"])
    assert mint().exec.run(argv=["true"]).exit_code == 0
