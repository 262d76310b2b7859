import json
import re
import socket
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

import oxios
from harness import eventually
from mocks.models import Fails, Says
from oxios.agent import AgentRuntime, inline_model, scripted
from oxios.v1 import model_pb2 as pb

pytestmark = pytest.mark.usefixtures("configure")
both = pytest.mark.parametrize("model", ["chat/m", "messages/m"])
HELLO = pb.ChatMessage(role=pb.CHAT_ROLE_USER, text="hello")
TOOL = pb.ChatTool(name="add", description="Adds.", schema='{"type": "object"}')


@pytest.fixture(scope="module")
def tree(server, tmp_path_factory):
    handle = server.mint(workspace=tmp_path_factory.mktemp("proj"), models="*")
    yield handle
    server.owner.tokens.revoke(id=handle.token.id)


@pytest.fixture
def mint(mint, tree):
    """Narrows one token where it can, since each minted token's helper loads its SDK anew."""
    return lambda *policy, **terms: (
        mint(*policy, **terms) if policy else tree.narrow(label=uuid.uuid4().hex, **terms)
    )


def ask(kernel, model, *messages, **fields):
    return list(kernel.model.generate(model=model, messages=[HELLO, *messages], **fields))[-1].reply


def answering(message):
    ids = [call.id for call in message.tool_calls]
    return [message, *(pb.ChatMessage(role="CHAT_ROLE_TOOL", tool_call_id=i, text=i) for i in ids)]


def spent(kernel):
    """By each link below the tree's."""
    return [link.spent.model_tokens for link in kernel.tokens.inspect().links[1:]]


@both
def test_text_streams_and_split_tool_calls_come_back_whole(model, mint, mock):
    calls = [("add", {"a": 1, "note": "날씨 €"}), ("add", {"a": [2, 3]})]
    mock.script = [Says("Olá, mundo", calls)]
    *texts, last = mint(models=model).model.generate(
        model=model, system="be brief", messages=[HELLO], tools=[TOOL]
    )
    assert [part.text for part in texts] == ["Olá", ", m", "und", "o"]
    message = last.reply.message
    assert [(call.name, json.loads(call.arguments)) for call in message.tool_calls] == calls
    assert (message.text, last.reply.end) == ("Olá, mundo", pb.REPLY_END_COMPLETE)
    assert last.reply.usage == pb.ModelUsage(input_tokens=100, output_tokens=10)
    assert mock.requests[0]["model"] == "m"
    assert all(word in json.dumps(mock.requests[0]) for word in ("be brief", "hello", "Adds."))


def test_calls_with_no_index_or_id_stay_apart_and_keep_their_signatures(mint, mock):
    def chunk(reason=None, **call):
        return {"choices": [{"delta": {"tool_calls": [call]}, "finish_reason": reason}]}

    first = chunk(function={"name": "a", "arguments": "{}"}, extra_content={"signature": "s"})
    mock.script = [[first, chunk("stop", function={"name": "b", "arguments": "{"})], Says("ok")]
    kernel = mint(models="chat/m")
    message = ask(kernel, "chat/m").message
    assert [call.name for call in message.tool_calls] == ["a", "b"]
    ask(kernel, "chat/m", *answering(message))
    a, b = mock.requests[1]["messages"][1]["tool_calls"]
    assert a["id"] != b["id"] and a["extra_content"] == {"signature": "s"}
    assert b["function"]["arguments"] == "{}"


@both
def test_reasoning_goes_back_to_the_driver_that_wrote_it_and_no_other(model, mint, mock):
    kernel = mint(models="*")
    mock.script = [Says(calls=[("add", {})], thought="private thought"), Says("a"), Says("b")]
    turn = answering(ask(kernel, model).message)
    ask(kernel, model, *turn)
    ask(kernel, f"{model}2", *turn)
    assert ["private thought" in json.dumps(sent) for sent in mock.requests[1:]] == [True, False]


def test_a_conversation_moves_between_wire_formats(mint, mock):
    kernel = mint(models="*")
    mock.script = [Says("so", [("add", {"a": 1}), ("add", {"a": 2})]), Says("ok")]
    turn = answering(ask(kernel, "chat/m").message)
    turn[0].driver, turn[0].driver_state = "chat/m", '{"0": {"type": "image"}}'
    ask(kernel, "messages/m", *turn)
    _, assistant, results = mock.requests[1]["messages"]
    text, *uses = assistant["content"]
    assert (text["text"], [use["input"] for use in uses]) == ("so", [{"a": 1}, {"a": 2}])
    assert [use["id"] for use in uses] == [block["tool_use_id"] for block in results["content"]]
    assert all(re.fullmatch("[a-z0-9]{9}", use["id"]) for use in uses)


