"""What a tenant sees, and what crosses between tokens with different volumes."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import oxios
from harness import eventually
from oxios._shared.terms import restriction
from oxios_policies.grant import first
from oxios_policies.helper import with_installation
from oxios_sandbox.errors import Unenforceable
from oxios_server.core.reserved import Reserved

LINES = [
    "pwd; env; ls -la . /workspace; readlink -f .; readlink /proc/self/cwd",
    "cat .env; echo x > .env; echo x > locked; rm locked; cat /nowhere",
    "git init -q repo; echo x > repo/.git/hooks/pre-commit; echo x > absent",
    "./script; ./loop; python3 -c 'import nothing'",
]


def test_nothing_that_a_tenant_or_its_backend_sees_has_a_host_path(server, backend, tenant):
    setup = "echo a > .env; echo a > locked; echo a > file; mkdir folder; ln -s loop loop; "
    setup += "ln -s ../.. up; mkfifo pipe; echo '#!/opt/none/bin/python' > script; chmod +x script"
    backend.exec.run(shell="true")
    tenant().files.ls()
    server.mint(volume=f"{backend.tokens.inspect().grant.volume}/acme", unmask=["./.env"]).exec.run(
        shell=setup
    )
    acme, seen = tenant(protect=["./locked", "./absent"]), []

    def see(call, **request):
        try:
            reply = call(**request)
            seen.append(str(list(reply) if hasattr(reply, "__next__") else reply))
            return reply
        except oxios.OxiosError as error:
            seen.append(f"{error} {vars(error)}")

    box = acme.sandboxes.create().id
    for at in ({}, {"sandbox_id": box}):
        for line in LINES:
            see(acme.exec.run, shell=line, **at)
        for path in (".", ".env", "locked", "folder", "loop", "up", "pipe", "no/such", "file/x"):
            for tool in ("read", "ls", "stat", "find", "download", "mkdir"):
                see(getattr(acme.files, tool), path=path, **at)
            see(acme.files.grep, pattern="a", path=path, **at)
            see(acme.files.edit, path=path, edits=[{"old": "a", "new": "b"}], dry_run=True, **at)
            see(acme.files.move, path="file", to=f"{path}/../folder", **at)
            see(acme.files.write, path=f"{path}/", text="", **at)
    for path in ("no/such", "file", "loop", ".env"):
        see(acme.exec.run, argv=["true"], cwd=path)
        see(acme.exec.run, argv=[f"./{path}"])
        see(acme.exec.run, argv=[f"{path}.wasm"])
        see(acme.exec.run, argv=["true"], mounts=[{"source": path, "target": "/mnt"}])
        see(acme.program.install, source={"location": path})
    line = "echo b > file; echo b > absent; mkfifo other; git init -q second"
    stage = see(acme.exec.run, shell=line, stage=True).stage.id
    acme.files.write(path="file", text="changed")
    clean = acme.exec.run(shell="echo b > new", stage=True).stage.id
    for handle in (backend, acme):
        for call in (handle.stages.get, handle.stages.commit):
            see(call, id=stage)
            see(call, id=clean)
        see(handle.files.read, path="no/such", sandbox_id=box)
        for call in (handle.tokens.inspect, handle.stages.list, handle.sandboxes.list):
            see(call)
        for call in (handle.work.list, handle.volumes.list, handle.tools.list):
            see(call)
    seen += map(json.dumps, server.audit(acme))

    assert [text for text in seen if str(server.home) in text or "volumes/v1" in text] == []
    # The control: they do speak of paths.
    for words in ("/workspace/no/such", "/workspace/absent", "/workspace/new", "/opt/none"):
        assert any(words in text for text in seen), words


def approved(asker, approver, **access):
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(asker.security.request, access=access, reason="test")
        pending = eventually(lambda: approver.security.list(pending=True).approvals)
        try:
            approver.security.approve(id=pending[0].id)
        except oxios.OxiosError:
            approver.security.deny(id=pending[0].id)
            raise
        return asker.with_alias(asking.result().alias)


def test_an_approved_path_is_in_the_requesters_own_volume(server, backend, tenant):
    backend.files.write(path="notes/a", text="the backend's")
    tenant().files.write(path="notes/a", text="acme's")
    for approver in (backend, server.owner):
        reader = tenant(read=["."])
        approved(reader, approver, write=["notes"]).files.write(path="notes/a", text="changed")
    assert tenant().files.read(path="notes/a").text.endswith("changed")
    assert backend.files.read(path="notes/a").text.endswith("the backend's")
    for asker, path in ((backend.narrow(volume=""), "/workspace"), (tenant(), "/")):
        with pytest.raises(oxios.InvalidRequest, match="a volume is in its place"):
            approved(asker, server.owner, read=[path])


def test_what_is_lent_is_the_lenders_files_and_no_more(backend, tenant, top):
    backend.files.write(path="a", text="the backend's")
    acme = tenant(disk="1M")
    acme.files.write(path="a", text="acme's")
    acme.a2a.publish(name=top)
    task = backend.a2a.delegate(to=top, text="t", access={"write": ["."]}).task
    under = acme.with_alias(task.alias)
    assert under.files.read(path="/workspace/a").text.endswith("the backend's")
    with pytest.raises(oxios.DiskFull):
        under.files.write(path="b", text="x" * (2 << 20))
    for call in (under.volumes.list, under.volumes.delete):
        with pytest.raises(oxios.PermissionDenied, match="under an alias"):
            call(name=f"{top}/acme")


def test_a_tenants_files_never_stand_in_for_the_operators_installation(home):
    reserved = Reserved.for_kernel([str(home)], f"{home}/storage")
    grant = first(restriction({"volume": "t", "write": ["/workspace"]}, now=0))
    with pytest.raises(Unenforceable, match="the volume covers /workspace/server"):
        reserved.view(with_installation(grant, ["/workspace/server"], {}))
    assert reserved.view(with_installation(grant, ["/opt/a"], {})).toolchains == ("/opt/a",)
