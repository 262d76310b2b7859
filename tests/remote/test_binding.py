"""A token that is bound to a certificate, and all that acts on its behalf."""

import hashlib
import os
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import wasmtime

import oxios
from harness import OXIOS, Server, eventually
from oxios._shared.terms import restriction
from oxios.agent import inline_model, scripted, tool_call
from oxios.v1 import agent_pb2, cron_pb2
from oxios_policies.diff import Gain, gains
from oxios_policies.grant import first
from programs.kit import write_program
from programs.test_host_calls import WRITER
from remote.kit import Authority, tls_server, variables

BOUND = "bound to a certificate"


def of(*holders):
    return [oxios.fingerprint(holder["cert"]) for holder in holders]


@pytest.fixture
def boss(mint, dial, alice):
    return dial(mint("supervisor", models="inline/*", certificates=of(alice)), alice)


def test_a_fingerprint_is_the_digest_of_the_certificate_in_either_spelling(alice):
    digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(alice["cert"].read_text())).digest()
    assert of(alice) == [f"sha256:{digest.hex()}"]
    link = restriction({"certificates": digest.hex(":").upper()}, 0)
    assert link.certificates.names == of(alice)
    with pytest.raises(oxios.InvalidRequest, match="is not a certificate's fingerprint"):
        restriction({"certificates": "alice.pem"}, 0)


@pytest.mark.parametrize("when", ["minted", "narrowed"])
def test_a_bound_token_works_only_with_its_certificate(server, mint, dial, alice, bob, when):
    terms = {"certificates": of(alice)}
    local = mint(**terms) if when == "minted" else mint().narrow(**terms)
    for thief, shown in ((local, "none"), (dial(local, bob), of(bob)[0])):
        for handle in (thief, thief.narrow(label="child"), thief.with_alias("any")):
            with pytest.raises(
                oxios.InvalidToken, match=f"{BOUND}, and this call came with {shown}"
            ):
                handle.exec.run(argv=["true"])
    assert {record["event"] for record in server.audit(local)} == {"refusal"}
    holder = dial(local, alice)
    assert holder.exec.run(argv=["true"]).exit_code == 0
    assert holder.tokens.inspect().grant.certificates.names == of(alice)


def test_a_binding_can_be_tightened_and_never_moved(mint, dial, alice, bob):
    either = mint(certificates=of(alice, bob))
    assert dial(either, bob).tools.list().tools
    hers = either.narrow(certificates=of(alice))
    assert dial(hers, alice).tools.list().tools
    with pytest.raises(oxios.PermissionDenied, match="does not hold --certificate"):
        hers.narrow(certificates=of(bob))
    for names in (of(bob), of(alice, bob), []):
        moved = hers.with_token(hers.token.restrict(restriction({"certificates": names}, 0)))
        with pytest.raises(oxios.InvalidToken, match="certificate"):
            dial(moved, bob).tools.list()


def test_policy_diff_counts_a_lost_binding_as_a_gain(alice):
    held = {"exec": ["argv"]}
    bound, free = (first(restriction(t, 0)) for t in ({**held, "certificates": of(alice)}, held))
    assert list(gains(bound, free)) == [Gain("certificates", "be used with", "no certificate")]
    assert not list(gains(free, bound))


def test_its_parent_can_revoke_it_without_the_certificate(kernel, dial, alice):
    child = dial(kernel.narrow(certificates=of(alice)), alice)
    assert child.tools.list().tools
    kernel.tokens.revoke(token=child.token)
    with pytest.raises(oxios.TokenRevoked):
        child.tools.list()


def test_its_agents_work(boss, workspace):
    script = scripted(
        tool_call("files_write", path="a", text="x"), tool_call("finish", success=True, summary="")
    )
    with inline_model(boss, "inline/bot", script) as model:
        agent = boss.agent.wait(id=boss.agent.spawn(goal="g", model=model).agent.id).agent
    assert agent.state == agent_pb2.AGENT_STATE_DONE, agent
    assert (workspace / "a").read_text() == "x"


def test_its_jobs_fire_also_on_another_kernel(home, workspace):
    authority = Authority(home.parent)
    carol = authority.issue("carol")
    with tls_server(home, authority, mutual=True) as server:
        parent = server.mint("supervisor", workspace=workspace).token
        with oxios.connect(server.tls, parent.narrow(certificates=of(carol)), **carol) as holder:
            job = holder.cron.add(expression="0 0 1 1 *", shell="echo fired").job
    with Server(home) as server:
        firing = server.owner.with_token(parent).cron.trigger(id=job.id, wait_seconds=60).firing
    assert (firing.state, firing.output) == (cron_pb2.FIRING_STATE_SUCCEEDED, "fired\n")


def test_its_wasm_guests_call_tools(boss, workspace):
    body = '[tools.go]\nwasm = "x.wasm"\n[requires_tools]\nnames = ["files.write"]\n'
    body += '[capabilities]\nwrite = ["."]'
    files = {"x.wasm": bytes(wasmtime.wat2wasm(WRITER))}
    folder = write_program(workspace / "source", body, name="bound", files=files)
    boss.program.install(source={"location": str(folder)})
    assert boss.programs.run(name="bound").exit_code == 0
    assert (workspace / "out").exists()


def test_what_it_lends_stays_bound(mint, dial, alice, bob):
    free = mint("supervisor")
    borrower = free.narrow()
    borrower.a2a.publish(name="borrower")
    lender = dial(free.narrow(certificates=of(alice)), alice)
    alias = lender.a2a.delegate(to="borrower", text="t", access={"write": ["."]}).task.alias
    for elsewhere in (borrower, dial(borrower, bob)):
        with pytest.raises(oxios.PermissionDenied, match=BOUND):
            elsewhere.with_alias(alias).files.write(path="a", text="x")
    dial(borrower, alice).with_alias(alias).files.write(path="a", text="x")


def test_what_it_is_approved_stays_bound(server, boss, dial, bob, tmp_path):
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(boss.security.request, access={"read": [str(tmp_path)]}, reason="r")
        asked = eventually(lambda: server.owner.security.list(pending=True).approvals)
        server.owner.security.approve(id=asked[0].id)
    alias = answer.result().alias
    assert boss.with_alias(alias).files.ls(path=tmp_path).entries
    with pytest.raises(oxios.InvalidToken, match=BOUND):
        dial(boss, bob).with_alias(alias).files.ls(path=tmp_path)


def test_the_http_bridge_lends_its_certificate_to_nobody(server, kernel, alice, home):
    env = {**os.environ, **variables(alice), "OXIOS_ADDRESS": server.tls, "OXIOS_HOME": str(home)}
    about = {"protocolVersion": "2025-06-18", "capabilities": {}}
    about["clientInfo"] = {"name": "test", "version": "1"}
    hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": about}
    command = [*OXIOS, "mcp", "--http", "0"]
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True) as bridge:

        def post(handle):
            headers = {"Authorization": f"Bearer {handle.token.reveal()}"}
            headers["Accept"] = "application/json, text/event-stream"
            return httpx2.post(url, json=hello, headers=headers, trust_env=False, timeout=60)

        try:
            url = bridge.stderr.readline().removeprefix("serving MCP at ").strip()
            assert post(kernel).status_code == 200
            refused = post(kernel.narrow(certificates=of(alice)))
            assert refused.status_code == 401 and BOUND in refused.text
        finally:
            bridge.terminate()
