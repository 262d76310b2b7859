"""A pytest plugin that starts every kernel with the guard in BROKEN_GUARD switched off.

The product has no such switch. These patch it from outside, before it starts.
"""

import os
import sys

import harness


def _in_launcher(patch):
    boot = f"launcher._BOOT.replace('from oxios_sandbox', {patch!r} + '; from oxios_sandbox')"
    return f"from oxios_sandbox import launcher; launcher._BOOT = {boot}"


NOTHING = "lambda *arguments, **options: None"
STORE = "from oxios_server.core.store.sqlite import SqliteStore"
PATCHES = {
    "none": "pass",
    "masks": "from oxios_sandbox import plan; plan.masking = lambda *_: (); "
    f"from oxios_sandbox import reconciler; reconciler.Reconciler.restore = {NOTHING}",
    "notifications": "from oxios_sandbox.notifications import Notifications; "
    "Notifications.changed = lambda self: set()",
    "landlock": _in_launcher(
        f"import oxios_sandbox.inside.landlock as module; module.Ruleset.enforce = {NOTHING}"
    ),
    "seccomp": _in_launcher(
        f"import oxios_sandbox.inside.privileges as module; module.load_filter = {NOTHING}"
    ),
    "signature": "import oxios._shared.macaroon as m; m.Macaroon.signed_by = lambda *_: True",
    "revocation": f"{STORE}; SqliteStore._revoked = lambda *_: []",
    "budget": f"{STORE}; SqliteStore._reserve = lambda self, links, kind, amount, *_: amount",
}

if guard := os.environ.get("BROKEN_GUARD"):
    harness.OXIOS[:] = [sys.executable, "-c", f"{PATCHES[guard]}; import oxios_server.__main__"]
