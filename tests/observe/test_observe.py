"""Metrics, probes, traces and logs of one real kernel, with a real OTLP collector on loopback."""

import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import grpc
import httpx2
import pytest
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.semconv.attributes import rpc_attributes as rpc
from prometheus_client.parser import text_string_to_metric_families

import oxios
from harness import Server, Sleeper, cli, eventually
from oxios._shared.catalog import catalog
from oxios.v1.exec_pb2 import StreamRequest

FORGERY = 'canary\n{"event": "forged"}\r\x1b[2J\u2028'
METRICS = 'version = 1\n[metrics]\nlisten = "127.0.0.1:0"\n'


class Collector(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.batches = []

    def Export(self, request, context):
        self.batches += request.resource_spans
        return trace_service_pb2.ExportTraceServiceResponse()

    def spans(self, handle):
        every = (s for batch in self.batches for scope in batch.scope_spans for s in scope.spans)
        return [span for span in every if facts(span)["oxios.link"] == handle.token.id]


def facts(holder):
    return {pair.key: pair.value.string_value for pair in holder.attributes}


@pytest.fixture(scope="module")
def collector():
    server, heard = grpc.server(ThreadPoolExecutor(2)), Collector()
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(heard, server)
    heard.port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield heard
    server.stop(0).wait()


@pytest.fixture(scope="module")
def server(collector):
    home = Path(tempfile.mkdtemp(prefix="oxios-test-")).resolve() / "home"
    home.mkdir()
    traces = f'[traces]\nendpoint = "http://127.0.0.1:{collector.port}"'
    (home / "config.toml").write_text(METRICS + traces)
    with Server(home, address="127.0.0.1:0", env={"OTEL_BSP_SCHEDULE_DELAY": "20"}) as running:
        yield running
    shutil.rmtree(home.parent, ignore_errors=True)


def get(server, path):
    return httpx2.get(f"http://{server.serving['metrics']}{path}", trust_env=False, timeout=60)


def measured(server, name, **labels):
    families = text_string_to_metric_families(get(server, "/metrics").text)
    samples = (sample for family in families for sample in family.samples)
    return sum(s.value for s in samples if s.name == name and labels.items() <= s.labels.items())


def test_metrics_count_calls_by_tool_and_status(server, kernel):
    def counts():
        statuses = ("OK", "PERMISSION_DENIED", "INVALID_TOKEN")
        return [measured(server, "oxios_calls_total", tool="files.ls", status=s) for s in statuses]

    before = counts()
    kernel.files.ls(), kernel.files.ls()
    with pytest.raises(oxios.PermissionDenied):
        kernel.files.ls(path="/")
    with pytest.raises(oxios.InvalidToken):
        kernel.with_token(kernel.token.reveal()[:-8] + "AAAAAAAA").files.ls()
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [2, 1, 1]
    assert measured(server, "oxios_call_seconds_count", tool="files.ls") == sum(counts())


def test_a_command_shows_while_it_runs_and_is_logged_as_it_ended(server, kernel):
    def running():
        return measured(server, "oxios_calls_in_progress", tool="exec.stream")

    with kernel.exec.stream([StreamRequest(start={"argv": Sleeper().argv})]):
        eventually(lambda: running() == measured(server, "oxios_sandboxes") == 1)
    eventually(lambda: not running())
    (line,) = eventually(lambda: [x for x in server.logged() if x.get("link") == kernel.token.id])
    assert (line["tool"], line["status"]) == ("exec.stream", "CANCELLED")
    assert line["peer"].startswith("127.0.0.1:")


def test_hanging_up_after_the_result_is_no_cancellation(server, kernel):
    def logged():
        return [line["status"] for line in server.logged() if line.get("link") == kernel.token.id]

    for _ in range(10):
        with kernel.exec.stream([StreamRequest(start={"argv": ["true"]})]) as replies:
            assert next(replies).HasField("result")
    eventually(lambda: len(logged()) == 10)
    assert set(logged()) == {"OK"}


def test_a_span_joins_its_callers_trace_and_names_the_audit_record(server, kernel, collector):
    parent = trace.SpanContext(0xABC, 0xDEF, False, trace.TraceFlags(trace.TraceFlags.SAMPLED))
    with trace.use_span(trace.NonRecordingSpan(parent)):
        kernel.files.ls()
    (span,) = eventually(lambda: collector.spans(kernel))
    assert (span.name, span.kind) == ("files.ls", span.SPAN_KIND_SERVER)
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (f"{0xABC:032x}", f"{0xDEF:016x}")
    assert facts(collector.batches[0].resource)["service.name"] == "oxios"
    named = [
        facts(span)[name] for name in (rpc.RPC_SYSTEM_NAME, rpc.RPC_METHOD, rpc.RPC_STATUS_CODE)
    ]
    assert named == ["grpc", catalog()["files.ls"].path[1:], "OK"]
    call = facts(span)["oxios.call"]
    assert [record["call"] for record in server.audit(kernel)] == [call]
    assert [x["trace"] for x in server.logged() if x.get("call") == call] == [span.trace_id.hex()]


def test_a_failed_calls_span_has_its_code_and_its_reason(kernel, collector):
    with pytest.raises(oxios.InvalidRequest):
        kernel.files.read(path="")
    (span,) = map(facts, eventually(lambda: collector.spans(kernel)))
    assert (span[rpc.RPC_STATUS_CODE], span["error.type"]) == (
        "INVALID_ARGUMENT",
        "INVALID_REQUEST",
    )


def test_no_token_or_callers_text_reaches_metrics_spans_or_the_log(server, kernel, collector):
    with pytest.raises(oxios.OxiosError):
        kernel.narrow(label="canary").files.read(path=FORGERY)
    kernel.exec.run(argv=["sh", "-c", 'echo "$0"; echo "$0" >&2', FORGERY])
    with grpc.insecure_channel(server.address) as channel:
        headers = [("authorization", f"Bearer {kernel.token.reveal()}"), ("traceparent", "canary")]
        channel.unary_unary(catalog()["files.ls"].path)(b"", metadata=headers)
        with pytest.raises(grpc.RpcError):
            channel.unary_unary("/canary/canary")(b"", metadata=headers)
    assert get(server, "/canary").status_code == 404
    eventually(lambda: len(collector.spans(kernel)) == 2)
    for told in (get(server, "/metrics").text, str(collector.batches), server.log.read_text()):
        assert "files.read" in told
        assert "canary" not in told and "oxios_cap_" not in told


def test_idle_connections_do_not_keep_a_probe_out(server):
    host, _, port = server.serving["metrics"].rpartition(":")
    with ExitStack() as stack:
        for _ in range(80):
            stack.enter_context(socket.create_connection((host, int(port))))
        assert get(server, "/readyz").status_code == 200


def test_a_stopping_kernel_is_alive_and_not_ready(home, workspace):
    home.mkdir()
    (home / "config.toml").write_text(METRICS)
    with Server(home) as server:
        sleeper = Sleeper()
        with server.mint(workspace=workspace).exec.stream(
            [StreamRequest(start={"argv": sleeper.argv})]
        ):
            eventually(sleeper.count)
            assert get(server, "/readyz").status_code == 200
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: get(server, "/readyz").status_code == 503)
            assert get(server, "/healthz").status_code == 200
            assert measured(server, "oxios_ready") == 0
        assert server.process.wait(60) == 0


