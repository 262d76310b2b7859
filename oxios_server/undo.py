"""ExitStack's job for the path that every call takes, at a fraction of its cost."""

from __future__ import annotations

from collections.abc import Callable

Steps = list[Callable[[], object]]


def unwind(steps: Steps) -> None:
    """Takes each step once, the last first, even if some raise."""
    while steps:
        try:
            steps.pop()()
        except BaseException:
            unwind(steps)
            raise
