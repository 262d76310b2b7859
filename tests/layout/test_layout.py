"""The shape of the server that docs/audit.md promises. `make check` enforces its layers."""

import graphlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[2]
PACKAGES = ("oxios", "oxios_server", "oxios_sandbox", "oxios_policies")
PROTO = """
syntax = "proto3";
package oxios.v1;
import "oxios/v1/options.proto";
// The kernel's clock.
service ClockService {
  option (toolset) = {name: "clock" resource: RESOURCE_DOMAIN};
  // Tells the time, and how often it has been asked.
  rpc Now(NowRequest) returns (NowResponse) {
    option (tool) = {rights: [RIGHT_READ] effect: EFFECT_READ_ONLY};
  }
}
message NowRequest {}
message NowResponse {int32 asked = 1;}
"""
HANDLERS = """
import itertools

from oxios.v1.clock_pb2 import NowResponse


class Counter(itertools.count):
    @classmethod
    def open(cls, core):
        return cls(1)


class Clock:
    @classmethod
    def of(cls, core, call):
        return core.part(Counter)


def now(call, request):
    return NowResponse(asked=next(call.get(Clock)))
"""
USE = """
import oxios
with oxios.local(allow=["clock:read"]) as kernel:
    print(kernel.clock.now().asked, kernel.clock.now().asked)
    print("clock.now" in [tool.name for tool in kernel.tools.list().tools])
    try:
        kernel.narrow(allow=[]).clock.now()
    except oxios.PermissionDenied as refusal:
        print(refusal.flag)
"""


def test_the_core_is_small_enough_to_read():
    files = (ROOT / "oxios_server/core").rglob("*.py")
    assert 1000 < sum(len(file.read_text().splitlines()) for file in files) <= 6000


def test_no_expression_repeats_a_group_possessively():
    """Python before 3.11.5, as on Debian 12, matches those wrongly. An atomic group is right."""
    folders = (ROOT / name for name in ("oxios", "oxios_server", "sandbox", "policies"))
    files = [file for folder in folders for file in folder.rglob("*.py")]
    possessive = re.compile(r"(?<![(\\])\)([*+?]|\{[\d,]+\})\+")
    assert len(files) > 100 and possessive.search("(?:a|b)*+")
    assert [file.name for file in files if possessive.search(file.read_text())] == []


def test_no_module_imports_itself_by_way_of_others():
    graph = grimp.build_graph(*PACKAGES, exclude_type_checking_imports=True, cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert len([*graphlib.TopologicalSorter(imports).static_order()]) > 100


def test_a_new_domain_is_one_proto_file_and_one_folder(tmp_path, home, workspace):
    for part in ("oxios", "oxios_server", "proto", "scripts"):
        shutil.copytree(ROOT / part, tmp_path / part)
    (tmp_path / "docs").mkdir()
    (tmp_path / "proto/oxios/v1/clock.proto").write_text(PROTO)
    (folder := tmp_path / "oxios_server/domains/clock").mkdir()
    (folder / "clock_handlers.py").write_text(HANDLERS)

    env = {**os.environ, "PYTHONPATH": str(tmp_path), "OXIOS_HOME": str(home)}
    subprocess.run([sys.executable, tmp_path / "scripts/generate.py"], env=env, check=True)
    said = subprocess.check_output([sys.executable, "-c", USE], env=env, cwd=workspace, text=True)
    assert said.splitlines() == ["1 2", "True", "--allow clock:read"]
