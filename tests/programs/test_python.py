import os
import queue
import shutil
import socket
import struct
import sys
import tempfile
from textwrap import dedent

import pytest

import oxios
from harness import Server, Sleeper, eventually
from mocks.web import WebMock
from oxios import Outcome
from oxios._shared.catalog import catalog
from oxios.v1.exec_pb2 import ShareTmpRequest
from oxios.v1.programs_pb2 import StreamProgramRequest
from oxios_sandbox import frames
from oxios_server.core.reserved import Reserved
from oxios_server.domains.programs import host
from oxios_server.domains.programs.bundled import cpython
from programs.kit import SHELL, sh, write_program

# Whichever test comes first waits for the build.
pytestmark = [pytest.mark.usefixtures("first_use"), pytest.mark.timeout(900)]
TRY = """
import oxios
def attempt(tool, **arguments):
    try:
        oxios.call(tool, arguments)
        print("OK")
    except oxios.OxiosError as error:
        print(error.reason)
"""


def run(handle, code, **options):
    return handle.programs.run(name="python", arguments={"code": dedent(code)}, **options)


def printed(handle, code, **options):
    result = run(handle, code, **options)
    assert result.exit_code == 0, result
    return result.stdout.decode().split()


def attempts(handle, *calls):
    return printed(
        handle, TRY + "".join(f"attempt({tool!r}, **{more!r})\n" for tool, more in calls)
    )


def test_two_kernels_build_python_once_and_say_so(first_use):
    assert [(use["code"], use["stdout"]) for use in first_use] == [(0, "1\n"), (0, "2\n")]
    said = sorted(use["stderr"].split(" (")[0] for use in first_use)
    assert said == [
        "oxios: building Python for its first use",
        "oxios: waiting for python to be compiled",
    ]


def test_the_builder_is_never_taken_from_where_a_guest_could_write(workspace, monkeypatch):
    (workspace / "componentize_py").mkdir()
    (workspace / "componentize_py/__init__.py").touch()
    reserved = Reserved.for_kernel([])
    installed = cpython.program(reserved)
    monkeypatch.setattr(sys, "path", [str(workspace), *sys.path])
    assert installed.recipe.key == cpython.program(reserved).recipe.key
    monkeypatch.setattr(sys, "path", [str(workspace)])
    assert cpython.program(reserved).recipe is None


def test_it_runs_code_scripts_modules_and_standard_input(kernel, workspace):
    (workspace / "lib").mkdir()
    (workspace / "lib/helper.py").write_text("WORD = 'grüß'")
    (workspace / "lib/main.py").write_bytes(
        b"\xef\xbb\xbfimport sys, helper\r\nprint(__name__, sys.argv, helper.WORD, input())\r\n"
    )

    def python(*args, stdin=b""):
        return kernel.narrow(exec=[]).programs.run(name="python", args=args, stdin=stdin)

    out = python("lib/main.py", "-x", stdin="é\n".encode()).stdout.decode()
    assert out == "__main__ ['lib/main.py', '-x'] grüß é\n"
    assert python("-c", "import sys; print(sys.argv)", "a").stdout == b"['-c', 'a']\n"
    assert python("-m", "json.tool", "--compact", stdin=b"[1, 2]").stdout == b"[1,2]\n"
    assert python(stdin=b"print(6 * 7)").stdout == b"42\n"
    assert [python(word).exit_code for word in ("absent.py", "-Z", "-c")] == [2, 2, 2]


def test_it_ends_as_python_does(kernel, workspace):
    for code, status in [
        ("sys.exit(3)", 3),
        ("sys.exit('no')", 1),
        ("os._exit(9)", 9),
        ("exit()", 0),
    ]:
        assert run(kernel, f"import os, sys; {code}").exit_code == status
    failed = run(kernel, "print('a', end='')\n1 / 0")
    assert (failed.exit_code, failed.stdout) == (1, b"a")
    assert failed.stderr.decode().splitlines()[1:3] == [
        '  File "<string>", line 2, in <module>',
        "    1 / 0",
    ]
    assert b"RecursionError" in run(kernel, "def f(): f()\nf()").stderr
    assert "stack exhausted" in run(kernel, "import json; json.loads('[' * 100_000)").message
    run(kernel, "import atexit; f = open('left', 'w'); atexit.register(f.write, 'open')")
    assert (workspace / "left").read_text() == "open"


def test_it_has_the_standard_library(kernel):
    code = """
        import gzip, sqlite3, tempfile, unittest, uuid, zipfile, email.message, logging.handlers
        import importlib.metadata, xml.etree.ElementTree as xml
        print(sqlite3.connect("a.db").execute("create table t as select 1").rowcount)
        print(gzip.decompress(gzip.compress("é".encode("cp1252"))).hex())
        print(xml.fromstring("<a/>").tag)
        with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(f"{folder}/z", "w") as z:
            z.writestr("n", uuid.uuid4().hex)
            print(len(z.read("n")))
    """
    assert printed(kernel, code) == ["-1", "e9", "a", "32"]


