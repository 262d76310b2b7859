"""Kernels in the Landlock tier: on a real host with user namespaces switched off."""

import contextlib
import os
import sys
import tempfile

from harness import Server, python

# In a container that has none to begin with, bwrap cannot run.
NO_USERNS = (
    []
    if os.environ.get("NO_USER_NAMESPACES")
    else ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/", "--"]
)


def with_abi(abi):
    """An older Linux handles only the rights of its ABI, and so does a ruleset made for it."""
    patch = f"real = landlock.abi; landlock.abi = lambda: min(real(), {abi})"
    code = f"from oxios_sandbox.inside import landlock; {patch}; import oxios_server.__main__"
    return [sys.executable, "-c", code]


@contextlib.contextmanager
def serving(abi):
    with tempfile.TemporaryDirectory() as folder:
        options = {"wrapper": NO_USERNS, "command": with_abi(abi), "env": {"TMPDIR": folder}}
        with Server(f"{folder}/home", **options) as server:
            yield server


def failure(handle, statement):
    """The number of the error that a Python statement ends in, or 0."""
    imports = "import ctypes, os, resource, socket"
    result = python(handle, f"{imports}\ntry:\n {statement}\nexcept OSError as e:\n exit(e.errno)")
    assert not result.stderr, result.stderr.decode()
    return result.exit_code
