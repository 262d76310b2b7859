import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import oxios
from harness import Sleeper, cli, eventually
from mocks.web import WebMock
from oxios import Outcome
from oxios._toolbox.tools import offered
from programs.kit import ECHO, EXAMPLES, SHELL, names, sh, write_program

TYPED = (
    ECHO
    + """
[tools.echo.arguments]
top = {type = "integer", default = 10}
ratio = {type = "number", flag = "-r"}
dry_run = {type = "boolean"}
mode = {choices = ["fast", "slow"]}
tag = {repeated = true}
file = {positional = true, required = true}
more = {positional = true, repeated = true}
"""
)


def test_a_token_can_hold_one_program_and_no_exec(install, admin):
    install(SHELL)
    install(name="other")
    only = admin.narrow(exec=[], programs=["demo"], allow=[])
    assert sh(only, "cat", stdin=b"hello").stdout == b"hello"
    assert names(only.programs.list()) == names(only.programs.search(query="things")) == ["demo"]
    with pytest.raises(oxios.PermissionDenied):
        only.exec.run(argv=["true"])
    # The same answer whether or not it exists.
    for name in ("other", "absent"):
        for call in (only.programs.run, only.programs.show):
            with pytest.raises(oxios.PermissionDenied, match=f"--program {name}"):
                call(name=name)
    assert admin.programs.run(name="other").exit_code == 0


def test_a_program_gets_the_intersection_of_its_manifest_and_the_grant(install, admin, workspace):
    for folder in ("both", "asked", "held"):
        (workspace / folder).mkdir()
        (workspace / folder / "file").write_text(folder)
    install(SHELL + '[capabilities]\nwrite = ["both", "asked"]')
    caller = admin.narrow(read=["both"], write=["held"])
    line = "cat */file; touch both/new asked/new held/new"
    assert sh(caller, line).stdout == b"both"
    assert not list(workspace.glob("*/new"))
    assert sh(admin, line).stdout == b"askedboth"
    assert {path.parent.name for path in workspace.glob("*/new")} == {"asked", "both"}


def test_a_refusal_by_the_manifest_does_not_ask_for_a_wider_token(install, admin, workspace):
    install(SHELL + '[capabilities]\nread = ["."]')
    (hint,) = sh(admin, "touch new").hints
    assert "manifest" in hint.message
    assert not hint.flag
    install(SHELL + '[capabilities]\nwrite = ["."]', name="writer")
    (hint,) = sh(admin.narrow(read=["."]), "touch new", "writer").hints
    assert hint.flag == f"--write {workspace}"


def test_a_manifest_that_asks_for_nothing_gets_nothing(install, admin, workspace):
    (workspace / "canary").write_text("seen")
    (workspace / ".env").write_text("hidden")
    install(SHELL)
    install(SHELL + "[capabilities]\ninherit = true", name="heir")
    assert sh(admin, "cat canary .env").stdout == b""
    assert sh(admin, "cat canary .env", "heir").stdout == b"seen"


def test_a_host_must_be_in_both_the_manifest_and_the_grant(install, mint):
    with WebMock() as mock:
        host, line = f"127.0.0.1:{mock.port}", f"curl -fsS {mock.url()}"
        install(SHELL + f'[capabilities]\nnet = ["{host}"]')
        install(SHELL, name="quiet")
        online = mint(programs=["*"], net=[host])
        assert sh(online, line, "quiet").exit_code != 0
        assert sh(online.narrow(net=[]), line).exit_code != 0
        assert mock.connections == 0
        assert sh(online, line).exit_code == 0


def test_the_lower_of_two_limits_applies(install, admin):
    install(SHELL + "[capabilities]\ntimeout = 0.2\noutput = 3")
    assert sh(admin, "sleep 60").outcome == Outcome.OUTCOME_TIMED_OUT
    install(SHELL + "[capabilities]\noutput = 3", name="brief")
    assert sh(admin, "echo 123456", "brief").stdout == b"123"


def test_a_program_reads_its_own_files_and_cannot_change_them(install, admin, server):
    install(SHELL, files={"data.txt": "mine"})
    line = 'cd "$OXIOS_PROGRAM_DIR"; echo x > data.txt; touch new; cat data.txt new'
    assert sh(admin, f"{line} {server.home}/keys.json").stdout == b"mine"


