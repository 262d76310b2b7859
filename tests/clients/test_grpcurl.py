"""A client that has no protos, and learns everything by reflection."""

import base64
import json
import shutil
import subprocess
from functools import partial

import pytest

from clients.supplies import from_conda_forge, once
from oxios._shared.catalog import catalog

RUN = "oxios.v1.ExecService/Run"


@pytest.fixture(scope="module")
def grpcurl(server, tmp_path_factory):
    program = shutil.which("grpcurl") or (
        once(tmp_path_factory, "grpcurl", partial(from_conda_forge, "grpcurl")) / "bin/grpcurl"
    )

    def call(*verb, handle=None, data=None):
        command, env = [program, "-plaintext", "-format-error"], {}
        if handle:
            command += ["-expand-headers", "-H", "authorization: Bearer ${OXIOS_TOKEN}"]
            env["OXIOS_TOKEN"] = handle.token.reveal()
        if data:
            command += ["-d", json.dumps(data)]
        command += [server.address.replace("unix:", "unix://"), *verb]
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120)

    return call


def test_it_lists_and_describes_every_rpc_with_no_token(grpcurl):
    services = {rpc.method.containing_service.full_name for rpc in catalog().values()}
    assert set(grpcurl("list").stdout.split()) > services
    described = grpcurl("describe").stdout
    for rpc in catalog().values():
        assert f"rpc {rpc.method.name} (" in described
    assert "RIGHT_EXECUTE" in grpcurl("describe", RUN.replace("/", ".")).stdout
    assert "repeated string argv = 1" in grpcurl("describe", "oxios.v1.RunRequest").stdout


def test_it_runs_a_command(grpcurl, kernel):
    done = grpcurl(RUN, handle=kernel, data={"shell": "echo hi"})
    assert done.returncode == 0, done.stderr
    assert base64.b64decode(json.loads(done.stdout)["stdout"]) == b"hi\n"


def test_it_reads_a_refusal(grpcurl, kernel):
    def refusal(handle):
        done = grpcurl(RUN, handle=handle, data={"shell": "echo hi"})
        assert done.returncode > 64
        [info] = json.loads(done.stdout + done.stderr)["details"]
        assert (info["@type"], info["domain"]) == (
            "type.googleapis.com/google.rpc.ErrorInfo",
            "oxios",
        )
        return info

    denied = refusal(kernel.narrow(exec=["argv"]))
    assert (denied["reason"], denied["metadata"]["flag"]) == ("PERMISSION_DENIED", "--exec shell")
    assert refusal(None)["reason"] == "INVALID_TOKEN"


def test_it_checks_health_with_no_token(grpcurl):
    assert json.loads(grpcurl("grpc.health.v1.Health/Check").stdout) == {"status": "SERVING"}
