"""Each provider's own rules, against the strict mocks.

These call the helper's code in this process, since a helper for each provider would load an SDK
each time. test_models.py and test_swaps.py go through a kernel.
"""

import base64
import json
from types import SimpleNamespace

import pytest

import oxios
from mocks.models import Fails, Says
from oxios.v1 import model_pb2 as pb
from oxios_server.core.home import Home
from oxios_server.core.secrets import Secrets
from oxios_server.domains.models import config, helper, routes

CHATS = ("openrouter", "deepseek", "gemini", "mistral", "groq", "ollama", "llamacpp")
CLAUDE, OLD_CLAUDE = "anthropic/claude-fable-5-2", "anthropic/claude-haiku-4-5"
GPT, ROUTED = "openai/gpt-6-sol", "openrouter/anthropic/claude-fable-5.2"
DRIVERS = [GPT, CLAUDE, ROUTED, *(f"{name}/m" for name in CHATS[1:])]
ADD = ("add", {"a": 1})


def user(text):
    return pb.ChatMessage(role=pb.CHAT_ROLE_USER, text=text)


def tool(name):
    return pb.ChatTool(name=name, description="Adds.", schema='{"type": "object"}')


class Talk:
    """A conversation, kept as any client would keep it."""

    def __init__(self, home, mock):
        self.home, self.mock = home, mock
        self.request = pb.GenerateRequest(system="s", messages=[user("goal")], tools=[tool("add")])
        self.configure()

    def configure(self, more=""):
        lines = [f'providers.{name}.base_url = "{self.mock.url}/{name}/v1"' for name in CHATS]
        (self.home.path / "models.toml").write_text("\n".join(["version = 1", *lines, more]))

    def ask(self, model, *script):
        self.mock.script = list(script)
        route = routes.find(routes.Drivers(self.home, Secrets(self.home)), None, model)
        asked = route.provider.__self__.message(route.prepare(self.request))
        self.sent = []
        caller = SimpleNamespace(send=self.sent.append, on_stop=lambda stop: None)
        reply = pb.ModelReply.FromString(base64.b64decode(helper.generate(asked, caller)))
        reply.message.text = "".join(each["text"] for each in self.sent)
        reply.message.driver = route.driver
        self.request.messages.append(reply.message)
        for call in reply.message.tool_calls:
            self.request.messages.add(role=pb.CHAT_ROLE_TOOL, tool_call_id=call.id, text="2")
        if not reply.message.tool_calls:
            self.request.messages.append(user("go on"))
        return reply

    def think(self, model, thought):
        """Returns the earlier thoughts that the request had."""
        self.ask(model, Says("So.", [ADD, ADD], thought=f"idea-{thought}"))
        return "".join(part[0] for part in json.dumps(self.mock.requests[-1]).split("idea-")[1:])


@pytest.fixture
def talk(tmp_path, mock, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{mock.url}/openai/v1")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", mock.url)
    monkeypatch.setattr(helper, "_learned", {})
    (tmp_path / "models-home").mkdir(0o700)
    yield Talk(Home(str(tmp_path / "models-home")), mock)
    assert mock.rejected == []


@pytest.mark.parametrize("model", [each for each in DRIVERS if each != "gemini/m"])
def test_reasoning_goes_back_from_turns_with_calls_and_without(talk, model):
    talk.think(model, "a")
    reply = talk.ask(model, Says("Olá.", thought="idea-b"))
    assert (reply.message.text, reply.usage.input_tokens) == ("Olá.", 100)
    assert talk.think(model, "c") == "ab"


def test_gemini_gets_its_own_signatures_and_a_stand_in_for_other_models_calls(talk, mock):
    for model in (GPT, "gemini/m", "gemini/m"):
        talk.think(model, "a")
    firsts = [
        each["tool_calls"][0] for each in mock.requests[-1]["messages"] if "tool_calls" in each
    ]
    assert ["skip_thought" in str(call["extra_content"]) for call in firsts] == [True, False]


def test_one_conversation_goes_through_every_driver_and_back(talk, mock):
    talk.request.messages[0].images.add(mime_type="image/png", data=b"png")
    for at, model in enumerate(DRIVERS):
        assert talk.think(model, at) == ""
        # After a tool: an error with no words, an image, an empty reply, and the user.
        talk.request.messages[-2].MergeFrom(pb.ChatMessage(is_error=True))
        talk.request.messages[-2].text = ""
        talk.request.messages[-1].images.add(mime_type="image/png", data=b"png")
        talk.request.messages.extend([pb.ChatMessage(role="CHAT_ROLE_ASSISTANT"), user("more")])
    for at, model in enumerate(DRIVERS):
        assert talk.think(model, "x") == ("" if model == "gemini/m" else str(at))
        assert len(mock.images[-1]) == 1 + len(DRIVERS)