@pytest.mark.parametrize(
    ("given", "argv"),
    [
        ({"arguments": {"file": "a b"}}, "[--top=10][a b]"),
        ({"arguments": {"file": "$(id); *", "top": 3.0}}, "[--top=3][$(id); *]"),
        ({"arguments": {"file": "{program}", "mode": None}}, "[--top=10][{program}]"),
        (
            {"arguments": {"file": "f", "dry_run": True, "tag": ["-x", ""], "ratio": 0.5}},
            "[--top=10][-r][0.5][--dry-run][--tag=-x][--tag=][f]",
        ),
        ({"args": ["f", "--top", "-2", "g", "--dry-run", "h"]}, "[--top=-2][--dry-run][f][g][h]"),
        ({"args": ["-r", "2", "--file=é"], "arguments": {"top": 1}}, "[--top=1][-r][2][é]"),
    ],
)
def test_arguments_reach_a_program_as_words(install, admin, given, argv):
    install(TYPED)
    assert admin.programs.run(name="demo", **given).stdout.decode() == argv


def test_bad_arguments_are_refused_by_name(install, admin, server):
    install(TYPED)
    for given, said in [
        ({}, "file is required"),
        ({"file": "--output=x"}, "file cannot start with -"),
        ({"file": "f", "more": ["-x"]}, "more cannot start with -"),
        ({"file": "a\0b"}, "NUL"),
        ({"file": 1}, "file must be a string"),
        ({"file": ["f"]}, "file must be a string"),
        ({"file": "f", "top": 1.5}, "top must be an integer"),
        ({"file": "f", "top": True}, "top must be an integer"),
        ({"file": "f", "top": 1e300}, "top must be an integer"),
        ({"file": "f", "mode": "odd"}, "one of fast, slow"),
        ({"file": "f", "tpo": 1}, "did you mean 'top'"),
        ({"file": "f", "ratio": float("nan")}, "NaN"),
        (["f", "--top"], "--top needs a value"),
        (["f", "--top", "x"], "top must be an integer"),
        (["f", "-r", "inf"], "ratio must be a number"),
        (["f", "--top=1", "--top=2"], "top is given twice"),
        (["f", "--help"], "unknown option '--help'"),
    ]:
        field = "args" if isinstance(given, list) else "arguments"
        with pytest.raises(oxios.InvalidRequest, match=said):
            admin.programs.run(name="demo", **{field: given})
    assert not [record for record in server.audit(admin) if record["event"] == "exit"]


def test_one_of_several_tools_is_chosen_by_name(install, admin):
    install(ECHO + SHELL)
    assert admin.programs.run(name="demo", args=["sh", "exit 3"]).exit_code == 3
    assert admin.programs.run(name="demo", tool="sh", args=["exit 4"]).exit_code == 4
    with pytest.raises(oxios.InvalidRequest, match="echo, sh"):
        admin.programs.run(name="demo")


def test_what_a_program_requires_is_checked_before_it_runs(install, admin):
    install(ECHO + '[host_requirements]\nrequired = ["sh", "no-such-binary"]')
    with pytest.raises(oxios.Unenforceable, match="needs no-such-binary,"):
        admin.programs.run(name="demo")
    assert "no-such-binary" in admin.programs.show(name="demo").program.problems[0]
    needs = '[requires_tools]\nnames = ["exec.run"]\n[host_requirements]\noptional = ["sh", "nope"]'
    install(ECHO + needs, name="needy")
    assert admin.programs.run(name="needy").exit_code == 0
    assert admin.programs.show(name="needy").missing_optional == ["nope"]
    with pytest.raises(oxios.PermissionDenied, match=r"needs the tool exec\.run"):
        admin.narrow(exec=[]).programs.run(name="needy")


def test_revoking_stops_a_program_and_its_digest_is_audited(install, admin, server):
    digest, sleeper = install(SHELL).program.digest, Sleeper()
    caller = admin.narrow(label="caller")
    with ThreadPoolExecutor() as threads:
        running = threads.submit(sh, caller, sleeper.shell)
        eventually(sleeper.count)
        admin.tokens.revoke(token=caller.token)
        assert (sleeper.count(), running.result().outcome) == (0, Outcome.OUTCOME_REVOKED)
    (record,) = (r for r in server.audit(caller) if r["event"] == "program.run")
    assert (record["program"], record["tool"], record["digest"]) == ("demo", "sh", digest)


