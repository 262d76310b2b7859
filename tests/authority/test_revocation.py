import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import oxios
from harness import Server, Sleeper, eventually
from oxios import Outcome
from oxios.v1.exec_pb2 import RunRequest, StreamRequest
from oxios.v1.files_pb2 import UploadRequest
from oxios.v1.processes_pb2 import WaitProcessRequest, WaitProcessResponse
from oxios_server.cli.sessions import embedded
from oxios_server.core.gate import wire
from oxios_server.runtime.run import Run
from oxios_server.runtime.scheduler import CALLS_PER_TOKEN


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as threads:
        yield threads


def test_revoking_a_parent_stops_its_grandchild_and_spares_its_sibling(kernel, pool):
    parent, sibling = kernel.narrow(), kernel.narrow()
    doomed, spared = Sleeper(), Sleeper()
    run = pool.submit(parent.narrow().narrow().exec.run, shell=f"setsid {doomed.shell} & wait")
    sibling.processes.start(argv=spared.argv)
    eventually(lambda: doomed.count() and spared.count())

    assert kernel.tokens.revoke(token=parent.token).stopped == 1

    assert (doomed.count(), spared.count()) == (0, 1)
    assert (run.result().outcome, run.result().exit_code) == (Outcome.OUTCOME_REVOKED, 125)


def test_revocation_reaches_tokens_that_the_kernel_has_never_seen(server, kernel):
    unseen = kernel.narrow()
    assert not server.owner.tokens.revoke(id=unseen.token.id).known
    with pytest.raises(oxios.TokenRevoked):
        unseen.narrow().exec.run(argv=["true"])
    assert kernel.exec.run(argv=["true"]).exit_code == 0


def test_a_token_revokes_only_itself_and_what_came_from_it(kernel, mint):
    child, sibling, stranger = kernel.narrow(), kernel.narrow(), mint()
    for other in (kernel, sibling, stranger):
        other.tokens.inspect()
        for target in ({"id": other.token.id}, {"token": other.token}):
            with pytest.raises(oxios.PermissionDenied):
                child.tokens.revoke(**target)
    kernel.tokens.revoke(id=sibling.token.id)
    child.tokens.revoke(id=child.token.id)
    for ended in (child, sibling):
        with pytest.raises(oxios.TokenRevoked):
            ended.tokens.inspect()


def test_no_call_slips_between_the_check_and_a_revocation(kernel, pool):
    sleeper = Sleeper()

    def start(handle):
        try:
            handle.processes.start(argv=sleeper.argv)
        except oxios.TokenRevoked:
            return False
        return True

    for _ in range(10):
        child = kernel.narrow()
        starts = [pool.submit(start, child) for _ in range(8)]
        assert starts[0].result()
        kernel.tokens.revoke(token=child.token)
        assert sleeper.count() == 0
        [each.result() for each in starts]
        assert sleeper.count() == 0


def test_a_client_that_never_reads_cannot_hold_up_its_revocation(kernel):
    child, sleeper = kernel.narrow(), Sleeper()
    start = RunRequest(shell=f"{sleeper.shell} & yes")
    with child.exec.stream([StreamRequest(start=start)]):
        eventually(sleeper.count)
        assert kernel.tokens.revoke(token=child.token).stopped == 1
        assert sleeper.count() == 0


@pytest.fixture
def open_ended():
    """Makes a stream of one request, after which the client says nothing."""
    over = threading.Event()

    def requests(first):
        yield first
        over.wait()

    yield requests
    over.set()


def open_in(pid):
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(OSError):
            yield str(link.readlink())


def test_a_client_that_never_writes_cannot_hold_up_its_revocation(
    server, kernel, proj, pool, open_ended
):
    child = kernel.narrow()
    upload = pool.submit(child.files.upload, open_ended(UploadRequest(start={"path": "half"})))
    eventually(lambda: "files.upload" in str(kernel.work.list()))
    # Once its draft is open, it waits for data. Before that, it would notice the revocation itself.
    eventually(lambda: any(path.startswith(f"{proj}/") for path in open_in(server.process.pid)))
    assert kernel.tokens.revoke(token=child.token).stopped == 1
    assert isinstance(upload.exception(), oxios.Cancelled)


@pytest.mark.parametrize("streamed", [False, True])
def test_a_call_that_is_slow_to_stop_still_says_why(
    home, workspace, pool, open_ended, monkeypatch, streamed
):
    output, explained, started, sleeper = Run.output, Run._explained, threading.Event(), Sleeper()
    monkeypatch.setattr(Run, "output", lambda run: started.set() or output(run))
    monkeypatch.setattr(Run, "_explained", lambda *given: time.sleep(1) or explained(*given))
    waited_for = wire._GrpcClient.waited_for

    @contextmanager
    def slowly(client):
        """Long enough for the kernel to find the last reply on its way."""
        with waited_for(client):
            time.sleep(0.05)
            yield

    monkeypatch.setattr(wire._GrpcClient, "waited_for", slowly)

    def run(handle):
        if not streamed:
            return handle.exec.run(argv=sleeper.argv)
        start = StreamRequest(start=RunRequest(argv=sleeper.argv))
        return [*handle.exec.stream(open_ended(start))][-1].result

    with embedded("worker", {"workspace": str(workspace)}, [], home=str(home)) as kernel:
        child = kernel.narrow()
        running = pool.submit(run, child)
        eventually(started.is_set)
        kernel.tokens.revoke(token=child.token)
        assert running.result().outcome == Outcome.OUTCOME_REVOKED


