import json
import os
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

import oxios
from harness import eventually
from oxios._toolbox import Toolbox
from oxios.v1.exec_pb2 import OUTCOME_EXITED, OUTCOME_SIGNALLED, OUTCOME_TIMED_OUT
from oxios_server.domains.code import frames

PLOT = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"


def test_variables_last_and_each_kind_of_output_arrives(shared, value):
    first = shared.code.run(code="x = 6 * 7")
    assert (first.value, list(first.displays)) == ("", [])
    result = shared.code.run(
        code="import ctypes, os, sys\nprint('é'); print('e', file=sys.stderr)\n"
        "!echo shell {x}; echo err >&2\nos.write(1, b'\\xff\\n'); ctypes.CDLL(None).printf(b'C')\nx"
    )
    assert (result.stdout, result.stderr) == ("é\nshell 42\n\ufffd\nC", "e\nerr\n")
    assert (result.value, result.execution_count) == ("42", first.execution_count + 1)
    assert value(shared, "import asyncio; await asyncio.sleep(0, result=_)") == "42"
    assert value(shared, "asyncio.run(asyncio.sleep(0, result=1))") == "1"
    assert "'x'" in value(shared, "%who_ls")
    assert value(shared, "x;") == value(shared, "") == ""


def test_an_image_that_is_shown_is_displayed_and_opens_no_viewer(shared):
    viewer = "mkdir /tmp/b; ln -s /bin/true /tmp/b/xdg-open"
    code = f"!{viewer}\nfrom PIL import Image; Image.new('RGB', (4, 4)).show()"
    [shown] = shared.code.run(code=code, env={"PATH": "/tmp/b:/usr/bin:/bin"}).displays
    assert shown.data["image/png"].startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("code", "name", "message"),
    [
        ("def f(): raise ValueError('no \\ud800')\nf()", "ValueError", "no \\ud800"),
        ("def f(:", "SyntaxError", "invalid syntax"),
        ("input()", "EOFError", "EOF"),
        ("import sys; sys.exit(3)", "SystemExit", "3"),
        ("class A:\n def __repr__(self): 1 / 0\nA()", "ZeroDivisionError", "zero"),
        ("%nope", "UsageError", "%nope"),
        ("raise ExceptionGroup('both', [KeyError(1)])", "ExceptionGroup", "both"),
    ],
)
def test_an_error_is_structured_and_keeps_the_state(shared, code, name, message):
    result = shared.code.run(code=code)
    assert (result.error.name, result.state_lost) == (name, False)
    assert message in result.error.message
    assert name in result.error.traceback and "\x1b" not in result.error.traceback


def test_figures_tables_and_json_come_as_mime_bundles(shared):
    result = shared.code.run(
        code=f"{PLOT}\nimport pandas\nfrom IPython.display import JSON, Markdown\n"
        "display(JSON({'a': [1]}), Markdown('*b*'))\npandas.DataFrame({'n': [7]})"
    )
    figure, data, text, table = result.displays
    assert figure.data["image/png"].startswith(b"\x89PNG")
    assert json.loads(data.data["application/json"]) == {"a": [1]}
    assert text.data["text/markdown"] == b"*b*"
    assert b"<td>7</td>" in table.data["text/html"] and "0  7" in result.value
    assert [each.is_value for each in result.displays] == [False, False, False, True]
    [plain] = shared.code.run(code="{'a': float('nan')}").displays
    assert plain.data["application/json"] == b'{"a": null}'


def test_a_model_reads_a_cell_and_is_shown_its_figure(shared):
    box = Toolbox(shared)
    result = box.call("code_run", {"code": f"print('hi'); {PLOT}\n1 + 1"})
    assert result.text == "stdout:\nhi\ndisplayed:\n[image/png, attached]\nvalue:\n2"
    assert [image.mime_type for image in result.images] == ["image/png"]
    failed = box.call("code_run", {"code": "print('x' * 10**6); 1 / 0"})
    assert failed.is_error and failed.text.startswith("error: ZeroDivisionError")
    assert "----> 1" in failed.text and len(failed.text) < 60_000


def test_bash_runs_and_other_languages_are_refused(shared):
    result = shared.code.run(code="echo $A; echo e >&2; exit 3", language="bash", env={"A": "1"})
    assert (result.stdout, result.stderr, result.error.message) == ("1\n", "e\n", "exit code 3")
    assert shared.code.run(code="echo -$A", language="bash").stdout == "-\n"
    with pytest.raises(oxios.InvalidRequest, match="python and bash, and not 'javascript'"):
        shared.code.run(code="1", language="javascript")


@pytest.mark.parametrize(
    "slow",
    [
        "while True: pass",
        "!sleep 60",
        "import asyncio; await asyncio.sleep(60)",
    ],
)
def test_a_timeout_interrupts_the_cell_and_keeps_the_state(shared, value, slow):
    value(shared, "kept = 0")
    result = shared.code.run(
        code=f"kept = 1; print('so far')\n{slow}\nkept = 2", timeout_seconds=0.4
    )
    assert (result.error.name, result.timed_out, result.state_lost) == ("TimeoutError", True, False)
    assert result.stdout == "so far\n"
    assert value(shared, "import asyncio; await asyncio.sleep(0); kept") == "1"