def test_it_knows_the_hosts_time_zones(kernel):
    code = "import zoneinfo; print('Asia/Tokyo' in zoneinfo.available_timezones())"
    assert printed(kernel, code) == [str(os.path.exists("/usr/share/zoneinfo/Asia/Tokyo"))]


def test_each_run_starts_afresh(kernel):
    code = """
        import json, os, random, tempfile, time
        print(hasattr(json, "mark"), os.path.exists(tempfile.gettempdir() + "/mark"))
        json.mark = open(tempfile.gettempdir() + "/mark", "w")
        print(random.random(), os.urandom(8).hex(), time.time())
    """
    runs = [printed(kernel, code) for _ in range(6)]
    assert {tuple(words[:2]) for words in runs} == {("False", "False")}
    assert len({word for words in runs for word in words[2:]}) == 18


def test_it_can_have_a_shared_tmp(kernel):
    (requests := queue.SimpleQueue()).put(ShareTmpRequest())
    with kernel.exec.share_tmp(iter(requests.get, None)) as replies:
        tmp = next(replies).id
        run(kernel, "with open('/tmp/a', 'w') as file: file.write('kept')", sandbox_id=tmp)
        assert kernel.exec.run(shell="cat /tmp/a", sandbox_id=tmp).stdout == b"kept"
        requests.put(None)


def test_it_has_the_tokens_folders_and_no_others(kernel, workspace, tmp_path, server):
    (workspace / "a").write_text("a")
    (workspace / ".env").write_text("hidden")
    (tmp_path / "outside").write_text("outside")
    (workspace / "link").symlink_to("../outside")
    code = f"""
        import os
        print(os.getcwd())
        kernels = ["{server.home}/keys.json", "/oxios/assets/code"]
        for path in ["a", ".env", "link", "../outside", *kernels]:
            try: print(open(path, "rb").read(9).decode())
            except OSError: print("-")
        try: open("new", "w").close()
        except OSError: print("read-only")
    """
    seen = [str(workspace), "a", *"-----"]
    assert printed(kernel.narrow(read=["."]), code) == [*seen, "read-only"]
    assert printed(kernel, code) == seen
    assert (workspace / "new").exists()


def test_it_has_no_sockets_even_with_a_host_granted(mint):
    with WebMock() as mock:
        online = mint(net=[f"127.0.0.1:{mock.port}"])
        code = f"import socket; socket.create_connection(('127.0.0.1', {mock.port}))"
        assert (run(online, code).exit_code, mock.connections) == (1, 0)
        code = f"import oxios; print(oxios.exec.run(argv=['curl', '-f', {mock.url()!r}]).exit_code)"
        assert printed(online, code) == ["0"]


def test_it_is_held_to_the_tokens_limits(kernel):
    for code in ("while True: pass", "import time; time.sleep(60)"):
        assert run(kernel, code, timeout_seconds=0.3).outcome == Outcome.OUTCOME_TIMED_OUT
    code = "print(len(bytearray(200 << 20)))"
    assert b"MemoryError" in run(kernel.narrow(memory="128M"), code).stderr
    assert printed(kernel, code) == [str(200 << 20)]


def test_one_script_makes_many_calls_and_each_is_audited(kernel, workspace, server):
    code = """
        import oxios, pathlib
        for n in range(20):
            oxios.files.write(path=pathlib.Path(f"{n}.txt"), text=f"é{n}")
        print(oxios.call("files_read", {"path": "7.txt"})["text"], open("7.txt").read())
        done = oxios.exec.run(shell="cat; printf '\\\\377'", stdin=b"in")
        print(done.exit_code, done.outcome, done.stdout.encode(errors="surrogateescape").hex())
    """
    assert printed(kernel, code) == ["é7", "é7", "0", "OUTCOME_EXITED", "696eff"]
    writes = [record for record in server.audit(kernel) if record.get("tool") == "files.write"]
    assert [record["links"][:-1] for record in writes] == [[kernel.token.id]] * 20


def test_a_scripts_calls_are_decided_and_charged_as_its_tokens(kernel, workspace):
    (workspace / "a").write_text("a")
    calls = [("files.read", {"path": "a"}), ("files.write", {"path": "b", "text": "b"})]
    calls.append(("exec.run", {"argv": ["true"]}))
    denied = "PERMISSION_DENIED"
    assert attempts(kernel.narrow(read=["."], exec=[]), *calls) == ["OK", denied, denied]
    assert attempts(kernel.narrow(tools=["programs.run"]), *calls) == [denied] * 3
    assert attempts(kernel.narrow(max_calls=3), *calls) == ["OK", "OK", "BUDGET_EXCEEDED"]
    assert attempts(kernel, *calls) == ["OK"] * 3


