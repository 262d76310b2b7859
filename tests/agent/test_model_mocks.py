"""The mocks themselves: each rule can fail, and each reply is one that the SDKs describe."""

import copy

import pydantic
import pytest

from mocks import model_replies, sdk_types
from mocks.model_replies import Says, digest, prefix
from mocks.model_rules import RULES, complaints

ID, SCHEMA = "abcdef123", {"type": "object"}


def chat():
    call = {"id": ID, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "hi"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": ID, "content": "1"},
    ]
    tool = {"type": "function", "function": {"name": "f", "parameters": dict(SCHEMA)}}
    return {"model": "m", "stream": True, "messages": messages, "tools": [tool]}


def responses():
    items = [
        {"role": "user", "content": "hi"},
        {"type": "reasoning", "id": "rs_1r", "summary": [], "encrypted_content": f".{digest('')}"},
        {"type": "function_call", "id": "fc_1r", "call_id": ID, "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": ID, "output": "1"},
    ]
    return {"model": "m", "stream": True, "input": items, "include": []}


def anthropic():
    """Three calls, each after a thought."""
    messages = [{"role": "user", "content": [{"type": "text", "text": "hi"}]}]
    request = {"model": "m", "stream": True, "max_tokens": 4000, "messages": messages}
    last = []
    for id in "abc":
        signature = f"{digest(id)}.{prefix(request, messages)}.{digest(last)}"
        last = [(id, signature)]
        thought = {"type": "thinking", "thinking": id, "signature": signature}
        use = {"type": "tool_use", "id": id, "name": "f", "input": {}}
        messages.append({"role": "assistant", "content": [thought, use]})
        messages.append({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id}]})
    return request


def edited(request, edits):
    """An edit is a path and a value. None deletes, and the place after a list's last adds."""
    request = copy.deepcopy(request)
    for path, value in edits.items():
        *steps, last = (int(step) if step.isdigit() else step for step in path.split("."))
        holder = request
        for step in steps:
            holder = holder[step]
        if value is None:
            del holder[last]
        elif last == len(holder):
            holder.append(value)
        else:
            holder[last] = value
    return request


