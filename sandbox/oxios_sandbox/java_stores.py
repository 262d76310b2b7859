"""Making Java trust what the sandbox does.

A variable could do that, but the JVM announces it on stderr at every start. So the store is shown
in place of each installed one, and the variable is kept for images, which are not searched.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Iterator, Mapping, Sequence

from oxios_policies.patterns import within_any
from oxios_sandbox import layout
from oxios_sandbox.spec import Spec

_OF_THE_SYSTEM = ("/usr/lib/jvm/*", "/usr/lib64/jvm/*", "/usr/java/*", "/usr/local/*jdk*")
_IN_A_JDK = ("lib/security/cacerts", "jre/lib/security/cacerts")
_OPTIONS = "JAVA_TOOL_OPTIONS"


def installed(spec: Spec) -> tuple[str, ...]:
    """The stores that the spec's may have to stand in for."""
    if not spec.java_store or spec.has_image:
        return ()
    # A toolchain is a JDK, or holds several, as SDKMAN's folder does.
    tools = [glob.escape(path) + below for path in spec.view.toolchains for below in ("", "/*")]
    patterns = (f"{jdk}/{name}" for jdk in (*_OF_THE_SYSTEM, *tools) for name in _IN_A_JDK)
    return tuple(sorted({os.path.realpath(path) for each in patterns for path in glob.glob(each)}))


def operations(
    spec: Spec, system: Sequence[str], hidden: Sequence[str]
) -> Iterator[tuple[str, ...]]:
    for path in installed(spec):
        shown = within_any(path, (*system, *spec.view.toolchains))
        if shown and not within_any(path, (*hidden, *spec.view.write)):
            yield "stand in for", path, f"{layout.HOME}/{spec.java_store}"


def variables(spec: Spec) -> Mapping[str, str]:
    if not (spec.java_store and spec.has_image):
        return {}
    option = f"-Djavax.net.ssl.trustStore={layout.HOME}/{spec.java_store}"
    # Ours first, so that the guest's own win.
    return {_OPTIONS: f"{option} {spec.env.get(_OPTIONS, '')}".rstrip()}