def test_a_stream_brings_output_at_once_and_cancelling_it_interrupts(shared, value):
    code = "import time; kept = 3; print('a'); display(1); time.sleep(100)"
    with shared.code.stream(cell={"code": code}) as replies:
        assert next(replies).stdout == "a\n"
        assert next(replies).display.data["text/plain"] == b"1"
    *_, shown, last = shared.code.stream(cell={"code": "print('b'); kept"})
    assert (shown.display.is_value, last.result.value, last.result.stdout) == (True, "3", "")


def test_output_displays_and_code_have_limits(shared):
    result = shared.code.run(code="print('é' * 10**6, end='end')", max_output_bytes=101)
    assert (result.stdout, result.stdout_cut.total_bytes) == ("é" * 50, 2_000_003)
    assert result.stdout_cut.tail.endswith(b"end")
    raw = "display({{'text/plain': 'x' * {}}}, raw=True)".format
    result = shared.code.run(code=f"{raw(9 << 20)}\nfor _ in range(257): {raw(1)}")
    assert len(result.displays) == 256 and "displays left out: 2." in result.warnings[0]
    assert len(shared.code.run(code="'v' * 2**21").value) < 2**20 + 10
    assert len(shared.code.run(code="raise KeyError('k' * 10**6)").error.message) < 70_000
    with pytest.raises(oxios.InvalidRequest, match="4 MiB"):
        shared.code.run(code="#" * (5 << 20))
    assert shared.code.run(code=f"len('{'x' * 200_000}')").value == "200000"


def test_a_child_of_a_fork_does_not_take_the_next_cell(shared, value):
    pid = value(shared, "import os; child = os.fork(); child and os.waitpid(child, 0); os.getpid()")
    assert value(shared, "os.getpid()") == pid


FORGED = "get_ipython().channel.send({}); import time; time.sleep(60)"


@pytest.mark.parametrize(
    ("code", "outcome", "words"),
    [
        ("exit(4)", OUTCOME_EXITED, "exited with code 4"),
        ("import ctypes; ctypes.string_at(0)", OUTCOME_SIGNALLED, "Segmentation fault"),
        (FORGED.format("b'd', b'\\xff'"), None, "makes no sense"),
        (
            "import signal, time; signal.signal(2, signal.SIG_IGN); time.sleep(60)",
            OUTCOME_TIMED_OUT,
            "would not be interrupted",
        ),
    ],
)
def test_an_interpreter_that_ends_says_so_and_the_next_is_fresh(shared, code, outcome, words):
    seconds = 0.3 if outcome == OUTCOME_TIMED_OUT else 0
    result = shared.code.run(code=f"lost = 1; print('last')\n{code}", timeout_seconds=seconds)
    assert result.state_lost and outcome in (None, result.outcome)
    assert result.stdout == "last\n" and words in result.error.message
    after = shared.code.run(code="'lost' in dir()")
    assert (after.value, after.execution_count, after.warnings) == ("False", 1, [])


def test_an_end_between_cells_is_told_with_the_next(shared, value):
    pid, box = value(shared, "import os; os.getpid()"), shared.code.run().sandbox_id
    shared.exec.run(shell=f"kill -9 {pid}", sandbox_id=box)
    # Only the sandbox is left.
    eventually(lambda: len(shared.work.list().tokens[0].work) == 1)
    assert "variables of earlier cells are lost" in shared.code.run(code="1").warnings[0]


@given(st.lists(st.tuples(st.booleans(), st.binary(max_size=30))), st.integers(1, 40))
def test_messages_are_found_however_the_stream_is_cut(parts, step):
    marker, data = frames.new_marker(), b""
    for is_message, part in [*parts, (True, b"")]:
        data += marker + struct.pack(">cBH", b"d", 3, len(part)) + part if is_message else part
    splitter = frames.Splitter(marker)
    found = [x for at in range(0, len(data), step) for x in splitter.feed(data[at : at + step])]
    assert [part for kind, part in found if kind] == [*(p for is_, p in parts if is_), b""]
    assert b"".join(p for kind, p in found if not kind) == b"".join(p for i, p in parts if not i)


def test_contexts_have_their_own_variables_folder_and_language(kernel, workspace, value):
    (workspace / "sub").mkdir()
    (workspace / "sub/random.py").write_text("raise SystemExit")
    (workspace / "sub/mine.py").write_text("n = 5")
    assert not kernel.code.list_contexts().contexts and not kernel.sandboxes.list().sandboxes
    made = kernel.code.create_context(name="b", cwd="sub", env={"A": "1"}).context
    assert (made.language, made.cwd) == ("python", os.path.realpath(workspace / "sub"))
    assert value(kernel, "import mine, os; os.environ['A'], mine.n", context="b") == "('1', 5)"
    assert value(kernel, "'mine' in dir()") == "False"
    assert [each.name for each in kernel.code.list_contexts().contexts] == ["b", "default"]
    with pytest.raises(oxios.Conflict):
        kernel.code.create_context(name="b")

    with kernel.code.stream(cell={"code": "print(1)\n!sleep 60", "context": "b"}) as running:
        next(running)
        kernel.code.restart_context(name="b")
        assert "restarted" in list(running)[-1].result.error.message
    assert value(kernel, "'mine' in dir()", context="b") == "False"
    kernel.code.delete_context(name="b")
    with pytest.raises(oxios.NotFound, match="no context named 'b'"):
        kernel.code.run(code="1", context="b")
    with pytest.raises(oxios.InvalidRequest, match="cannot enter"):
        kernel.code.create_context(cwd="missing")
    with pytest.raises(oxios.PermissionDenied, match="root"):
        kernel.code.create_context(user="user")
    assert [each.name for each in kernel.code.list_contexts().contexts] == ["default"]
