"""What the providers refuse: their SDKs' types, then the rules in their documents.

A rule yields a complaint for each breach, in the provider's words where the kernel reads those.
A service is named by its protocol (chat, responses or anthropic) and, for chat, by its dialect.
"""

import copy
import itertools
import re

from mocks import sdk_types
from mocks.model_replies import digest, prefix, thoughts

RULES = {}
_TYPES = {
    "chat": "openai.types.chat.completion_create_params.CompletionCreateParamsStreaming",
    "responses": "openai.types.responses.response_create_params.ResponseCreateParamsStreaming",
    "anthropic": "anthropic.types.message_create_params.MessageCreateParamsStreaming",
    "groq": "groq.types.chat.completion_create_params.CompletionCreateParams",
    "mistral": "mistralai.client.models.ChatCompletionStreamRequestTypedDict",
    "openrouter": "openrouter.components.ChatRequestTypedDict",
}
# What those that have no SDK of their own add to OpenAI's types.
_ADDED = {
    "": ("reasoning_content", "extra_content"),
    "deepseek": ("reasoning_content", "thinking"),
    "gemini": ("extra_content",),
    "llamacpp": ("reasoning_content", "chat_template_kwargs"),
    "ollama": ("reasoning",),
}
# Of Anthropic's Models API. The first takes a budget for thinking, and has no effort.
CLAUDES = {"claude-haiku-4-5": 64_000, "claude-fable-5-2": 128_000}
_ALL = ("chat", "responses", "anthropic")


def complaints(request, protocol, dialect):
    """Pairs of a rule's name and what it says."""
    bare = copy.deepcopy(request) if protocol == "chat" else request
    if protocol == "chat":
        messages = bare.get("messages", ())
        calls = [call for message in messages for call in message.get("tool_calls", ())]
        for holder, name in itertools.product([bare, *messages, *calls], _ADDED.get(dialect, ())):
            holder.pop(name, None)
    kind = _TYPES.get(dialect if protocol == "chat" else protocol, _TYPES["chat"])
    if said := sdk_types.fault(bare, sdk_types.load(kind)):
        return [("types", said)]
    here = {protocol, dialect if protocol == "chat" else ""}
    return [
        (name, said)
        for name, (services, check) in RULES.items()
        if here & services
        for said in check(request)
    ]


def _rule(*services):
    return lambda check: RULES.setdefault(check.__name__, (set(services), check))


def _blocks(message):
    return message["content"] if isinstance(message.get("content"), list) else []


def _steps(request):
    """The conversation in any protocol, as (call, id, name), (result, id, "") or (said, "", "")."""
    for item in request.get("messages") or request["input"]:
        if item.get("type") == "function_call":
            yield "call", item["call_id"], item["name"]
        elif id := item.get("call_id") or item.get("tool_call_id"):
            yield "result", id, ""
        # In the Responses API, an assistant's turn is several items.
        elif ("input" not in request or item.get("role") == "user") and not any(
            block["type"].startswith("tool_") for block in _blocks(item)
        ):
            yield "said", "", ""
        for call in item.get("tool_calls", ()):
            yield "call", call["id"], call["function"]["name"]
        for block in _blocks(item):
            if block["type"] == "tool_use":
                yield "call", block["id"], block["name"]
            elif block["type"] == "tool_result":
                yield "result", block["tool_use_id"], ""
            elif item.get("role") == "user":
                yield "said", "", ""


def _tools(request):
    return [tool.get("function", tool) for tool in request.get("tools", ())]


def _assistants(request):
    return [message for message in request["messages"] if message["role"] == "assistant"]


@_rule(*_ALL)
def results_follow_their_calls(request):
    waiting = set()
    for kind, id, _ in [*_steps(request), ("said", "", "")]:
        if (kind == "said" and waiting) or (kind == "result" and id not in waiting):
            yield f"each tool call needs one result, straight after it: {id or waiting}"
            return
        waiting ^= {id} - {""}


@_rule(*_ALL)
def ids_are_unique(request):
    ids = [id for kind, id, _ in _steps(request) if kind == "call"]
    if len(set(ids)) < len(ids):
        yield "the ids of tool calls must be unique"


@_rule(*_ALL)
def names_are_plain(request):
    called = [name for kind, _, name in _steps(request) if kind == "call"]
    for name in [tool["name"] for tool in _tools(request)] + called:
        if not re.fullmatch("[a-zA-Z0-9_-]{1,64}", name):
            yield f"the name {name!r} does not match the pattern"


@_rule(*_ALL)
def schemas_are_objects(request):
    for tool in _tools(request):
        schema = tool.get("parameters") or tool["input_schema"]
        if schema.get("type") != "object" or {"oneOf", "anyOf", "allOf"} & set(schema):
            yield f"the schema of {tool['name']} must be an object, with no union at its top"


@_rule("chat", "responses")
def arrays_have_items(request):
    def bare(node):
        inner = node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
        here = isinstance(node, dict) and node.get("type") == "array" and "items" not in node
        return here or any(map(bare, inner))

    if bare(_tools(request)):
        yield "array schema missing items"


@_rule("chat")
def an_assistant_says_something(request):
    if any(not (each.get("content") or each.get("tool_calls")) for each in _assistants(request)):
        yield "Assistant message must have either content or tool_calls, but not none."


@_rule("openai")
def reasoners_take_the_new_limit(request):
    if "max_tokens" in request:
        yield "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."


@_rule("openai")
def reasoners_use_tools_only_in_responses(request):
    if request["model"].startswith("gpt-6") and request.get("tools"):
        yield "Function tools are not supported in /v1/chat/completions. Use /v1/responses instead."