def compact(request):
    request.messages[0].text += " and notes"
    del request.messages[1:4]


@pytest.mark.parametrize("model", [CLAUDE, ROUTED])
@pytest.mark.parametrize(
    ("edit", "kept"),
    [
        (compact, ""),
        (lambda request: request.tools.append(tool("new")), ""),
        (lambda request: setattr(request, "system", "new"), ""),
        (lambda request: setattr(request.messages[2], "text", "shorter"), "a"),
        (lambda request: setattr(request.messages[4], "driver_state", ""), "a"),
        (lambda request: request.messages.append(user("more")), "abc"),
    ],
)
def test_claude_gets_only_the_thoughts_whose_history_is_unchanged(talk, model, edit, kept):
    assert [talk.think(model, each) for each in "abc"] == ["", "a", "ab"]
    edit(talk.request)
    assert [talk.think(model, each) for each in "de"] == [kept, f"{kept}d"]


def test_claudes_thoughts_come_back_with_the_tools_that_they_were_made_with(talk):
    talk.think(CLAUDE, "a")
    talk.request.tools.append(tool("new"))
    talk.think(CLAUDE, "b")
    talk.request.tools.reverse()
    assert talk.think(CLAUDE, "c") == "b"
    del talk.request.tools[0]
    assert talk.think(CLAUDE, "d") == "a"


@pytest.mark.parametrize("model", [GPT, "deepseek/m", "mistral/m"])
def test_other_models_keep_their_reasoning_through_compaction(talk, model):
    for each in "abc":
        talk.think(model, each)
    compact(talk.request)
    assert talk.think(model, "d") == "bc"


def test_claudes_blocks_go_back_in_their_order(talk, mock):
    blocks = [
        {"type": "redacted_thinking", "data": "1"},
        {"type": "text", "text": "First."},
        {"type": "tool_use", "id": "a", "name": "add", "input": {}},
        {"type": "redacted_thinking", "data": "2"},
        {"type": "text", "text": "Then."},
    ]
    start = {"type": "content_block_start"}
    events = [start | {"index": at, "content_block": block} for at, block in enumerate(blocks)]
    talk.ask(CLAUDE, [*events, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}])
    talk.ask(CLAUDE, Says("ok"))
    assert mock.requests[1]["messages"][1]["content"] == blocks


def test_responses_stores_nothing_and_keeps_each_messages_phase(talk, mock):
    talk.think(GPT, "a")
    talk.think(GPT, "b")
    assert (mock.requests[1]["store"], mock.requests[1]["tools"][0]["strict"]) == (False, False)
    assert [item["phase"] for item in mock.requests[1]["input"] if "phase" in item] == [
        "commentary"
    ]


@pytest.mark.parametrize("model", [GPT, CLAUDE, ROUTED])
def test_reasoning_that_the_provider_cannot_read_is_dropped_once_and_for_all(talk, mock, model):
    talk.think(model, "a")
    turn = talk.request.messages[1]
    turn.driver_state = turn.driver_state.replace("idea-a", "idea-z")
    assert [talk.think(model, each) for each in "bc"] == ["", "b"]
    assert len(mock.requests) == 4 and mock.rejected.pop()


@pytest.mark.parametrize("model", [GPT, CLAUDE])
@pytest.mark.parametrize(
    "parts",
    [
        [{"type": "item_reference", "id": "canary"}, {"type": "call"}],
        [{"type": "reasoning", "id": "canary"}, {"type": "call", "id": "canary"}],
        [{"type": "image", "source": {"type": "url", "url": "canary"}}, {"type": "call"}],
        [{"type": "text", "size": -1}, "canary", {"type": []}],
    ],
)
def test_a_callers_state_cannot_name_what_the_provider_stores_or_fetches(talk, mock, model, parts):
    talk.ask(model, Says(calls=[ADD]))
    turn = talk.request.messages[1]
    turn.driver_state = json.dumps(json.loads(turn.driver_state) | {"parts": parts})
    talk.ask(model, Says("ok"))
    assert "canary" not in str(mock.requests[1]) and "add" in str(mock.requests[1])


