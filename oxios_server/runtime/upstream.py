"""Where a kernel gets its upstream proxy from. It is never a token's setting."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from oxios_server.core.context import Core

_NAMES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_VARIABLES = (*_NAMES, *map(str.upper, _NAMES))


@dataclass(frozen=True)
class ProxySetting:
    """The usual variables, for sandboxes' connections and for helpers that have the network."""

    variables: Mapping[str, str] = field(repr=False)

    @classmethod
    def open(cls, core: Core) -> Self:
        """With none configured. A serving kernel's own variables still reach its helpers."""
        own = {} if core.serving else os.environ
        return cls({name: own[name] for name in _VARIABLES if name in own})

    @classmethod
    def configured(cls, url: str, no_proxy: tuple[str, ...]) -> Self:
        values = {"http_proxy": url, "https_proxy": url, "no_proxy": ",".join(no_proxy)}
        # All of them, so that none of the kernel's own is left over.
        return cls({name: values.get(name.lower(), "") for name in _VARIABLES})

    def for_helpers(self) -> tuple[tuple[str, str], ...]:
        """httpx stops at any variable that names SOCKS, so an HTTP proxy beside it takes over."""
        found = dict(self.variables)
        socks = {name for name, url in found.items() if url.strip().lower().startswith("socks")}
        names = (name for name in ("https_proxy", "HTTPS_PROXY") if name not in socks)
        if other := next(filter(None, map(found.get, names)), ""):
            found |= dict.fromkeys(socks, other)
        return tuple(found.items())