@_rule("deepseek")
def reasoning_comes_back_with_tools(request):
    thinks = request.get("tools") and request.get("thinking") != {"type": "disabled"}
    if thinks and not all(each.get("reasoning_content") for each in _assistants(request)):
        yield "The `reasoning_content` in the thinking mode must be passed back to the API."


@_rule("gemini")
def the_first_call_of_a_step_is_signed(request):
    for call in (each["tool_calls"][0] for each in _assistants(request) if "tool_calls" in each):
        given = call.get("extra_content", {}).get("google", {}).get("thought_signature")
        if given not in (digest(call["function"]["name"]), "skip_thought_signature_validator"):
            yield "Function call is missing a thought_signature in functionCall parts."


@_rule("gemini", "ollama")
def efforts_end_at_high(request):
    if request.get("reasoning_effort") in ("xhigh", "max"):
        yield "Invalid reasoning_effort"


@_rule("mistral")
def no_user_follows_a_tool(request):
    if ("tool", "user") in itertools.pairwise(each["role"] for each in request["messages"]):
        yield "Unexpected role 'user' after role 'tool'"


@_rule("mistral")
def ids_have_nine_characters(request):
    if any(k == "call" and not re.fullmatch("[a-zA-Z0-9]{9}", id) for k, id, _ in _steps(request)):
        yield "Tool call id must be a-z, A-Z, 0-9, with a length of 9."


@_rule("anthropic", "mistral")
def the_last_turn_is_not_the_assistants(request):
    if request["messages"][-1]["role"] == "assistant":
        yield "The conversation must end with a user message."


@_rule("responses")
def the_limit_is_at_least_16(request):
    if request.get("max_output_tokens", 16) < 16:
        yield "Invalid 'max_output_tokens': integer below minimum value."


@_rule("responses")
def only_reasoners_encrypt(request):
    if request["model"].startswith("gpt-4") and (request.get("include") or "reasoning" in request):
        yield "Reasoning is not supported with this model."


@_rule("responses")
def reasoning_is_whole(request):
    for item in request["input"]:
        thought, _, mark = (item.get("encrypted_content") or "").rpartition(".")
        if item.get("type") == "reasoning" and mark != digest(thought):
            yield f"The encrypted content for item {item['id']} could not be verified."


@_rule("responses")
def reasoning_stays_with_its_items(request):
    ids = [item.get("id", "") for item in request["input"]]
    for id, following in itertools.pairwise([*ids, ""]):
        turn = id.rpartition("_")[2]
        if id.startswith("rs_") and not following.endswith(turn):
            yield f"Item '{id}' of type 'reasoning' was provided without its following item."
        if turn.endswith("r") and f"rs_{turn}" not in ids:
            yield f"Item '{id}' was provided without its required 'reasoning' item."


@_rule("anthropic", "openrouter")
def thoughts_are_unchanged(request):
    for text, signature in (each for turn in request["messages"] for each in thoughts(turn)):
        if not signature.startswith(digest(text)):
            yield "Invalid `signature` in `thinking` block"


@_rule("anthropic", "openrouter")
def thoughts_keep_their_prefix(request):
    for at, message in enumerate(request["messages"]):
        for _, signature in thoughts(message):
            if prefix(request, request["messages"][:at]) not in signature:
                yield "Invalid `signature` in `thinking` block. The block is bound to a different conversation."  # noqa: E501


@_rule("anthropic", "openrouter")
def thoughts_have_no_gap(request):
    kept = [each for message in request["messages"] for each in thoughts(message)]
    for earlier, (_, signature) in itertools.pairwise(kept):
        if not signature.endswith(digest([earlier])):
            yield "Invalid `signature` in `thinking` block. A block before it was left out."


@_rule("anthropic")
def nothing_is_empty(request):
    blocks = [block for message in request["messages"] for block in _blocks(message)]
    for block in blocks + [inner for outer in blocks for inner in _blocks(outer)]:
        blank = block["type"] == "text" and not block["text"].strip()
        if blank or (block.get("is_error") and not block.get("content")):
            yield "text content blocks, and the content of an error, must be non-empty"


@_rule("anthropic")
def ids_have_no_punctuation(request):
    if any(not re.fullmatch("[a-zA-Z0-9_-]*", id) for _, id, _ in _steps(request)):
        yield "tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"


@_rule("anthropic")
def the_limit_is_the_models(request):
    if request["max_tokens"] > CLAUDES.get(request["model"], 128_000):
        yield "max_tokens is over the maximum allowed number of output tokens"


@_rule("anthropic")
def thinking_is_of_the_models_kind(request):
    kind = request.get("thinking", {}).get("type")
    if request["model"] == "claude-haiku-4-5":
        if kind == "adaptive" or "output_config" in request:
            yield "This model supports neither adaptive thinking nor effort."
    elif request["model"] in CLAUDES and kind in ("enabled", "disabled"):
        yield f'"thinking.type.{kind}" is not supported for this model.'


@_rule("anthropic")
def a_budget_fits_the_limit(request):
    budget = request.get("thinking", {}).get("budget_tokens")
    if budget is not None and not 1024 <= budget < request["max_tokens"]:
        yield "`thinking.budget_tokens` must be at least 1024, and less than `max_tokens`"


@_rule("anthropic")
def a_budgets_turn_starts_with_a_thought(request):
    if request.get("thinking", {}).get("type") == "enabled":
        messages = request["messages"]
        asked = max(
            at
            for at, each in enumerate(messages)
            if each["role"] == "user" and _blocks(each)[0]["type"] != "tool_result"
        )
        if messages[asked + 1 :] and _blocks(messages[asked + 1])[0]["type"] != "thinking":
            yield "Expected `thinking` or `redacted_thinking`"
