"""What a short command loads. Start-up time itself is shown by benchmarks/compare.py."""

import subprocess
import sys

from harness import cli
from oxios_server.cli import _MODULES, parser

HEAVY = {"asyncio", "pydantic", "structlog", "argcomplete", "wasmtime", "psycopg", "cryptography"}


def imported(done):
    assert done.returncode == 0, done.stderr
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_run_loads_no_heavy_library_and_no_other_command(server, tmp_path, home):
    (work := tmp_path / "work").mkdir()
    options = {"env": {"PYTHONPROFILEIMPORTTIME": "1"}, "cwd": work}
    embedded = imported(cli("run", "--", "true", home=home, **options))
    token = server.mint(workspace=str(work)).token
    served = imported(server.cli("run", "--", "true", token=token, **options))
    assert "oxios_server.app" in embedded - served
    assert not (embedded | served) & {*HEAVY, "oxios_server.cli.commands.listing"}


def test_work_done_meanwhile_gives_its_result_or_its_error_and_leaves_no_process():
    code = """
import os, threading, oxios
from oxios_server.cli.forking import meanwhile
def refuse():
    raise oxios.NotFound("no such toolchain", remedy="name another")
def outcome(work):
    try:
        with meanwhile(work) as result:
            return result()
    except oxios.OxiosError as error:
        return type(error).__name__, error.remedy
assert outcome(os.getppid) == os.getpid()
assert outcome(refuse) == ("NotFound", "name another")
assert outcome(lambda: os._exit(1))[0] == "Unavailable"
try:
    raise AssertionError(os.wait())
except ChildProcessError:
    pass
threading.Thread(target=threading.Event().wait, daemon=True).start()
assert outcome(os.getpid) == os.getpid()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_module_has_the_command_of_its_name():
    for name in _MODULES:
        assert f"    {name}" in parser(name).format_help()


def test_grpc_still_works_with_asyncio(server):
    code = """
import sys
from oxios_server.cli import startup
startup.prepare()
assert "asyncio" not in sys.modules
import asyncio, oxios
async def main():
    async with oxios.connect_async(*sys.argv[1:]) as kernel:
        print((await kernel.tokens.inspect()).id)
asyncio.run(main())
"""
    token = server.owner.token
    command = [sys.executable, "-c", code, server.address, token.reveal()]
    assert subprocess.check_output(command, text=True).strip() == token.id
