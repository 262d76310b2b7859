import subprocess
import sys
import zipfile

import pytest

from harness import PYTHON, Server


def wheel(folder):
    with zipfile.ZipFile(path := folder / "tiny-1-py3-none-any.whl", "w") as file:
        file.writestr("tiny.py", "n = 9")
        file.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        file.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        file.writestr("tiny-1.dist-info/RECORD", "")
    return f"!pip install -q --no-index {path}\nimport tiny; tiny.n"


@pytest.fixture(scope="module")
def small(server, small_tar):
    assert not server.cli("image", "import", small_tar, "--name", "code/small").returncode
    return "code/small"


def test_a_projects_venv_is_used_and_lent_only_the_named_packages(kernel, workspace, value):
    venv = workspace / "venv"
    subprocess.run([PYTHON, "-m", "venv", "--without-pip", venv], check=True)
    next(venv.glob("lib/*/site-packages")).joinpath("pandas.py").write_text("own = True")
    box = {"sandbox_id": kernel.sandboxes.create(env={"PATH": f"{venv}/bin:/usr/bin:/bin"}).id}
    assert value(kernel, "import pandas; pandas.own", **box) == "True"
    find = "from importlib.util import find_spec; bool(find_spec({!r}))".format
    assert value(kernel, find("traitlets"), **box) == "True"
    for name in ("grpc", "oxios_server", "pytest"):
        assert value(kernel, find(name), **box) == "False"
    change = "import traitlets; open(traitlets.__file__, 'a')"
    assert "Read-only" in kernel.code.run(code=change, **box).error.message


def test_an_image_with_no_python_gets_the_kernels_with_its_packages(mint, small, workspace, value):
    kernel = mint(images=[small], root=True)
    saved = kernel.sandboxes.snapshot(id=kernel.sandboxes.create(image=small).id).id
    fork = {"sandbox_id": kernel.sandboxes.create(snapshot=saved, root=True).id}
    assert not kernel.code.run(code="x = 6 * 7", **fork).warnings
    code = "import numpy, sqlite3, ssl, sys\n!{sys.executable} -c 'print(1)'\nint(numpy.sum([x]))"
    result = kernel.code.run(code=code, **fork)
    assert (result.stdout, result.value) == ("1\n", "42"), result
    assert value(kernel, "sys.version_info[:3]", **fork) == str(sys.version_info[:3])
    assert value(kernel, wheel(workspace), **fork) == "9"
    if kernel.sandboxes.list().sandboxes[-1].isolation.users == "range":
        kernel.code.create_context(name="theirs", user="user", cwd="/home/user", **fork)
        assert value(kernel, "import os; os.getuid()", context="theirs", **fork) == "1000"


def test_a_python_that_cannot_run_ipython_is_replaced_and_the_result_says_so(kernel, workspace):
    (workspace / "python3").write_text("#!/bin/sh\necho 'SyntaxError: too old' >&2; exit 1")
    (workspace / "python3").chmod(0o755)
    box = kernel.sandboxes.create(env={"PATH": str(workspace)}).id
    result = kernel.code.run(code="1 + 1", sandbox_id=box)
    assert result.value == "2" and result.warnings[0].endswith("SyntaxError: too old")


def test_it_is_not_listed_without_ipython_and_the_owner_chooses_the_packages(home, workspace):
    home.mkdir(0o700)
    (home / "config.toml").write_text('version = 1\n[code]\npackages = ["cronsim"]')
    start = "import sys; sys.modules['IPython'] = None; import oxios_server.__main__"
    with Server(home, command=[sys.executable, "-c", start]) as server:
        kernel = server.mint(workspace=workspace)
        names = [tool.name for tool in kernel.tools.list().tools]
        assert "exec.run" in names and "code.run" not in names
        kernel.code.run()
    lent = [path.name for path in home.glob("cache/interpreter/*/packages/*")]
    assert "cronsim" in lent and "pandas" not in lent
