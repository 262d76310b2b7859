"""For testing your own policies: a throw-away kernel, and Hypothesis strategies for grants.

Put `pytest_plugins = ["oxios.testing"]` in your conftest.py to get the fixtures.
"""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Unpack

import oxios
from oxios import Kernel, MintTerms, Terms
from oxios._shared.extras import how_to_install
from oxios._shared.scopes import DOMAINS, EXEC_MODES, RIGHTS
from oxios._shared.terms import StrPath, restriction
from oxios.v1.grant_pb2 import Restriction

try:
    import pytest
    from hypothesis import strategies as st
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"oxios.testing needs {error.name}; {how_to_install('testing')}"
    ) from None

__all__ = ["grants", "links", "oxios_kernel", "oxios_workspace", "throwaway"]


@contextmanager
def throwaway(
    policy: StrPath = "worker", *, unmask: Iterable[str] = (), **terms: Unpack[MintTerms]
) -> Iterator[Kernel]:
    """`oxios.local` with a home that is deleted afterwards. The workspace defaults to a new one."""
    # Not pytest's own folders, which can be too long for the path of a socket.
    with tempfile.TemporaryDirectory(prefix="oxios-") as folder:
        if "workspace" not in terms:
            terms["workspace"] = tempfile.mkdtemp(dir=folder)
        with oxios.local(policy, home=f"{folder}/home", unmask=unmask, **terms) as kernel:
            yield kernel


@pytest.fixture
def oxios_workspace(tmp_path: Path) -> Path:
    """An empty folder: the workspace of `oxios_kernel`."""
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def oxios_kernel(oxios_workspace: Path) -> Iterator[Callable[..., Kernel]]:
    """`oxios_kernel(policy, **terms)` starts a throw-away kernel, which ends with the test."""
    with ExitStack() as stack:

        def start(policy: StrPath = "worker", **terms: Any) -> Kernel:
            terms.setdefault("workspace", oxios_workspace)
            return stack.enter_context(throwaway(policy, **terms))

        yield start


def grants(
    *,
    paths: Sequence[StrPath] = (".", "..", "/"),
    patterns: Sequence[str] = (".env", "*.pem", "./.git"),
    hosts: Sequence[str] = (
        "*",
        "example.com",
        "*.example.com",
        "api.example.com:443",
        "GET,HEAD api.example.com/v1",
    ),
) -> st.SearchStrategy[Terms]:
    """Terms for `narrow` or `local`, over the names given. Each kind may be left out."""

    def some(items: Iterable[Any]) -> st.SearchStrategy[list[Any]]:
        choices = list(items)
        return st.lists(st.sampled_from(choices), max_size=3) if choices else st.builds(list)

    kinds: Any = {
        "read": some(paths),
        "write": some(paths),
        "hide": some(patterns),
        "protect": some(patterns),
        "net": some(hosts),
        "exec": some(EXEC_MODES),
        "programs": some(["python", "*"]),
        "allow": some(f"{domain}:{right}" for domain in DOMAINS for right in RIGHTS),
        # Roomy, so that a test is refused for what it asks and not for being slow.
        "ttl": st.integers(3600, 86_400),
        "timeout": st.integers(60, 3600),
        "memory": st.integers(256 << 20, 8 << 30),
        "max_calls": st.integers(1000, 100_000),
    }
    drawn: st.SearchStrategy[Any] = st.fixed_dictionaries({}, optional=kinds)
    return drawn


def links(terms: st.SearchStrategy[Terms] | None = None) -> st.SearchStrategy[Restriction]:
    """Links for `Token.restrict`, which unlike `narrow` may ask for more than a token holds."""
    return (grants() if terms is None else terms).map(lambda each: restriction(each, time.time()))
