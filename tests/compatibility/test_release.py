"""The two promises to users of the release: their programs work, and what they stored opens."""

import asyncio
import json
import subprocess
import tempfile
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from compatibility import versions

pytestmark = pytest.mark.skipif(
    not versions.has_release(), reason="needs git, and a clone with the release in its history"
)
OLD, NEW = "released", "today"
CONFIG = 'version = 1\nlisten = ["unix:{home}/own.sock"]\nsync = false\ndrain = "5s"\n'


@pytest.fixture(scope="module")
def installed():
    with tempfile.TemporaryDirectory(prefix="oxios-test-") as folder:
        yield {OLD: versions.released(Path(folder, OLD)), NEW: versions.today(Path(folder, NEW))}


@pytest.fixture
def workspace(home):
    (folder := home.with_name("project")).mkdir()
    return folder


def test_no_name_argument_flag_or_template_has_changed(installed, home):
    old, new = (version.program("surface.py", home=home) for version in installed.values())
    assert old["source"] != new["source"]
    for sample in ("kernel.exec.run takes argv=", "oxios token mint --ttl VALUE", "oxios.local"):
        assert sample in old["facts"]
    assert sorted(set(old["facts"]) - set(new["facts"])) == []
    now_needed = {name: set(new["needs"][name]) - set(was) for name, was in old["needs"].items()}
    assert {name: more for name, more in now_needed.items() if more} == {}


@pytest.mark.parametrize(("client", "kernel"), [(OLD, OLD), (OLD, NEW), (NEW, NEW)])
def test_a_program_written_for_the_release_works(installed, home, workspace, client, kernel):
    with installed[kernel].serving(home) as address:
        given = {"OXIOS_ADDRESS": address, "OXIOS_TOKEN": (home / "owner.token").read_text()}
        installed[client].program("client.py", workspace, home=home.with_name("own"), **given)


@pytest.fixture(scope="module")
def on_released_kernel(installed):
    """The environment in which today's commands use a released kernel."""
    old, new = installed.values()
    home = old.command.parents[1] / "state/home"
    (workspace := home.with_name("project")).mkdir(parents=True)
    with old.serving(home) as address:
        token = old.oxios("token", "mint", "--workspace", workspace, home=home).strip()
        yield new.environment(home, OXIOS_ADDRESS=address, OXIOS_TOKEN=token)


def test_todays_oxios_run_passes_its_input_to_a_released_kernel(on_released_kernel):
    line = "head -c 3000000 /dev/zero | oxios run -- wc -c; oxios run -- cat </dev/null; "
    line += "oxios run -- yes | head -1; oxios run --shell -- exit 3; echo $?"
    options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "timeout": 60}
    done = subprocess.run(["sh", "-c", line], env=on_released_kernel, **options)
    assert (done.stdout, done.stderr) == ("3000000\ny\n3\n", "")


def test_todays_oxios_mcp_serves_a_released_kernel(installed, on_released_kernel):
    command = str(installed[NEW].command)
    bridge = StdioServerParameters(command=command, args=["mcp"], env=on_released_kernel)

    async def scene():
        async with Client(bridge) as client:

            async def said(tool, **arguments):
                return (await client.call_tool(tool, arguments)).content[0].text

            assert "would ignore stage" in await said("sandboxes_create", stage=True)
            assert await said("sandboxes_list") == "sandboxes: (empty)"
            names = {tool.name for tool in (await client.list_tools()).tools}
            assert "exec_run" in names and "files_move" not in names
            line = r"printf '\211PNG\0' > a.png; echo done"
            assert await said("exec_run", shell=line) == "exit code 0\nstdout:\ndone"
            assert "older version" in await said("files_read", path="a.png")

    asyncio.run(scene())


def test_a_released_home_and_its_backup_open_whole(installed, home, workspace):
    old, new = installed.values()
    home.mkdir(0o700)
    (home / "config.toml").write_text(CONFIG.format(home=home.parent))
    with old.serving(home) as address:
        kept = json.dumps(old.program("store.py", workspace, home=home, OXIOS_ADDRESS=address))
    restored = home.with_name("restored")
    new.oxios("restore", home.with_name("backup.tar.gz"), home=restored)
    for each, flags in ((restored, ["--restored"]), (home, [])):
        with new.serving(each) as address:
            assert address == f"unix:{home.parent}/own.sock"
            new.program("recall.py", workspace, kept, *flags, home=each, OXIOS_ADDRESS=address)