@both
@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (Fails(429, headers={"retry-after": "7"}), oxios.Unavailable),
        (Fails(529), oxios.Unavailable),
        (Fails(402), oxios.QuotaExhausted),
        (Fails(404), oxios.NotFound),
        (Fails(400), oxios.InvalidRequest),
        (Fails(400, "prompt is too long: 9 > 8"), oxios.ContextFull),
    ],
)
def test_a_request_that_the_provider_refuses_is_named_and_free(model, failure, kind, mint, mock):
    kernel = mint(models=model, max_model_tokens=5000)
    mock.script = [failure]
    with pytest.raises(oxios.OxiosError, match=failure.message) as caught:
        ask(kernel, model)
    assert type(caught.value) is kind
    assert caught.value.retry_after == int(failure.headers.get("retry-after", 0))
    assert (spent(kernel), len(mock.requests)) == ([0], 1)


@both
@pytest.mark.parametrize("ending", ["early", "drop", "error"])
def test_a_stream_that_breaks_is_an_error_and_keeps_its_reservation(model, ending, mint, mock):
    kernel = mint(models=model, max_model_tokens=5000)
    mock.script = [Says("half", [("add", {})], ending=ending)]
    with pytest.raises(oxios.Unavailable, match="broke"):
        ask(kernel, model)
    assert spent(kernel) == [5000]


@both
@pytest.mark.parametrize(
    ("ending", "stop"),
    [("failed", "error"), ("cut", "silent"), ("filtered", "gave_up"), ("refused", "gave_up")],
)
def test_a_reply_that_is_not_whole_is_never_an_agents_answer(model, ending, stop, mint, mock):
    mock.script = [Says("All done", ending=ending)] * 3
    assert AgentRuntime(mint(models=model), model, retries=0).run("work").stop == stop


def test_a_failure_that_follows_its_usage_is_charged_that(mint, mock):
    kernel = mint(models="messages/m", max_model_tokens=5000)
    mock.script = [Says("half", ending="failed")]
    with pytest.raises(oxios.Unavailable, match="schema_enforcement_failed"):
        ask(kernel, "messages/m")
    assert spent(kernel) == [110]


def test_a_refusal_is_quoted_without_the_ends_of_the_key(mint, mock):
    mock.script = [Fails(403, "dummy-messa***-key may not use this model")]
    with pytest.raises(oxios.ProviderDenied, match=r"403: \[key\] may not use this model"):
        ask(mint(models="messages/m"), "messages/m")


def test_a_provider_that_is_down_is_named_and_free(mint, configure):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        where = f"127.0.0.1:{unheard.getsockname()[1]}"
        configure(f'providers.down.base_url = "http://user:hunter2@{where}"')
        kernel = mint(models="down/m", max_model_tokens=5000)
        with pytest.raises(oxios.Unavailable, match=f"cannot reach down at {where}"):
            ask(kernel, "down/m")
    assert spent(kernel) == [0]


@both
def test_tokens_are_charged_to_every_link(model, mint, mock, server):
    parent = mint(models=model, max_model_tokens=5000)
    child = parent.narrow(max_model_tokens=1000)
    mock.script = [Says("hi"), Says("hi", usage=None)]
    ask(child, model)
    assert spent(child) == [110, 110]
    assert 900 < mock.requests[0]["max_tokens"] < 1000
    [record] = [record for record in server.audit(child) if record["event"] == "inference"]
    assert (record["driver"], record["charged"]) == (model, 110)
    assert "hello" not in json.dumps(server.audit(child))
    # With no usage reported, nothing comes back.
    assert not ask(child, model).HasField("usage")
    assert spent(child) == [1000, 1000]
    with pytest.raises(oxios.BudgetExceeded):
        ask(child, model)
    assert len(mock.requests) == 2


def test_a_prompt_that_the_budget_cannot_pay_for_is_never_sent(mint, mock):
    kernel = mint(models="chat/m", max_model_tokens=100)
    with pytest.raises(oxios.BudgetExceeded, match="100 model tokens left"):
        ask(kernel, "chat/m", system="word " * 200)
    assert (mock.requests, spent(kernel)) == ([], [0])


def test_parallel_calls_cannot_overspend(mint, mock):
    kernel, go = mint(models="chat/m", max_model_tokens=5000), threading.Event()

    def use_it_all(request):
        go.wait(20)
        return Says("hi", usage=(5, request["max_tokens"]))

    mock.script = [use_it_all] * 8
    with ThreadPoolExecutor(8) as pool:
        calls = [pool.submit(ask, kernel, "chat/m", max_output_tokens=1500) for _ in range(8)]
        eventually(lambda: len(mock.requests) + sum(call.done() for call in calls) == 8)
        go.set()
    assert sum(isinstance(call.exception(), oxios.BudgetExceeded) for call in calls) == 5
    assert 3000 < spent(kernel)[0] <= 5000


def test_a_provider_that_ignores_the_limit_is_cut_off(mint, mock):
    mock.script = [Says("x" * 3000)]
    reply = ask(mint(models="chat/m"), "chat/m", max_output_tokens=10)
    assert reply.end == pb.REPLY_END_CUT and 0 < len(reply.message.text) <= 320


