"""A libseccomp that lacks something gives a stricter filter, or a message."""

import errno
import os
import subprocess
import sys

import pytest

from harness import PYTHON

# What 2.4 has never heard of, and one more, whose number oxios does not know either.
FORGETFUL = """
known = pyseccomp.resolve_syscall
forgotten = lambda arch, name: known(arch, name) >= 424 or name == "sysinfo"
pyseccomp.resolve_syscall = lambda *asked: -1 if forgotten(*asked) else known(*asked)
"""
REFUSING = """
def refuse(*_): raise OSError(22, "Invalid argument")
pyseccomp.SyscallFilter.{} = refuse
"""


def oxios_with(patch, *arguments, home, workspace):
    code = f"import pyseccomp\n{patch}\nimport oxios_server.__main__"
    options = {"env": {**os.environ, "OXIOS_HOME": str(home)}, "cwd": workspace, "text": True}
    return subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, **options)


def test_a_call_that_it_does_not_know_is_refused_and_the_rest_works(home, workspace):
    code = "import ctypes as c; c.CDLL(None, use_errno=True).sysinfo(None); exit(c.get_errno())"
    for patch, expected in ((FORGETFUL, errno.ENOSYS), ("", errno.EFAULT)):
        ran = oxios_with(patch, "run", "--", PYTHON, "-c", code, home=home, workspace=workspace)
        assert ran.returncode == expected, ran.stderr


@pytest.mark.parametrize("method", ["set_attr", "add_rule", "export_bpf"])
def test_doctor_says_so_when_it_cannot_make_a_filter(home, workspace, method):
    ran = oxios_with(REFUSING.format(method), "doctor", home=home, workspace=workspace)
    assert ran.returncode != 0
    assert "install libseccomp 2.5 or later" in ran.stderr
    assert "Traceback" not in ran.stderr
