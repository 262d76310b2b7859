"""What a service would bill."""

import json
import signal
import sys
from datetime import UTC, datetime

import pytest

import oxios
from harness import PYTHON, Server, cli, eventually, python
from mocks.web import TcpMock
from oxios.agent import inline_model
from oxios.v1 import model_pb2
from oxios.v1.files_pb2 import UploadRequest

BURN = "import time\nwhile time.process_time() < 0.2: pass"


def used(handle, **request):
    return handle.budget.usage(**request).total


def test_a_backend_bills_each_tenant_for_a_range_and_no_tenant_sees_another(server, kernel, mint):
    one, two = kernel.narrow(label="one", max_calls=3), kernel.narrow(label="two")
    first = python(one.narrow(), BURN).usage.cpu_seconds
    middle = datetime.now(UTC)
    one.files.upload(
        [
            UploadRequest(start={"path": "f"}),
            UploadRequest(data=bytes(1000)),
            UploadRequest(finish=True),
        ]
    )
    list(kernel.renew(one, ttl="1m").files.download(path="f", offset=400))
    with pytest.raises(oxios.BudgetExceeded):
        one.files.ls()
    two.files.ls()

    bill = kernel.budget.usage(by_child=True)
    assert [(each.label, each.total.calls) for each in bill.children] == [("one", 3), ("two", 1)]
    assert (bill.total.calls, bill.total.uploaded_bytes, bill.total.downloaded_bytes) == (
        4,
        1000,
        600,
    )
    assert used(one) == bill.children[0].total == used(server.owner, id=one.token.id)
    before, after = used(one, until=middle), used(one, since=middle)
    assert (before.calls, after.calls, after.cpu_seconds) == (1, 2, 0)
    assert before.cpu_seconds == pytest.approx(first, abs=0.01) and first >= 0.2
    page = kernel.budget.usage(by_child=True, page_size=1)
    rest = kernel.budget.usage(by_child=True, page_token=page.next_page_token)
    assert [*page.children, *rest.children] == list(bill.children)
    for asker, target in ((two, one), (one, kernel), (mint(), one)):
        with pytest.raises(oxios.NotFound):
            used(asker, id=target.token.id)

    kernel.tokens.revoke(id=one.token.id)
    shown = server.cli("usage", "--by-child", "--since", "1h", token=kernel.token).stdout
    assert [line.split()[1:3] for line in shown.splitlines()[1:]] == [
        ["one", "3"],
        ["two", "1"],
        ["(total)", "4"],
    ]
    everyone = json.loads(server.cli("usage", "--json", "--since", middle.isoformat()).stdout)
    assert int(everyone["total"]["calls"]) >= 3


def test_a_sandbox_counts_while_it_runs_and_each_second_once_for_its_maker(server, kernel):
    tenant = kernel.narrow()
    box = tenant.sandboxes.create().id
    # Each of these sees the other's CPU time too.
    ids = [
        each.processes.start(argv=[PYTHON, "-c", BURN], sandbox_id=box).id
        for each in (tenant, kernel)
    ]
    for id in ids:
        kernel.processes.wait(id=id)
    assert (so_far := used(tenant).cpu_seconds) >= 0.4
    edge = datetime.now(UTC)
    tenant.processes.start(shell="while :; do :; done", sandbox_id=box)
    eventually(lambda: used(tenant, since=edge).cpu_seconds >= 0.1)
    tenant.sandboxes.close(id=box)
    (end,) = (each for each in server.audit(tenant) if each["event"] == "sandbox.end")
    assert used(tenant, until=edge).cpu_seconds == so_far
    assert used(kernel).cpu_seconds == used(tenant).cpu_seconds
    assert used(tenant).cpu_seconds == pytest.approx(end["cpu_seconds"], abs=1e-5)


def test_bytes_through_the_proxy_count_in_each_direction(mint):
    def answer(connection):
        connection.makefile("rb").read(3000)
        connection.sendall(bytes(700_000))

    with TcpMock(answer) as mock:
        handle = mint(net=f"127.0.0.1:{mock.port}")
        code = f"import socket; s = socket.create_connection(('127.0.0.1', {mock.port}))"
        ran = python(handle, f"{code}; s.sendall(bytes(3000)); print(len(s.makefile('rb').read()))")
    assert ran.stdout == b"700000\n"
    assert (used(handle).sent_bytes, used(handle).received_bytes) == (3000, 700_000)


@pytest.mark.parametrize(
    ("said", "least", "most"),
    [({"input_tokens": 30, "output_tokens": 12}, 42, 42), (None, 300, 340)],
)
def test_model_tokens_are_the_providers_figure_or_an_estimate(mint, said, least, most):
    handle = mint(models="inline/bot")
    message = {"role": model_pb2.CHAT_ROLE_ASSISTANT, "text": "x" * 600}
    with inline_model(
        handle, "inline/bot", lambda request: model_pb2.ModelReply(message=message, usage=said)
    ):
        asked = [{"role": model_pb2.CHAT_ROLE_USER, "text": "y" * 300}]
        list(handle.model.generate(model="inline/bot", messages=asked))
    assert least <= used(handle).model_tokens <= most


def test_a_running_sandbox_counts_through_a_crash_an_archive_and_a_restore(
    home, workspace, tmp_path
):
    hasty = "from oxios_server.runtime import tally; tally.REPORT_SECONDS = 0.05"
    with Server(
        home, command=[sys.executable, "-c", f"{hasty}; import oxios_server.__main__"]
    ) as server:
        handle = server.mint(workspace=workspace)
        assert server.cli("backup", tmp_path / "saved").returncode == 0
        handle.processes.start(shell="while :; do :; done")
        eventually(lambda: [each["event"] for each in server.audit(handle)].count("usage") >= 2)
        server.stop(signal.SIGKILL)
    with Server(home) as server:
        told = [each["used"] for each in server.audit(handle) if each["event"] == "usage"]
        assert server.cli("audit", "archive", tmp_path / "old").returncode == 0
        assert not server.audit(handle)
    assert cli("restore", "--replace", tmp_path / "saved", home=home).returncode == 0
    total = json.loads(cli("usage", "--json", handle.token.id, home=home).stdout)["total"]
    assert int(total["calls"]) == 1
    assert total["cpuSeconds"] == sum(each["cpu_microseconds"] for each in told) / 1e6


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"id": "acme"}, "link's id"),
        ({"since": {"seconds": 9}, "until": {"seconds": 8}}, "after until"),
        ({"until": {"seconds": 1 << 62}}, "not a time"),
        ({"by_child": True, "page_token": "x"}, "page_token"),
    ],
)
def test_a_bad_request_names_its_cause(kernel, fields, cause):
    with pytest.raises(oxios.InvalidRequest, match=cause):
        used(kernel, **fields)
