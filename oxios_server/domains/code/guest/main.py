"""Starts the interpreter, in whichever Python the sandbox has. The kernel never imports this.

Arguments: the marker for messages, the suffix of the kernel's extension modules, and "yield" if a
Python that cannot load those should make way for the kernel's.
"""

import importlib
import importlib.machinery
import importlib.util
import os
import shutil
import site
import sys
import sysconfig

HERE = sys.path[0]
MAKING_WAY = 86


def main():
    marker, suffix, policy = sys.argv[1:]
    sys.argv[:] = [""]
    same_build = suffix in importlib.machinery.EXTENSION_SUFFIXES
    chosen = sys.prefix != sys.base_prefix or os.path.isdir(sys.prefix + "/conda-meta")
    if policy == "yield" and not (same_build or chosen):
        sys.exit(MAKING_WAY)
    if sys.executable.startswith(HERE + "/"):
        # The program itself starts only through its own loader.
        sys.executable = HERE + "/python/bin/python3"
        os.environ["PATH"] = os.path.dirname(sys.executable) + ":" + os.environ.get("PATH", "")
    prepare_pip()
    # Last, so that the sandbox's own packages come first.
    sys.path += [HERE + "/ipython"] + [HERE + "/packages"] * same_build
    shell = load()
    # As in a notebook. Not sooner, or a file in the working folder could stand in for a module.
    sys.path[sys.path.index(HERE)] = ""
    shell.serve(bytes.fromhex(marker))


def load():
    before = set(sys.modules)
    try:
        return importlib.import_module("oxios_shell")
    except Exception:
        if sys.version_info < (3, 11):  # noqa: UP036
            sys.exit("it is Python " + sys.version.split()[0] + ", and has no IPython of its own")
        # The sandbox has something that IPython needs, and it is too old.
        for name in set(sys.modules) - before:
            if name.partition(".")[0] not in sys.stdlib_module_names:
                del sys.modules[name]
        sys.path.insert(0, HERE + "/ipython")
        return importlib.import_module("oxios_shell")


def prepare_pip():
    """Has `!pip install` put packages where the next import finds them."""
    os.environ.setdefault("PIP_BREAK_SYSTEM_PACKAGES", "1")
    os.environ.setdefault("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    os.environ.setdefault("PIP_ROOT_USER_ACTION", "ignore")
    own = sysconfig.get_path("purelib")
    in_venv = sys.prefix != sys.base_prefix
    to_home = in_venv and not os.access(own, os.W_OK)
    if to_home:
        os.environ.setdefault("PIP_PREFIX", site.getuserbase())
    if (to_home or not in_venv) and site.getusersitepackages() not in sys.path:
        first = (at for at, path in enumerate(sys.path) if path.endswith("-packages"))
        sys.path.insert(next(first, len(sys.path)), site.getusersitepackages())
    found = importlib.util.find_spec("pip")
    pip = os.path.dirname(found.origin) if found and found.origin else HERE + "/installer/pip"
    beside = os.path.dirname(shutil.which("pip") or "") == os.path.dirname(sys.executable)
    if os.path.isdir(pip) and not (found and beside):
        os.environ.update(OXIOS_PYTHON=sys.executable, OXIOS_PIP=pip)
        os.environ["PATH"] = HERE + "/bin:" + os.environ.get("PATH", "")


main()
