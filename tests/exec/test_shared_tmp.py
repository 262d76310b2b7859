import os
import queue
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import oxios
from harness import Sleeper, eventually
from no_namespaces import serving
from oxios.v1.exec_pb2 import ShareTmpRequest


@pytest.fixture
def share():
    """`share(handle)` gives a new /tmp's id, and a function that ends it."""
    with ExitStack() as held:

        def make(handle):
            (requests := queue.SimpleQueue()).put(ShareTmpRequest())
            replies = held.enter_context(handle.exec.share_tmp(iter(requests.get, None)))
            held.callback(requests.put, None)
            return next(replies).id, replies.cancel

        yield make


def shell(handle, tmp, line, **options):
    return handle.exec.run(shell=line, sandbox_id=tmp, **options)


def test_commands_and_file_tools_share_it_and_nothing_else(kernel, share, workspace):
    (tmp, _), sleeper = share(kernel), Sleeper()
    shell(kernel, tmp, f"echo a >/tmp/a; echo a >~/a; {sleeper.shell} &>/dev/null &")
    assert not sleeper.count()
    assert kernel.files.read(path="/tmp/a", sandbox_id=tmp).text == "a\n"
    kernel.files.write(path="/tmp/d/b", text="b\n", sandbox_id=tmp)
    assert shell(kernel, tmp, "cat $TMPDIR/a /var/tmp/d/b ~/a").stdout == b"a\nb\n"
    started = kernel.processes.start(shell="echo c >/tmp/c", sandbox_id=tmp)
    kernel.processes.wait(id=started.id)
    kernel.files.move(path="/tmp/c", to="c", sandbox_id=tmp)
    assert (workspace / "c").read_text() == "c\n"
    assert not shell(kernel, tmp, "cat /tmp/absent").hints


def test_the_first_commands_can_run_side_by_side(kernel, share):
    tmp, _ = share(kernel)
    with ThreadPoolExecutor(4) as threads:
        runs = threads.map(lambda n: shell(kernel, tmp, f"echo >/tmp/f{n}").exit_code, range(4))
        assert list(runs) == [0] * 4
    assert shell(kernel, tmp, "cat /tmp/f?").stdout == b"\n" * 4


def test_a_dry_run_sees_it_and_leaves_it_and_a_stage_holds_only_granted_files(
    kernel, share, workspace
):
    tmp, _ = share(kernel)
    shell(kernel, tmp, "echo a >/tmp/a")
    dry = shell(kernel, tmp, "mv /tmp/a a && echo >/tmp/b", dry_run=True)
    assert (dry.exit_code, [change.path for change in dry.stage.changes]) == (0, ["a"])
    staged = shell(kernel, tmp, "cp /tmp/a a && ! ls /tmp/b && echo log >/tmp/log", stage=True)
    assert shell(kernel, tmp, "cat /tmp/log a").stdout == b"log\n"
    assert kernel.stages.commit(id=staged.stage.id).changes == 1
    assert (workspace / "a").read_text() == "a\n"


def test_only_the_token_that_made_it_can_use_it(kernel, mint, share):
    child = kernel.narrow()
    (tmp, end), (other, _) = share(child), share(child)
    shell(child, tmp, "echo canary >/tmp/a")
    assert shell(child, tmp, "cat /tmp/a").stdout == b"canary\n"
    assert (
        shell(child, other, "cat /tmp/a").exit_code == shell(child, "", "cat /tmp/a").exit_code == 1
    )
    for stranger in (kernel, child.narrow(), mint()):
        with pytest.raises(oxios.NotFound):
            shell(stranger, tmp, "cat /tmp/a")
        with pytest.raises(oxios.NotFound):
            stranger.files.read(path="/tmp/a", sandbox_id=tmp)
    end()

    def gone():
        try:
            shell(child, tmp, "true")
        except (oxios.NotFound, oxios.Conflict):
            return True

    eventually(gone)


def test_it_gives_the_file_tools_no_other_file(kernel, share, workspace):
    tmp, _ = share(kernel)
    (workspace / ".env").write_text("canary")
    (workspace / "open").write_text("open")
    shell(
        kernel,
        tmp,
        f"for f in {workspace}/open {workspace}/.env /etc/passwd; do ln -s $f /tmp; done",
    )
    assert kernel.files.read(path="/tmp/open", sandbox_id=tmp).text == "open"
    for path in ("/tmp/.env", "/tmp/passwd", "/etc/passwd"):
        with pytest.raises(oxios.PermissionDenied):
            kernel.files.read(path=path, sandbox_id=tmp)


@pytest.mark.parametrize("limit", ["scratch", "memory"])
def test_commands_together_cannot_fill_it_past_the_limits(mint, share, limit):
    handle = mint(max_concurrent_runs=1, **{limit: "32M"})
    tmp, _ = share(handle)
    codes = [shell(handle, tmp, f"head -c 12M /dev/zero >/tmp/{n}").exit_code for n in range(3)]
    assert codes == [0, 0, 1]


def test_the_interpreter_shares_it_and_ends_with_it(kernel, share):
    tmp, end = share(kernel)
    kernel.code.run(code="open('/tmp/a', 'w').write('cell')", sandbox_id=tmp)
    assert shell(kernel, tmp, "cat /tmp/a").stdout == b"cell"
    assert kernel.sandboxes.list().sandboxes
    end()
    eventually(lambda: not kernel.sandboxes.list().sandboxes)


def test_revoking_its_token_ends_it(kernel, share):
    child = kernel.narrow()
    tmp, _ = share(child)
    assert shell(child, tmp, "true").exit_code == 0 and tmp in str(kernel.work.list())
    kernel.tokens.revoke(id=child.token.id)
    assert tmp not in str(kernel.work.list())


def test_it_is_shared_kept_apart_and_bounded_without_namespaces(workspace, share):
    with serving(99) as server:
        handle = server.mint(workspace=workspace, scratch="1M")
        (tmp, end), (other, _) = share(handle), share(handle)
        real = shell(handle, tmp, "echo a >/tmp/a; printf $TMPDIR").stdout.decode()
        assert shell(handle, tmp, f"cat /tmp/a {real}/a").stdout == b"a\na\n"
        assert handle.files.read(path="/tmp/a", sandbox_id=tmp).text == "a\n"
        assert not shell(handle, other, f"cat /tmp/a {real}/a").stdout
        assert "scratch" in shell(handle, tmp, "head -c 2M /dev/zero >/tmp/b; sleep 60").message
        checked = {tool.name: tool.unavailable for tool in handle.tools.list(check=True).tools}
        assert "namespaces" in checked["stages.commit"] and not checked["exec.run"]
        end()
        eventually(lambda: not os.path.exists(real))
