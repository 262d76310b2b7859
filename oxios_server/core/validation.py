"""What pydantic found wrong with a file, as people read it."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


def cause(problem: ErrorDetails) -> str:
    return problem["msg"].removeprefix("Value error, ")


def located(problem: ErrorDetails, skip: int = 0) -> str:
    """The keys that lead to the problem, but for the first `skip`, and then its cause."""
    return ": ".join([*map(str, problem["loc"][skip:]), cause(problem)])