def test_a_script_gets_no_token_and_none_of_its_callers_sandboxes(kernel):
    unlisted = [(rpc.name, {}) for rpc in catalog().values() if not rpc.listed]
    assert set(attempts(kernel, *unlisted)) == {"INVALID_REQUEST"}
    listed = (rpc for rpc in catalog().values() if rpc.listed)
    assert not [rpc.name for rpc in listed if "token" in rpc.method.output_type.fields_by_name]
    assert "oxios_cap_" not in "".join(
        printed(kernel, "import os, sys; print(os.environ, sys.argv)")
    )
    request = {"argv": ["true"], "sandbox_id": kernel.sandboxes.create().id}
    assert attempts(kernel, ("exec.run", request)) == ["NOT_FOUND"]
    assert kernel.exec.run(**request).exit_code == 0


def test_malformed_calls_are_refused_and_the_script_goes_on(kernel):
    code = """
        import json, oxios
        from componentize_py_types import Err
        from wit_world.imports import tools
        deep = '{"name": "python", "arguments": %s}' % ('{"a":' * 400 + "1" + "}" * 400)
        for text in ["[" * 200_000, "[]", "{", '{"nmae": 1}', deep, " " * (9 << 20)]:
            try: tools.call("programs.run", text)
            except Err as error: print(json.loads(error.value)["reason"])
        print(oxios.programs.run(name="python", arguments={"code": "print('nested')"}).stdout)
    """
    assert printed(kernel, code) == ["INVALID_REQUEST"] * 6 + ["nested"]


def test_a_worker_that_announces_too_much_is_cut_off():
    with (
        host.ToolServer(lambda *_: pytest.fail("the gate was reached")) as desk,
        socket.fromfd(desk.fd, socket.AF_UNIX, socket.SOCK_STREAM) as worker,
    ):
        desk.open()
        frames.send(worker, b"\xff", b"\xff")
        assert frames.receive(worker, 1000)[0] == b"err"
        worker.sendall(struct.pack("<II", 1, frames.MAX_CALL_BYTES))
        assert worker.recv(1) == b""


@pytest.mark.parametrize(("ending", "code"), [("revoked", 125), ("killed", 137)])
def test_a_scripts_call_ends_with_the_script(kernel, ending, code):
    sleeper, caller, requests = Sleeper(), kernel.narrow(label="caller"), queue.SimpleQueue()
    script = f"import oxios; oxios.exec.run(argv={sleeper.argv})"
    requests.put(StreamProgramRequest(start={"name": "python", "args": ["-c", script]}))
    with caller.programs.stream(iter(requests.get, None)) as replies:
        eventually(sleeper.count)
        if ending == "revoked":
            kernel.tokens.revoke(token=caller.token)
        else:
            requests.put(StreamProgramRequest(signal=9))
        assert list(replies)[-1].result.exit_code == code
    requests.put(None)
    assert sleeper.count() == 0


def test_programs_run_without_user_namespaces(server, workspace, sources):
    wrapper = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/", "--"]
    with tempfile.TemporaryDirectory() as folder, Server(f"{folder}/h", wrapper=wrapper) as bare:
        shutil.copytree(server.home / "cache", bare.home / "cache", copy_function=os.link)
        terms = {
            "workspace": workspace,
            "read": [sources],
            "unmask": [".env", ".git/hooks", ".git/config"],
        }
        handle = bare.mint("operator", **terms)
        handle.program.install(source={"location": str(write_program(sources, SHELL))})
        result = sh(handle, f"cat $OXIOS_PROGRAM_DIR/SKILL.md {bare.home}/keys.json")
        assert (result.isolation.tier, result.stdout) == ("landlock", b"# demo\n")
        # The later runs inherit the component from the launcher.
        code = "import oxios; print(oxios.exec.run(shell='exit 4').exit_code)"
        assert [printed(handle, code) for _ in range(5)] == [["4"]] * 5


def test_python_can_be_disabled(admin):
    admin.program.disable(name="python")
    with pytest.raises(oxios.Conflict, match="disabled"):
        run(admin, "pass")
    admin.program.enable(name="python")
    assert run(admin, "pass").exit_code == 0


def test_a_script_can_send_bytes_that_are_not_text(kernel):
    code = """
        import oxios
        first = oxios.exec.run(argv=["cat"], stdin=bytes([255, 0, 128])).stdout
        print(oxios.exec.run(argv=["od", "-An", "-tx1"], stdin=first).stdout)
    """
    assert printed(kernel, code) == ["ff", "00", "80"]


def test_a_renewed_tokens_guest_goes_on_calling_tools(kernel):
    printed(kernel, "print('compiled')")
    tenant = kernel.narrow(ttl=2)
    kernel.renew(tenant, ttl="10m")
    code = f"""
        import oxios, time
        time.sleep(max(0, {tenant.token._held.expires_at} + 0.1 - time.time()))
        oxios.files.write(path="late", text="x")
    """
    printed(tenant, code)
    assert kernel.files.read(path="late").text
