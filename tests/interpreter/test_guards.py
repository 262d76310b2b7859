import uuid

import pytest

import oxios
from harness import Sleeper, eventually
from no_namespaces import serving
from oxios.v1.exec_pb2 import OUTCOME_OUT_OF_DISK, OUTCOME_OUT_OF_MEMORY
from repos import sh


def test_it_needs_the_right_to_run_any_native_code(shared):
    def listed(handle):
        return "code.run" in [tool.name for tool in handle.tools.list().tools]

    for terms in ({"exec": ["wasm"]}, {"commands": ["python3"]}, {"tools": ["exec.run"]}):
        narrowed = shared.narrow(**terms)
        assert not listed(narrowed)
        with pytest.raises(oxios.PermissionDenied):
            narrowed.code.run(code="1")
        with pytest.raises(oxios.PermissionDenied):
            narrowed.code.create_context()
    assert listed(shared.narrow(exec=["argv"], tools=["code.run"]))


def test_a_child_has_its_own_interpreter_which_ends_with_it(server, shared, value):
    parents = shared.code.run(code="secret = 1").sandbox_id
    child, sleeper = shared.narrow(exec=["argv"], tools=["code.run"], max_calls=4), Sleeper()
    own = child.code.run(code="mine = 2; 'secret' in dir()")
    assert own.value == "False"
    with pytest.raises(oxios.NotFound):
        child.code.run(code="secret", sandbox_id=parents)
    assert value(shared, "mine", sandbox_id=own.sandbox_id) == "2"

    with child.code.stream(cell={"code": f"print(1)\n!{' '.join(sleeper.argv)}"}) as running:
        eventually(sleeper.count)
        shared.tokens.revoke(id=child.token.id)
        assert not sleeper.count()
        with pytest.raises(oxios.TokenRevoked):
            list(running)
    records = [r for r in server.audit(child) if r["event"] in ("call", "exit")]
    assert "mine = 2" in str(records[0]) and records[1]["used"]["cpu_microseconds"] > 0


def test_each_cell_gets_new_masks_and_the_git_guards_check(mint, workspace, tmp_path, value):
    sh(workspace, "new .")
    kernel = mint(hide=["*.pem"])
    value(kernel, "kept = 1")
    for name in ("late.pem", "late.txt"):
        (workspace / name).write_text("canary")
    assert kernel.code.run(code="open('late.pem').read()").error.name == "PermissionError"
    assert value(kernel, "kept, open('late.txt').read()") == "(1, 'canary')"

    plant = f"git init -q inner; git -C inner config core.fsmonitor 'touch {tmp_path}/ran; false'"
    result = kernel.code.run(code=plant, language="bash")
    assert "fsmonitor" in result.denials[0].message
    sh(workspace / "inner", "git status", check=False)
    assert not (tmp_path / "ran").exists()
    sh(workspace, f"{plant.replace('inner', 'control')}; git -C control status")
    assert (tmp_path / "ran").exists()


def test_running_out_of_memory_loses_the_state_and_no_more(mint, value):
    kernel = mint(memory="200M")
    box = {"sandbox_id": kernel.sandboxes.create().id}
    code = "import time; open('/tmp/kept', 'w'); x = b'x' * (400 << 20); time.sleep(30)"
    result = kernel.code.run(code=code, **box)
    assert (result.state_lost, result.outcome) == (True, OUTCOME_OUT_OF_MEMORY)
    assert result.hints[0].flag.startswith("--memory")
    after = "import time; open('/tmp/kept'); time.sleep(0.3); len(b'x' * (20 << 20))"
    assert value(kernel, after, **box) == str(20 << 20)


def test_the_limit_on_time_bounds_a_tokens_own_sandbox(mint):
    kernel = mint(timeout=60)
    with pytest.raises(oxios.PermissionDenied):
        kernel.code.run(code="1", timeout_seconds=61)
    kernel.sandboxes.close(id=kernel.code.run(code="x = 1").sandbox_id)
    result = kernel.code.run(code="x")
    assert result.error.name == "NameError" and "this is a new sandbox" in result.warnings[0]


def test_going_over_disk_ends_the_cell_and_the_next_can_only_delete(server):
    kernel = server.mint(volume=(name := f"t{uuid.uuid4().hex[:8]}"), disk="2M")

    def write(file, size):
        return kernel.code.run(code=f"with open('{file}', 'wb') as f: f.write(b'x' * {size})")

    assert write("big", 3 << 20).outcome == OUTCOME_OUT_OF_DISK
    assert write("more", 1000).error.name == "PermissionError"
    assert not kernel.code.run(code="import os; os.remove('big')").error.name
    freed = write("more", 1000)
    assert not freed.error.name and "has room again" in freed.warnings[0]
    server.owner.tokens.revoke(id=kernel.token.id)
    server.owner.volumes.delete(name=name)


def test_without_namespaces_it_works_and_takes_on_new_masks(workspace, value):
    with serving(99) as server:
        (server.home / "code.json").write_text('{"version": 1, "packages": []}')
        kernel = server.mint(workspace=workspace, hide=["*.pem"])
        value(kernel, "x = 42")
        assert kernel.sandboxes.list().sandboxes[0].isolation.tier == "landlock"
        assert kernel.code.run(code="while True: pass", timeout_seconds=0.3).timed_out
        for name in ("late.pem", "late.txt"):
            (workspace / name).write_text("canary")
        # In this tier a hidden file is empty.
        read = "open('late.pem').read(), open('late.txt').read()"
        assert value(kernel, read) == "('', 'canary')"
        (server.home / "canary").write_text("canary")
        assert kernel.code.run(code=f"open('{server.home}/canary')").error.name