def test_a_run_keeps_its_files_while_the_program_is_removed(install, admin, workspace, server):
    body = SHELL + '[capabilities]\nwrite = ["."]'
    digest = install(body, files={"data": "still here"}).program.digest
    line = 'touch up; until [ -e go ]; do sleep 0.01; done; cat "$OXIOS_PROGRAM_DIR/data"'
    with ThreadPoolExecutor() as threads:
        running = threads.submit(sh, admin, line)
        eventually((workspace / "up").exists)
        admin.program.remove(name="demo")
        (workspace / "go").touch()
        assert running.result().stdout == b"still here"
    install(name="next")
    assert not (server.home / "programs" / digest).exists()


def test_programs_are_found_by_search_and_add_no_tools(install, admin):
    before = [tool.name for tool in admin.tools.list().tools]
    install(name="shrink", about="Resizes images and photographs.")
    install(ECHO + 'description = "Translates a text."', name="babel")
    assert names(admin.programs.search(query="resizing an image")) == ["shrink"]
    assert names(admin.programs.search(query="translate")) == ["babel"]
    assert names(admin.programs.search(query="zebra")) == []
    assert [tool.name for tool in admin.tools.list().tools] == before
    assert "programs_run" in offered()


def test_show_gives_a_programs_own_files_only(install, admin):
    install(TYPED, files={"docs/more.md": "more", "blob": b"\xff\x00"})
    shown = admin.programs.show(name="demo")
    assert (shown.text, shown.program.tools[0].arguments[0].default_value.number_value) == (
        "# demo\n",
        10,
    )
    assert shown.files == ["SKILL.md", "blob", "docs/more.md", "program.toml"]
    assert admin.programs.show(name="demo", file="docs/more.md").text == "more"
    for file in ("../index.json", "/etc/passwd", "docs", "blob", "a\0", "x" * 5000):
        with pytest.raises(oxios.InvalidRequest):
            admin.programs.show(name="demo", file=file)


def test_the_examples_work(admin, mint, workspace):
    (workspace / "notes.txt").write_text("b a B\n# TODO: c\n")
    installer = mint("operator", read=[EXAMPLES])
    for name in ("todos", "wordfreq"):
        installer.program.install(source={"location": str(EXAMPLES / name)})
    assert admin.programs.run(name="todos").stdout == b"./notes.txt:2:# TODO: c\n"
    assert admin.programs.run(name="wordfreq", args=["--top=1", "notes.txt"]).stdout == b"2 b\n"


def test_the_command_line_needs_no_set_up(home, workspace, sources):
    def program(*words, **options):
        return cli("program", *words, home=home, cwd=workspace, **options)

    limits = '[capabilities]\nmemory = "256M"\nprocesses = 2048\n'
    folder = write_program(sources, SHELL + limits, files={".env": "KEY=1"})
    said = " ".join(program("install", folder).stdout.split())
    assert "installed demo" in said and "memory 256M processes 2048" in said
    (folder / "data").write_text("second")
    assert "upgraded to demo" in program("upgrade", "demo").stdout
    line = "cat; cd $OXIOS_PROGRAM_DIR; cat data .env; exit 7"
    done = program("run", "demo", "--timeout", "60", "--", line, input="in ")
    assert (done.returncode, done.stdout) == (7, "in second")


def test_the_command_line_acts_as_the_token_that_is_set(install, admin, server, kernel):
    install(files={"SKILL.md": "é \x1b[2J"})
    assert server.cli("program", "disable", "demo", token=kernel.token).returncode == 125
    listed = json.loads(server.cli("program", "list", "--json", token=kernel.token).stdout)
    assert [entry["name"] for entry in listed] == ["python"]
    assert server.cli("program", "disable", "demo", token=admin.token).returncode == 0
    assert names(admin.programs.list()) == []
    shown = server.cli("program", "show", "demo", env={"PYTHONIOENCODING": "ascii"})
    assert shown.stdout.endswith("\\xe9 \\x1b[2J\n")


def test_a_negative_number_cannot_pass_for_an_option(install, admin):
    install(ECHO + 'arguments.pid = {type = "integer", positional = true}')
    assert admin.programs.run(name="demo", arguments={"pid": 9}).stdout == b"[9]"
    for given in ({"arguments": {"pid": -9}}, {"args": ["-9"]}):
        with pytest.raises(oxios.InvalidRequest, match="cannot start with -"):
            admin.programs.run(name="demo", **given)