def test_a_token_that_floods_the_kernel_starves_nobody_and_can_be_revoked(kernel, mint):
    child, sleeper = kernel.narrow(), Sleeper()
    id = child.processes.start(argv=sleeper.argv).id
    request = WaitProcessRequest(id=id)
    path = "/oxios.v1.ProcessesService/WaitProcess"
    calls = [child._transport.future(path, request, WaitProcessResponse) for _ in range(1024)]
    eventually(lambda: sum(call.done() for call in calls) == len(calls) - CALLS_PER_TOKEN, 60)
    assert mint().exec.run(argv=["true"], deadline=30).exit_code == 0
    assert kernel.tokens.revoke(token=child.token, deadline=30).stopped == CALLS_PER_TOKEN + 1
    assert sleeper.count() == 0


@pytest.fixture
def stall():
    """Starts calls whose requests never come, and gives their futures."""
    over = threading.Event()

    def start(handle, method, count):
        call = handle._transport.channel.stream_unary(f"/oxios.v1.{method}")
        metadata = handle._transport._metadata
        return [call.future(iter(over.wait, True), metadata=metadata) for _ in range(count)]

    yield start
    over.set()


def test_a_child_that_stalls_its_calls_on_tokens_can_be_revoked_and_they_end(kernel, stall):
    child = kernel.narrow()
    calls = stall(child, "TokensService/Inspect", 70)
    eventually(lambda: sum(call.done() for call in calls) >= 6)
    assert not all(call.done() for call in calls)
    assert kernel.tokens.revoke(token=child.token).stopped == 0
    eventually(lambda: all(call.done() for call in calls))


def test_a_revoked_token_cannot_go_on_taking_its_trees_room(kernel, stall):
    child = kernel.narrow()
    kernel.tokens.revoke(token=child.token)
    # The kernel may let the first ones wait, until it next looks for revoked work.
    stall(child, "ExecService/Run", 1)[0].exception(20)
    for call in stall(child, "ExecService/Run", 3):
        assert "was revoked" in call.exception(20).details()
    (waiting,) = stall(kernel, "ExecService/Run", 1)
    assert kernel.exec.run(argv=["true"]).exit_code == 0 and not waiting.done()


def test_expiry_stops_running_work(kernel):
    brief, sleeper = kernel.narrow(ttl=1.5), Sleeper()
    result = brief.exec.run(shell=f"echo started; {sleeper.shell}")
    assert (result.outcome, result.stdout) == (Outcome.OUTCOME_EXPIRED, b"started\n")
    assert sleeper.count() == 0
    with pytest.raises(oxios.TokenExpired):
        brief.exec.run(argv=["true"])


def test_a_revocation_survives_a_crash_and_no_guest_does(home, workspace):
    sleeper = Sleeper()
    with Server(home) as first:
        kept, revoked = (first.mint(workspace=workspace) for _ in range(2))
        kept.processes.start(shell=f"setsid {sleeper.shell} & wait")
        eventually(sleeper.count)
        first.owner.tokens.revoke(id=revoked.token.id)
        first.stop(signal.SIGKILL)
    eventually(lambda: sleeper.count() == 0)
    with Server(home) as second:
        assert second.owner.with_token(kept.token).exec.run(argv=["true"]).exit_code == 0
        with pytest.raises(oxios.TokenRevoked):
            second.owner.with_token(revoked.token).exec.run(argv=["true"])


def test_a_revocation_on_one_kernel_stops_work_on_another_of_the_same_home(server, workspace):
    sleeper = Sleeper()
    with oxios.local(home=server.home, workspace=workspace) as other:
        other.processes.start(argv=sleeper.argv)
        eventually(sleeper.count)
        assert server.owner.tokens.revoke(id=other.token.id).stopped == 1
        assert sleeper.count() == 0


def test_the_tree_shows_a_token_only_its_own_branch_in_pages(kernel):
    left, right = kernel.narrow(label="left"), kernel.narrow(label="right")
    leaf = left.narrow(label="leaf")
    for handle in (leaf, right):
        handle.tokens.inspect()
    kernel.tokens.revoke(token=leaf.token)

    seen = [(k.restriction.label, k.parent_id, k.revoked) for k in left.tokens.tree().links]
    assert seen == [("left", kernel.token.id, False), ("leaf", left.token.id, True)]
    page = kernel.tokens.tree(page_size=3)
    rest = kernel.tokens.tree(page_token=page.next_page_token)
    assert (len(page.links), len(rest.links), rest.next_page_token) == (3, 1, "")