@pytest.mark.parametrize("model", [GPT, CLAUDE, "mistral/m"])
def test_a_call_by_a_name_that_no_provider_takes_does_not_end_the_conversation(talk, model):
    talk.ask(model, Says(calls=[("files.read <|x|>", {})]))
    assert talk.ask(model, Says("ok")).end == pb.REPLY_END_COMPLETE


@pytest.mark.parametrize("model", [GPT, CLAUDE, ROUTED])
@pytest.mark.parametrize(
    ("ending", "end"),
    [
        ("cut", pb.REPLY_END_CUT),
        *((each, pb.REPLY_END_REFUSED) for each in ("filtered", "refused")),
    ],
)
def test_a_reply_that_is_not_whole_says_so_and_has_no_reasoning(talk, model, ending, end):
    reply = talk.ask(model, Says("half", ending=ending, thought="idea"))
    assert (reply.end, reply.message.text, reply.message.driver_state) == (end, "half", "")


def ended(reason, **more):
    return [{"choices": [{"delta": {"content": "half"}, "finish_reason": reason}], **more}]


@pytest.mark.parametrize(
    ("model", "answer"),
    [
        *((each, Says("half", ending=how)) for each in DRIVERS[:3] for how in ("failed", "error")),
        ("deepseek/m", ended("insufficient_system_resource")),
        ("gemini/m", ended("function_call_filter: MALFORMED_FUNCTION_CALL")),
        ("groq/m", ended("stop", x_groq={"error": "over_capacity"})),
        ("mistral/m", ended("abort") + ended("stop")),
    ],
)
def test_a_stream_that_says_it_failed_is_an_error(talk, model, answer):
    with pytest.raises(oxios.Unavailable, match="broke"):
        talk.ask(model, answer)


ADAPTIVE = {"thinking": {"type": "adaptive"}}


@pytest.mark.parametrize(
    ("model", "effort", "sent"),
    [
        (GPT, "xhigh", {"reasoning": {"effort": "xhigh"}}),
        (CLAUDE, "minimal", {"output_config": {"effort": "low"}, **ADAPTIVE}),
        (CLAUDE, "none", {"output_config": {"effort": "low"}, **ADAPTIVE}),
        (OLD_CLAUDE, "none", {"thinking": {"type": "disabled"}}),
        (OLD_CLAUDE, "medium", {"thinking": {"type": "enabled", "budget_tokens": 8192}}),
        (ROUTED, "max", {"reasoning": {"effort": "max"}}),
        ("deepseek/m", "none", {"thinking": {"type": "disabled"}}),
        *(
            (f"{each}/m", "max", {"reasoning_effort": "high"})
            for each in ("gemini", "groq", "ollama")
        ),
        *((f"{each}/m", "high", {"reasoning_effort": "high"}) for each in ("deepseek", "mistral")),
        (
            "llamacpp/m",
            "none",
            {"chat_template_kwargs": {"reasoning_effort": "none", "enable_thinking": False}},
        ),
    ],
)
def test_effort_is_said_in_each_providers_words(talk, mock, model, effort, sent):
    talk.configure(f'models.named = {{use = "{model}", reasoning_effort = "{effort}"}}')
    talk.ask(model, Says("plain"))
    talk.ask("named", Says("ok"))
    plain, asked = mock.requests
    assert {name: value for name, value in asked.items() if name not in plain} == sent


def test_an_older_claude_takes_over_another_models_calls_without_thinking(talk, mock):
    talk.configure(f'models."{OLD_CLAUDE}".reasoning_effort = "high"')
    talk.think(GPT, "a")
    talk.ask(OLD_CLAUDE, Says("ok"))
    talk.ask(OLD_CLAUDE, Says("ok"))
    assert ["thinking" in request for request in mock.requests[1:]] == [False, True]


@pytest.mark.parametrize(
    ("model", "asked", "limit", "context"),
    [
        (CLAUDE, 0, 64_000, 200_000),
        (OLD_CLAUDE, 100_000, 64_000, 200_000),
        ("anthropic/claude-unlisted", 0, 32_000, 0),
        ("anthropic/other", 0, 8192, 0),
    ],
)
def test_claudes_limits_come_from_the_models_api(talk, mock, model, asked, limit, context):
    talk.request.max_output_tokens = asked
    assert talk.ask(model, Says("ok")).context_tokens == context
    assert mock.requests[0]["max_tokens"] == limit


