"""E2B's own code-interpreter SDK for Python."""

import asyncio
import base64

import e2b
import pytest
from e2b_code_interpreter import AsyncSandbox, Sandbox

FIGURES = """
import matplotlib.pyplot as plt, pandas
_, (a, b, c, d, e) = plt.subplots(5)
a.plot([1, 2], [3, 4], label="up"); a.set_xlabel("Time (s)"); a.set_title("Line")
b.scatter([1], [2]); c.bar(["x", "y"], [5, 6]); d.pie([1, 3], labels=["p", "q"])
e.boxplot([1, 2, 3, 4, 50])
plt.show()
pandas.DataFrame({"n": [1, 2]})
"""


@pytest.fixture
def box(key):
    return Sandbox.create(envs={"A": "sandbox"})


def test_cells_keep_their_state_and_stream_what_happens(box):
    heard = []
    hooks = dict.fromkeys(("on_stdout", "on_stderr", "on_result", "on_error"), heard.append)
    first = box.run_code("import os; x = 41; print('out'); x + 1", **hooks)
    assert (first.text, first.logs.stdout, first.execution_count) == ("42", ["out\n"], 1)
    assert first.logs.stderr == []
    failed = box.run_code("x / 0", **hooks).error
    assert (failed.name, failed.value) == ("ZeroDivisionError", "division by zero")
    assert [heard[0].line, *heard[1:]] == ["out\n", first.results[0], failed]
    seen = box.run_code("[os.getcwd(), os.getenv('A'), os.getenv('B')]", envs={"B": "cell"})
    assert seen.results[0].json == ["/home/user", "sandbox", "cell"]
    assert box.run_code("os.getenv('B', 'gone')").text == "gone"
    assert box.run_code("whoami | tee who", language="bash").logs.stdout == ["user\n"]
    assert box.files.read("who") == "user\n"
    with pytest.raises(e2b.TimeoutException):
        box.run_code("while True: pass", timeout=0.5)
    assert box.run_code("x").text == "41"
    with pytest.raises(e2b.SandboxException, match="does not support cells in r"):
        box.run_code("1", language="r")


def test_figures_and_tables_have_e2bs_formats(box):
    figure, table = box.run_code(FIGURES).results
    assert base64.b64decode(figure.png).startswith(b"\x89PNG") and not figure.is_main_result
    line, dots, bars, pie, boxes = figure.chart.elements
    assert (line.type, line.title, line.x_unit) == ("line", "Line", "s")
    assert (line.elements[0].label, line.elements[0].points) == ("up", [(1, 3), (2, 4)])
    assert dots.elements[0].points == [(1, 2)]
    assert [(bar.label, bar.value) for bar in bars.elements] == [("x", 5), ("y", 6)]
    assert [(part.label, part.angle) for part in pie.elements] == [("p", 90), ("q", 270)]
    assert (boxes.elements[0].median, boxes.elements[0].outliers) == (3, [50])
    assert table.data == {"n": [1, 2]} and "<table" in table.html and table.is_main_result


def test_a_script_finds_the_packages_that_a_cell_finds(box):
    box.files.write("script.py", "import numpy; print(numpy.__file__)")
    script = box.commands.run("python script.py; :").stdout.strip()
    where = box.run_code("import numpy, sys; [numpy.__file__, sys.executable]").results[0].json
    # Unless the kernel's Python stands in for the host's.
    assert script == where[0] or where[1].startswith("/oxios/")


def test_contexts_are_apart_and_a_kill_ends_a_cell(key):
    async def main():
        box = await AsyncSandbox.create()
        context = await box.create_code_context(cwd="/tmp")
        assert (await box.run_code("x = 1\n%pwd", context=context)).text == "/tmp"
        assert (await box.run_code("x")).error.name == "NameError"
        assert context in await box.list_code_contexts()
        await box.restart_code_context(context)
        assert (await box.run_code("x", context=context)).error.name == "NameError"
        await box.remove_code_context(context)
        with pytest.raises(e2b.NotFoundException):
            await box.run_code("1", context=context)
        with pytest.raises(e2b.TimeoutException):
            await box.run_code("print(1)\nwhile True: pass", on_stdout=lambda line: box.kill())

    asyncio.run(main())