CALL, USER = "messages.1.tool_calls.0", {"role": "user", "content": "and"}
SIGNED = {f"{CALL}.extra_content": {"google": {"thought_signature": digest("f")}}}
SOUND = {"deepseek": {"messages.1.reasoning_content": "so"}, "gemini": SIGNED}
BUDGET = {"type": "enabled", "budget_tokens": 2000}
BREACHES = [
    ("types", "openai", {"messages.1.reasoning_content": "so"}),
    ("types", "openai", {"messages.2.content": [{"type": "image_url", "image_url": {"url": ""}}]}),
    ("types", "deepseek", {"messages.2.tool_call_id": None}),
    ("types", "groq", {"reasoning_effort": "max"}),
    ("types", "mistral", {"stream_options": {"include_usage": True}}),
    ("types", "openrouter", {"messages.1.reasoning_details": [{"type": "reasoning.encrypted"}]}),
    ("types", "responses", {"max_tokens": 100}),
    ("types", "anthropic", {"max_tokens": "100"}),
    ("types", "anthropic", {"messages.1.content.0.size": 1}),
    ("results_follow_their_calls", "openai", {"messages.2": USER}),
    ("results_follow_their_calls", "responses", {"input.3.call_id": "other"}),
    ("results_follow_their_calls", "anthropic", {"messages.6": USER}),
    ("ids_are_unique", "openai", {f"messages.{n + 2}": chat()["messages"][n] for n in (1, 2)}),
    ("names_are_plain", "openai", {f"{CALL}.function.name": "files.read"}),
    ("schemas_are_objects", "openai", {"tools.0.function.parameters.anyOf": []}),
    ("arrays_have_items", "openai", {"tools.0.function.parameters.a": {"type": "array"}}),
    ("an_assistant_says_something", "openai", {"messages.3": {"role": "assistant"}}),
    ("reasoners_take_the_new_limit", "openai", {"max_tokens": 100}),
    ("reasoners_use_tools_only_in_responses", "openai", {"model": "gpt-6-sol"}),
    ("reasoning_comes_back_with_tools", "deepseek", {"messages.1.reasoning_content": None}),
    ("the_first_call_of_a_step_is_signed", "gemini", {f"{CALL}.extra_content": None}),
    ("efforts_end_at_high", "gemini", {"reasoning_effort": "max"}),
    ("no_user_follows_a_tool", "mistral", {"messages.3": USER}),
    ("ids_have_nine_characters", "mistral", {f"{CALL}.id": "a", "messages.2.tool_call_id": "a"}),
    (
        "the_last_turn_is_not_the_assistants",
        "mistral",
        {"messages.3": USER | {"role": "assistant"}},
    ),
    ("the_limit_is_at_least_16", "responses", {"max_output_tokens": 15}),
    ("only_reasoners_encrypt", "responses", {"model": "gpt-4.1", "reasoning": {"effort": "low"}}),
    ("reasoning_is_whole", "responses", {"input.1.encrypted_content": "part"}),
    ("reasoning_stays_with_its_items", "responses", {"input.1": None}),
    ("reasoning_stays_with_its_items", "responses", {"input.2.id": None}),
    ("thoughts_are_unchanged", "anthropic", {"messages.5.content.0.thinking": "other"}),
    ("thoughts_keep_their_prefix", "anthropic", {"system": "new"}),
    ("thoughts_keep_their_prefix", "anthropic", {"tools": [{"name": "f", "input_schema": SCHEMA}]}),
    ("thoughts_keep_their_prefix", "anthropic", {"messages.0.content.0.text": "notes"}),
    ("thoughts_have_no_gap", "anthropic", {"messages.3.content.0": None}),
    ("nothing_is_empty", "anthropic", {"messages.6.content.0.is_error": True}),
    (
        "ids_have_no_punctuation",
        "anthropic",
        {"messages.5.content.1.id": "a.b", "messages.6.content.0.tool_use_id": "a.b"},
    ),
    ("the_limit_is_the_models", "anthropic", {"model": "claude-haiku-4-5", "max_tokens": 64_001}),
    (
        "thinking_is_of_the_models_kind",
        "anthropic",
        {"model": "claude-fable-5-2", "thinking": BUDGET},
    ),
    ("a_budget_fits_the_limit", "anthropic", {"thinking": BUDGET, "max_tokens": 2000}),
    (
        "a_budgets_turn_starts_with_a_thought",
        "anthropic",
        {"thinking": BUDGET, "messages.1.content.0": None},
    ),
]


@pytest.mark.parametrize(("rule", "service", "edits"), BREACHES)
def test_a_rule_refuses_its_breach_and_nothing_else_does(rule, service, edits):
    make = {"responses": responses, "anthropic": anthropic}.get(service, chat)
    sound = edited(make(), SOUND.get(service, {}))
    assert complaints(sound, make.__name__, service) == []
    assert {name for name, _ in complaints(edited(sound, edits), make.__name__, service)} == {rule}


def test_every_rule_has_a_breach():
    assert {rule for rule, _, _ in BREACHES} == {"types", *RULES}


@pytest.mark.parametrize(
    ("protocol", "dialect", "kind", "endings"),
    [
        ("chat", "openai", "openai.types.chat.ChatCompletionChunk", "cut filtered refused"),
        ("chat", "groq", "groq.types.chat.ChatCompletionChunk", "cut"),
        ("chat", "mistral", "mistralai.client.models.CompletionChunk", "cut failed"),
        ("chat", "openrouter", "openrouter.components.ChatStreamChunk", "cut filtered failed"),
        ("anthropic", "", "anthropic.types.RawMessageStreamEvent", "cut refused failed"),
        (
            "responses",
            "",
            "openai.types.responses.ResponseStreamEvent",
            "cut filtered refused failed error",
        ),
    ],
)
def test_replies_are_of_the_sdks_types(protocol, dialect, kind, endings):
    adapter = pydantic.TypeAdapter(sdk_types.load(kind))
    request = chat() | {"stream_options": {"include_usage": True}}
    for ending in ("done", *endings.split()):
        says = Says("text", [("f", {"a": 1})], ending=ending, thought="thought")
        body, end = getattr(model_replies, protocol)(says, request, dialect)
        # The SDKs pass over these two.
        for event in (each for each in body + end if each not in ("[DONE]", {"type": "ping"})):
            adapter.validate_python(event)
    with pytest.raises(pydantic.ValidationError):
        adapter.validate_python({"type": "other"})