NOISE = """
import logging, sys, threading, warnings
from oxios_server.core import log
log.configure("info", as_json=sys.argv[1] == "json")
log.capture_the_rest()
text = sys.argv[2] + " oxios_cap_secret"
log.warn(text, text)
logging.getLogger("library").error(text)
warnings.warn(text)
thread = threading.Thread(target=int, args=[text]); thread.start(); thread.join()
raise ValueError(text)
"""


@pytest.mark.parametrize("form", ["json", "text"])
def test_whatever_is_logged_is_one_record_that_no_text_can_forge(form):
    told = subprocess.run([sys.executable, "-c", NOISE, form, FORGERY], capture_output=True).stderr
    records = [line for line in told.decode().splitlines() if not line.startswith(" ")]
    assert len(records) == 5 and told.count(b"canary") >= 5
    assert b"\x1b" not in told and b"oxios_cap_secret" not in told
    if form == "json":
        levels = [json.loads(line)["level"] for line in told.splitlines()]
        assert levels == ["warning", "error", "warning", "error", "error"]


def test_nothing_is_loaded_for_what_is_off(home):
    imports = cli("serve", "--check", home=home, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert "oxios_server.app" in imports
    assert "prometheus" not in imports and "opentelemetry" not in imports


def test_a_missing_extra_is_named(home, tmp_path):
    home.mkdir()
    (home / "config.toml").write_text('version = 1\n[traces]\nendpoint = "http://127.0.0.1:1"')
    (tmp_path / "opentelemetry.py").write_text("raise ImportError")
    result = cli("serve", "--check", home=home, env={"PYTHONPATH": str(tmp_path)})
    assert result.returncode == 125 and 'pip install ".[otel]"' in result.stderr