@both
@pytest.mark.parametrize("how", ["cancel", "revoke"])
def test_stopping_a_call_hangs_up_and_gives_nothing_back(model, how, mint, mock, server):
    parent = mint(models=model, max_model_tokens=5000)
    child = parent.narrow()
    mock.script = [Says("hi", ending="hang")]
    with child.model.generate(model=model, messages=[HELLO]) as stream:
        assert next(stream).text == "hi"
        if how == "revoke":
            parent.tokens.revoke(id=child.token.id)
            with pytest.raises(oxios.TokenRevoked):
                next(stream)
    assert mock.hung_up.wait(20)
    eventually(lambda: any(record["event"] == "inference" for record in server.audit(child)))
    assert spent(parent) == [5000]


def test_a_model_needs_its_own_grant_which_a_list_of_tools_does_not_undo(mint, mock):
    mock.script = [Says("hi")]
    for kernel in (mint("supervisor"), mint(models="chat/other")):
        with pytest.raises(oxios.PermissionDenied, match="--model"):
            ask(kernel, "chat/m")
    assert mock.requests == []
    kernel = mint("worker", models="chat/*", tools="exec.run")
    assert ask(kernel, "chat/m").message.text == "hi"
    assert [tool.name for tool in kernel.tools.list().tools] == ["exec.run"]


@both
@pytest.mark.parametrize("status", [400, 401, 500])
def test_a_key_that_the_provider_echoes_goes_no_further(model, status, mint, mock, server):
    kernel, key = mint(models=model), f"dummy-{model.partition('/')[0]}-key"
    mock.script = [Fails(status, f"bad key {key}")]
    with pytest.raises(oxios.OxiosError, match=str(status)) as caught:
        ask(kernel, model)
    assert [value for value in mock.headers[0].values() if "dummy" in value] in (
        [key],
        [f"Bearer {key}"],
    )
    assert "dummy" not in f"{caught.value} {server.audit(kernel)} {server.log.read_text()}"


@both
def test_a_key_does_not_follow_a_redirect(model, mint, mock):
    mock.script = [Fails(307, headers={"location": f"{mock.url}/v1/messages"}), Says("hi")]
    with pytest.raises(oxios.InvalidRequest, match="redirect"):
        ask(mint(models=model), model)
    assert len(mock.requests) == 1


@pytest.mark.parametrize(
    ("model", "more", "complaint"),
    [
        ("olama/m", "", "did you mean 'ollama'"),
        ("fast", "", "neither PROVIDER/NAME"),
        ("x/m", 'providers.x = {base_url = "URL", key = "UNSET_KEY"}', "UNSET_KEY has no value"),
        ("chat/m", 'providers.x = {base_url = "URL", key = "sk-dummy"}', "x.key: .* not its value"),
        ("chat/m", 'providers.x.base_url = "localhost"', "x.base_url: it must be an http"),
        ("chat/m", 'models.a.use = "nobody/m"', "unknown provider 'nobody'"),
        ("chat/m", "models.a.context = 1", "models.a.context: .* mean .context_tokens"),
        ("chat/m", 'models."a/b".reasoning_effort = "hard"', "reasoning_effort: .*xhigh"),
        ("chat/m", "[models", "models.toml: Expected"),
    ],
)
def test_a_bad_name_or_models_file_is_named(model, more, complaint, mint, mock, configure):
    configure(more.replace("URL", mock.url))
    with pytest.raises(oxios.OxiosError, match=complaint) as caught:
        ask(mint(models="*"), model)
    assert mock.requests == [] and "dummy" not in str(caught.value)


def test_an_inline_model_serves_only_its_token_and_those_below(mint):
    parent = mint(models="*")
    child, sibling = parent.narrow(), parent.narrow()
    with inline_model(child, "inline/bot", lambda request: "child's"):
        assert ask(child.narrow(), "inline/bot").message.text == "child's"
        for outsider in (parent, sibling):
            with pytest.raises(oxios.NotFound, match="nothing serves"):
                ask(outsider, "inline/bot")
    with pytest.raises(oxios.NotFound):
        ask(child, "inline/bot")
    for kernel, name in ((parent, "chat/m"), (mint(models="inline/a"), "inline/b")):
        with pytest.raises(oxios.OxiosError, match=name), inline_model(kernel, name, scripted()):
            pass


def test_what_an_inline_model_raises_reaches_its_test(mint):
    kernel = mint(models="inline/bot")
    with (
        pytest.raises(IndexError, match="only 0 answers"),
        inline_model(kernel, "inline/bot", scripted()),
        pytest.raises(oxios.OxiosError, match="inline/bot failed"),
    ):
        ask(kernel, "inline/bot")


def test_an_inline_model_cannot_report_away_its_parents_budget(mint):
    parent = mint(models="inline/bot", max_model_tokens=1_000_000)
    child = parent.narrow(max_model_tokens=1000)
    claims = [["hi", pb.ModelUsage(input_tokens=count)] for count in (10, 10**9)]
    with inline_model(child, "inline/bot", scripted(*claims)):
        for total in (10, 1000):
            ask(child, "inline/bot")
            assert spent(parent) == [total]
