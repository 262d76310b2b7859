"""The HTTP client and the event loop of every helper that speaks to a service.

Only a helper imports this. The kernel's own process has no HTTP client.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Coroutine, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

import httpx2

from oxios.errors import Cancelled, Unavailable
from oxios_sandbox.egress.trust import kernel_roots, verifying_context
from oxios_sandbox.egress.upstream import UpstreamProxy
from oxios_sandbox.inside.helper import Caller

T = TypeVar("T")


def client(url: str, **options: Any) -> httpx2.AsyncClient:
    """For the service at `url`. It follows no redirect, so a key goes to that host alone."""
    parts = httpx2.URL(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    with usable_proxy():
        return httpx2.AsyncClient(
            verify=verifying_context(kernel_roots()),
            follow_redirects=False,
            # httpx alone would send loopback through a proxy, and knows no ranges of addresses.
            trust_env=not UpstreamProxy(os.environ).exempts(parts.host, port),
            **options,
        )


@contextmanager
def usable_proxy() -> Iterator[None]:
    """Around the making of a client, which is when httpx reads the proxy variables."""
    try:
        yield
    except (ImportError, ValueError):
        remedy = "name an http:// proxy in HTTPS_PROXY, or for SOCKS5 install socksio"
        raise Unavailable("the kernel's proxy variables cannot be used", remedy=remedy) from None


def run(main: Coroutine[Any, Any, T], caller: Caller) -> T:
    """On a loop of its own, in this thread. Raises Cancelled once the call has been stopped."""
    # Not asyncio.run, which would wait for a name look-up that hangs.
    with closing(asyncio.new_event_loop()) as loop:
        task = loop.create_task(main)

        def cancel() -> None:
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(task.cancel)

        caller.on_stop(cancel)
        try:
            return loop.run_until_complete(task)
        except asyncio.CancelledError:
            raise Cancelled("the call was stopped") from None
        finally:
            loop.run_until_complete(loop.shutdown_asyncgens())
