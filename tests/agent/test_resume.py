import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

import oxios
from oxios.agent import AgentRuntime, Conversations, Seed, Stop, inline_model, scripted, tool_call
from oxios.agent._resuming import lasting
from oxios.v1 import model_pb2 as pb

DONE = tool_call("finish", success=True, summary="all done")
LS = tool_call("files_ls")


def append(letter):
    return tool_call("files_write", path="log", text=letter, append=True)


@pytest.fixture
def saved(tmp_path):
    return Conversations(tmp_path / "saved")


@pytest.fixture
def start(play, saved):
    return lambda *arguments, **options: play(*arguments, conversations=saved, **options)


@pytest.fixture
def resume(mint, saved):
    """Like `play`. `resume.grant` is what the run held."""

    def run(*answers, id=None, message="", kernel=None, max_steps=50, **asked):
        kernel, script, run.seen = kernel or mint(models="inline/bot"), scripted(*answers), []

        def model(request):
            run.seen.append(request)
            return script(request)

        with inline_model(kernel, "inline/bot", model) as name:
            runtime = AgentRuntime(kernel, name, conversations=saved, max_steps=max_steps)
            prepared = runtime.prepare_resume(id, **asked)
            run.grant = prepared.kernel.tokens.inspect().grant
            return prepared.execute(message=message)

    return run


def test_a_kill_at_any_point_repeats_no_effect_and_loses_none_silently(mint, workspace, tmp_path):
    def outcomes(messages):
        calls = [call for message in messages for call in message.tool_calls]
        results = [message.text for message in messages if message.role == pb.CHAT_ROLE_TOOL]
        return list(zip(calls, results, strict=False))

    def model(request):
        """Makes each call until it is told that the call ran, or may have."""
        told = outcomes(request.messages)
        assert len(told) == sum(len(message.tool_calls) for message in request.messages)
        assert all("unknown" not in text for call, text in told if call.name == "files_ls")
        ran = [call.arguments for call, text in told if "did not run" not in text]
        return [c for c in (append("a"), LS, append("b")) if c.arguments not in ran] or DONE

    kernel, log, unknown = mint(models="inline/bot"), workspace / "log", set()
    env = {**os.environ, "OXIOS_ADDRESS": kernel.address, "OXIOS_TOKEN": kernel.token.reveal()}
    command = [sys.executable, Path(__file__).with_name("killed.py"), tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen(command, env=env, **pipes) as victims,
        inline_model(kernel, "inline/bot", model) as name,
    ):
        # Before the third point, nothing has been saved or done.
        for point in itertools.count(2):
            log.write_text("")
            print(point, file=victims.stdin, flush=True)
            if (ending := int(victims.stdout.readline())) == 0:
                break
            saved = Conversations(tmp_path / str(point))
            result = AgentRuntime(kernel, name, conversations=saved).resume()
            assert (ending, result.success, result.output) == (-9, True, "all done"), point
            doubted = [c.arguments for c, text in outcomes(result.messages) if "unknown" in text]
            for letter in "ab":
                count, in_doubt = log.read_text().count(letter), append(letter).arguments in doubted
                assert count == 1 or (count == 0 and in_doubt), point
                unknown |= {count} if in_doubt else set()
    assert point > 25 and unknown == {0, 1}
    assert [link.revoked for link in kernel.tokens.tree().links].count(False) == 1


def test_a_message_goes_on_with_the_same_prompt_and_the_drivers_state(start, resume, play, saved):
    thought = pb.ModelReply(message={"text": "Which?", "driver_state": '{"signed": "é\\u0000"}'})
    search = tool_call("search_capabilities", query="files_move")
    first = start("g", [search, pb.ModelUsage(input_tokens=5)], thought)
    second = resume([DONE, append("x")], message="the red one")
    [request] = resume.seen
    assert (request.system, request.tools) == (play.seen[-1].system, play.seen[-1].tools)
    assert [m.text for m in request.messages] == [*(m.text for m in first.messages), "the red one"]
    assert second.messages[:4] == first.messages
    assert (second.steps, second.usage.input_tokens) == (3, first.usage.input_tokens)
    assert resume().output == "all done" and resume.seen == []
    resume("Bye.", message="thanks")
    assert "did not run" in resume.seen[0].messages[-2].text
    [listed] = saved.list()
    assert (listed.id, listed.steps, listed.stop) == (first.conversation_id, 4, "answered")