@pytest.mark.parametrize(
    ("model", "behind", "paths"),
    [
        ("openai/gpt-6-sol", "deepseek", ["responses", "completions", "completions"]),
        ("openai/my-alias", "openai", ["completions"] * 3),
        ("own/gpt-6-sol", "openai", ["completions", "completions", "responses", "responses"]),
    ],
)
def test_a_server_that_asks_for_another_form_gets_it_from_then_on(
    talk, mock, monkeypatch, model, behind, paths
):
    monkeypatch.setenv("OPENAI_BASE_URL", url := f"{mock.url}/{behind}/v1")
    talk.configure(f'providers.own.base_url = "{url}"')
    talk.request.max_output_tokens = 5
    for _ in range(2):
        assert talk.ask(model, Says("ok", thought="so")).message.text == "ok"
    assert [path.rpartition("/")[2] for path in mock.paths] == paths
    mock.rejected.clear()


@pytest.mark.parametrize(
    "refusal",
    [
        Fails(400, "Encrypted content is not supported with this model."),
        Fails(401, "Missing scopes: api.responses.write"),
        Fails(403, "Missing Authentication Token"),
        Fails(500, "not implemented"),
    ],
)
def test_chat_completions_are_tried_until_the_responses_api_has_answered(talk, mock, refusal):
    talk.request.ClearField("tools")
    assert talk.ask("openai/gpt-5", refusal, Says("ok")).message.text == "ok"
    with pytest.raises(oxios.Unavailable):
        talk.ask(GPT, Fails(500), Says("ok"))
    talk.ask(GPT, Says("ok"))
    del talk.request.messages[1:]
    with pytest.raises(oxios.OxiosError, match=f"answered {refusal.status}"):
        talk.ask(GPT, refusal, Says("ok"))
    assert [path.endswith("completions") for path in mock.paths] == [False, True, *[False] * 3]


def test_a_model_that_needs_the_responses_api_gives_that_apis_error(talk):
    talk.request.ClearField("tools")
    with pytest.raises(oxios.InvalidRequest, match="bad schema"):
        talk.ask(GPT, Fails(400, "bad schema"), Fails(400, "Please use /v1/responses instead."))


def test_a_protocol_that_the_file_names_is_the_only_one_tried(talk, mock):
    talk.configure(f'providers.own = {{base_url = "{mock.url}/v1", protocol = "responses"}}')
    with pytest.raises(oxios.NotFound):
        talk.ask("own/gpt-4.1", Fails(404), Says("ok"))
    assert mock.paths == ["/v1/responses"]


NEW, OLD = "max_completion_tokens", "max_tokens"


@pytest.mark.parametrize(
    ("url", "model", "expected"),
    [
        ("", "gpt-4.1", ("responses", NEW, "openai")),
        ("https://eu.api.openai.com/v1", "m", ("responses", NEW, "openai")),
        ("https://mine.openai.azure.com/openai/v1", "m", ("responses", NEW, "openai")),
        ("https://gateway.example/v1", "o3", ("responses", NEW, "openai")),
        ("https://gateway.example/v1", "gpt-oss-20b", ("openai", OLD, "")),
        ("https://api.mistral.ai/v1", "m", ("openai", OLD, "mistral")),
        ("http://gpu.example:11434/v1", "gpt-5", ("openai", OLD, "ollama")),
    ],
)
def test_openais_variable_takes_the_dialect_of_its_address(monkeypatch, url, model, expected):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    found = routes.endpoint_of(config.ModelsFile(), "openai", model)
    assert (found.protocol, found.limit_field, found.dialect) == expected


@pytest.mark.parametrize("name", ["openai", "mine"])
def test_an_entry_with_no_protocol_still_means_chat_completions(name):
    file = config.ModelsFile(providers={name: {"base_url": "https://api.openai.com/v1"}})
    found = routes.endpoint_of(file, name, "gpt-5")
    assert (found.protocol, found.limit_field, found.key) == ("openai", NEW, "")


@pytest.mark.parametrize(
    ("words", "read", "cut"),
    [(3000, 3500, False), (3000, 4096, True), (5000, 2050, True), (3000, 40, True), (90, 9, False)],
)
def test_ollamas_silent_cut_is_named(talk, mock, words, read, cut):
    mock.loaded = [
        {"name": "other", "context_length": 9},
        {"name": "m:latest", "context_length": 4096},
    ]
    talk.request.messages[0].text = "word " * words
    if cut:
        with pytest.raises(oxios.ContextFull, match=r"4096 tokens.*OLLAMA_CONTEXT_LENGTH"):
            talk.ask("ollama/m", Says("ok", usage=(read, 1)))
        assert talk.sent[-1] == {"usage": [read, 1]}
    else:
        assert talk.ask("ollama/m", Says("ok", usage=(read, 1))).context_tokens == 4096
