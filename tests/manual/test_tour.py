"""The tour, typed into one shell. In what it shows, … stands for any text."""

import re

from manual.pages import blocks


def test_each_command_prints_what_the_tour_shows(typed):
    session = "".join(blocks("docs/tour.md", "console"))
    steps = [step.partition("\n") for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]]
    script = "".join(f"{command}\nprintf '\\0'\n" for command, _, _ in steps)
    done = typed(f"exec 2>&1\n{script}wait")
    *printed, rest = done.stdout.split("\0")
    for (command, _, shown), output in zip(steps, printed, strict=True):
        pattern = ".*".join(map(re.escape, shown.split("…")))
        assert re.fullmatch(pattern, output, re.DOTALL), f"{command} printed:\n{output}"
    assert len(steps) > 15 and not rest
