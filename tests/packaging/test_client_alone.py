"""clients/python: the same `import oxios`, with no kernel and few dependencies."""

import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from clients.supplies import ROOT, run

UV = Path(sys.executable).with_name("uv")
CALLS = Path(__file__).with_name("elsewhere.py")
EMBED = """
import importlib.metadata, oxios
print(len(list(importlib.metadata.distributions())))
oxios.local()
"""


def test_the_client_alone_is_small_and_calls_a_kernel(release, machine, server, kernel, workspace):
    machine.install(machine.python("3.11"), release / "repo/clients/python")
    (workspace / "note").touch()
    python = machine.venv / "bin/python"
    env = {"OXIOS_ADDRESS": server.address, "OXIOS_TOKEN": kernel.token.narrow(read=["."]).reveal()}
    done = subprocess.run([python, "-I", CALLS], env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["ran", "PERMISSION_DENIED", "True", "note"], done.stderr

    embedded = machine.run("python", "-c", EMBED)
    assert int(embedded.stdout) <= 7
    assert "only the client is installed" in embedded.stderr


def test_a_wheel_built_from_its_sdist_holds_the_client_package(release, wheel, tmp_path):
    with_this = ("--no-build-isolation", "--python", sys.executable)
    run(UV, "build", *with_this, "--out-dir", tmp_path, release / "repo/clients/python")

    def files(path):
        with zipfile.ZipFile(path) as archive:
            return {name for name in archive.namelist() if ".dist-info/" not in name}

    [own] = tmp_path.glob("*.whl")
    assert files(own) == {name for name in files(wheel) if name.startswith("oxios/")}


def test_it_has_the_version_and_the_requirements_of_the_whole():
    whole, alone = (
        tomllib.loads((folder / "pyproject.toml").read_text())["project"]
        for folder in (ROOT, ROOT / "clients/python")
    )
    assert set(alone["dependencies"]) < set(whole["dependencies"])
    assert all(alone[key] == whole[key] for key in ("version", "requires-python", "license"))