def test_a_resumed_run_holds_what_both_the_caller_and_the_last_run_hold(
    start, resume, mint, workspace, tmp_path
):
    (workspace / ".git").mkdir()
    (other := tmp_path / "other").mkdir()
    terms = {"models": "inline/bot", "hide": ["*.pem"], "net": ["a.example", "b.example"]}
    first = mint(**terms, memory="1G")
    start(Seed("g", cspace_hint="inherit"), "Hi.", kernel=first)
    wide = mint("supervisor", models="inline/*", net="*", write=[other], root=True, images="*")
    resume("Hi.", message="m", kernel=wide)
    held = lasting(first.tokens.inspect().grant)
    assert {k: v for k, v in lasting(resume.grant).items() if k not in ("hide", "protect")} == {
        k: v for k, v in held.items() if k not in ("hide", "protect")
    }
    assert set(resume.grant.hide) >= set(held["hide"])

    resume("Hi.", message="m", kernel=wide, grant={"net": ["c.example"], "write": [other]})
    assert len(resume.grant.net.names) == 3 and str(other) in resume.grant.paths.write

    reader = mint("readonly", models="inline/bot", net="a.example")
    result = resume(append("x"), "No.", message="m", kernel=reader, grant={"write": [workspace]})
    assert result.messages[-2].is_error and not (workspace / "log").exists()
    assert "files_write" not in str(resume.seen[0].tools)
    assert resume.seen[0].system.endswith("Hosts: a.example")

    resume(append("x"), "No.", message="m", kernel=wide)
    assert not (workspace / "log").exists()
    resume(append("x"), "Yes.", message="m", kernel=wide, inherit=True)
    assert (workspace / "log").exists() and set(resume.grant.hide) >= set(held["hide"])


def test_resuming_does_not_refill_a_budget(start, resume, mint):
    def fresh():
        return mint(models="inline/bot", max_calls=12)

    first = start("g", *[LS] * 9, kernel=fresh(), max_steps=2)
    second = resume(*[LS] * 9, kernel=fresh())
    whole = start("g", *[LS] * 9, kernel=fresh())
    assert second.stop is whole.stop is Stop.BUDGET and 2 < second.steps <= whole.steps
    id = first.conversation_id
    assert resume(id=id, kernel=fresh()).stop is Stop.BUDGET
    assert resume(DONE, id=id, kernel=fresh(), grant={"max_calls": 12}).success


def test_an_interrupted_run_keeps_its_count_of_steps(mint, resume, saved):
    kernel = mint(models="inline/bot")
    with inline_model(kernel, "inline/bot", scripted(LS)) as name:
        run = AgentRuntime(kernel, name, conversations=saved).prepare("g")
        assert run.execute(lambda event: run.cancel()).stop is Stop.CANCELLED
    result = resume(LS, LS, max_steps=3)
    assert (result.stop, result.steps) == (Stop.STEP_LIMIT, 3)
    assert resume(LS, LS, DONE, max_steps=3).success


def test_handles_last_between_answers_and_the_model_is_told_once_they_are_gone(mint, saved, resume):
    kernel, look = mint(models="inline/bot"), tool_call("stages_list")
    stage = tool_call("exec_run", shell="touch a", stage=True)
    with inline_model(kernel, "inline/bot", scripted(stage, "Commit it?", look, "Ok.")) as name:
        runtime = AgentRuntime(kernel, name, conversations=saved)
        with runtime.prepare(Seed("g", checks=["false"])) as run:
            assert run.converse().stop is Stop.UNCONFIRMED
            assert "empty" not in run.converse("show me").messages[-2].text
            with pytest.raises(oxios.Conflict, match="in use"):
                runtime.resume()
            with pytest.raises(oxios.Conflict, match="in use"):
                saved.remove(saved.list()[0].id)
    with pytest.raises(oxios.TokenRevoked):
        run.kernel.tools.list()
    resume(tool_call("finish", success=False, summary=""), message="commit it")
    assert "stages" in resume.seen[0].messages[-2].text


@pytest.mark.parametrize("full", [False, True])
def test_no_call_with_effects_starts_unless_that_was_saved(
    start, resume, workspace, monkeypatch, full
):
    write = os.pwrite

    def filling(fd, data, at):
        if full and b'"in_flight": true' in data:
            write(fd, data[:5], at)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return write(fd, data, at)

    monkeypatch.setattr(os, "pwrite", filling)
    result = start("g", append("a"), DONE)
    assert (workspace / "log").exists() == result.success == (not full)
    if full:
        assert "No space left" in str(result.error) and resume(DONE).success
        assert "did not run" in resume.seen[0].messages[-1].text


def test_a_run_that_cannot_be_saved_at_all_says_so_and_goes_on(start, play, saved):
    saved.folder.write_text("")
    result = start("g", DONE)
    assert result.success and not result.conversation_id
    assert "cannot be resumed" in play.events[0].text


@pytest.mark.parametrize("saving", [False, True])
def test_a_conversation_is_private_and_holds_no_token(play, mint, workspace, saving):
    saved, kernel = Conversations(workspace / "ta[l]ks"), mint(models="inline/bot")
    token = kernel.token.reveal()
    play(Seed(f"use {token}", [token]), f"Is it {token}?", conversations=saved)
    [file] = saved.folder.iterdir()
    assert token[10:] not in file.read_text()
    assert (saved.folder.stat().st_mode & 0o777, file.stat().st_mode & 0o777) == (0o700, 0o600)
    tries = [
        tool_call("exec_run", argv=["cat", str(file)]),
        tool_call("files_write", path=f"{saved.folder}/new", text=""),
    ]
    result = play("g", tries, "Hi.", conversations=saved if saving else None)
    assert [message.is_error for message in result.messages[2:4]] == [saving] * 2


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "format version 2"),
        (lambda text: text.replace("\n", "\n[}\n", 1), "line 2 of"),
        (lambda text: text + '{"steps": "many"}\n', "damaged"),
        (lambda text: text[:50], "holds no conversation"),
        (lambda text: text.replace('"grant": {', '"grant": {"new": 1, '), "not understood"),
    ],
)
def test_a_file_that_is_not_understood_is_refused(start, resume, saved, spoil, complaint):
    id = start("g", "Hi.").conversation_id
    [file] = saved.folder.iterdir()
    file.write_text(spoil(file.read_text()))
    with pytest.raises(oxios.InvalidRequest, match=complaint):
        resume(id=id, message="m")
    saved.remove(id)
    with pytest.raises(oxios.NotFound, match=id):
        resume(id=id)


def test_the_latest_is_this_workspaces_and_old_ones_are_removed(
    start, resume, mint, saved, tmp_path
):
    old, kept = (start("g", "Hi.").conversation_id for _ in range(2))
    os.utime(saved.folder / f"{old}.jsonl", (0, 0))
    (other := tmp_path / "other").mkdir()
    theirs = start("g", "Hi.", kernel=mint(models="inline/bot", workspace=other)).conversation_id
    assert [each.id for each in saved.list()] == [theirs, kept]
    assert [each.id for each in saved.list(other)] == [theirs]
    assert resume().conversation_id == kept
    with pytest.raises(oxios.InvalidRequest, match="not a conversation's id"):
        resume(id="../x")
    saved.folder.chmod(0o770)
    with pytest.raises(oxios.InvalidRequest, match="another user can write"):
        resume()


def test_a_tenant_cannot_resume_anothers_conversation(server, start, resume):
    acme, other = (server.mint(volume=f"talks/{name}", models="inline/bot") for name in "ab")
    id = start("g", "Hi.", kernel=acme).conversation_id
    with pytest.raises(oxios.NotFound):
        resume(kernel=other)
    with pytest.raises(oxios.InvalidRequest, match="another volume"):
        resume(id=id, kernel=other)
    assert resume(append("a"), DONE, message="m", kernel=acme).success
    assert acme.files.read(path="log").text == "a"


@pytest.mark.parametrize(
    ("last", "now", "readable"),
    [
        (["*.pem"], ["*.pem", "!a.pem"], False),
        (["*.pem", "!a.pem"], ["*.pem"], False),
        (["*.pem", "!a.pem"], ["*.key", "!a.pem"], True),
        (["*.pem", "!a.pem"], ["*.pem", "!a.pem"], True),
    ],
)
def test_an_exception_to_a_mask_holds_only_if_both_runs_have_it(
    start, resume, mint, workspace, last, now, readable
):
    (workspace / "a.pem").write_text("canary")
    start("g", "Hi.", kernel=mint(models="inline/bot", hide=last))
    read, kernel = tool_call("files_read", path="a.pem"), mint(models="inline/bot", hide=now)
    assert (
        "canary" in resume(read, "Ok.", message="m", kernel=kernel).messages[-2].text
    ) == readable


def test_a_runs_commands_and_file_tools_share_a_tmp_that_ends_with_it(start, resume):
    write = tool_call("exec_run", shell="echo kept >/tmp/note")
    read = tool_call("files_read", path="/tmp/note")
    first = start(Seed("g", checks=["test -s /tmp/note"]), [write, read], DONE)
    assert first.success and "kept" in first.messages[3].text
    second = resume(read, tool_call("finish", success=False, summary=""), message="m")
    assert "your /tmp" in second.messages[-5].text and "not found" in second.messages[-2].text
