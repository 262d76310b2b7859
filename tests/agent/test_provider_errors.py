"""Errors in the forms that the providers give them, and the class of each."""

import json
import time
from email.utils import formatdate

import pytest

from oxios import ContextFull, InvalidRequest, NotFound, ProviderDenied, QuotaExhausted, Unavailable
from oxios_server.domains.models.helper.failures import Failure


def classed(status, body, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Failure("p", status, body, headers).error("KEY", str)


def error(message="no", **fields):
    return {"error": {"message": message, **fields}}


def gemini(quota):
    details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "27s"}]
    message = "You exceeded your current quota, please check your plan and billing details."
    return [error(message, code=429, status="RESOURCE_EXHAUSTED", details=details)]


def behind_openrouter(code, raw):
    return error("Provider returned error", code=code, metadata={"raw": json.dumps(raw)})


def too_large(asked):
    said = f"Request too large on tokens per minute (TPM): Limit 6000, Requested {asked}"
    return error(said, type="tokens", code="rate_limit_exceeded")


SLIP = error(code="tool_use_failed", failed_generation="the context window")
FLAGGED = {"reasons": ["violence"], "flagged_input": "insufficient_quota"}


@pytest.mark.parametrize(
    ("status", "body", "kind", "words"),
    [
        # OpenAI.
        (429, error(type="insufficient_quota"), QuotaExhausted, "add credit"),
        (429, error(code="project_spend_limit_exceeded"), QuotaExhausted, "quota is spent"),
        (429, error(code="slow_down"), Unavailable, "429"),
        (429, too_large(9000), ContextFull, "account's rate limit"),
        (403, error("Country not supported"), ProviderDenied, "Country not supported"),
        (
            401,
            error("Incorrect API key provided: sk-ab***yz"),
            ProviderDenied,
            "refused; check KEY",
        ),
        (400, error(code="context_length_exceeded"), ContextFull, "too long"),
        (200, {"code": "context_length_exceeded", "message": "no"}, ContextFull, "too long"),
        (200, {"code": "bio_policy", "message": "no"}, ProviderDenied, "broke: no"),
        (200, {"code": "invalid_image", "message": "no"}, InvalidRequest, "broke: no"),
        (200, {"code": "server_error", "message": "no"}, Unavailable, "broke: no"),
        # Anthropic.
        (400, error("Your credit balance is too low"), QuotaExhausted, "balance"),
        (429, error(details={"error_code": "enforced_spend_limit_reached"}), QuotaExhausted, ""),
        (413, error(type="request_too_large"), ContextFull, ""),
        (400, error("input length and `max_tokens` exceed context limit"), ContextFull, ""),
        (200, error(type="overloaded_error"), Unavailable, ""),
        (200, error(type="invalid_request_error"), InvalidRequest, ""),
        # Gemini.
        (429, gemini("GenerateRequestsPerMinutePerProjectPerModel"), Unavailable, "exceeded"),
        (429, gemini("GenerateRequestsPerDayPerProjectPerModel"), QuotaExhausted, "exceeded"),
        (400, [error("API key not valid.", code=400)], ProviderDenied, "check KEY"),
        (400, [error("The input exceeds the maximum number of tokens")], ContextFull, ""),
        # Groq.
        (400, SLIP, Unavailable, "malformed tool call"),
        (200, SLIP, Unavailable, "malformed tool call"),
        (413, too_large(9000), ContextFull, "account's rate limit"),
        (413, too_large(5000), Unavailable, "tokens per minute"),
        (498, error(), Unavailable, ""),
        (400, error("Please reduce the length of the messages or completion."), ContextFull, ""),
        # OpenRouter.
        (400, behind_openrouter(400, error("prompt is too long")), ContextFull, "prompt is too"),
        (400, behind_openrouter(400, error("bad tool")), InvalidRequest, "error: bad tool"),
        (200, error(code=402), QuotaExhausted, ""),
        (200, error(code=502, metadata={"raw": "upstream"}), Unavailable, "upstream"),
        (403, error(code=403, metadata=FLAGGED), ProviderDenied, "violence"),
        # DeepSeek, Mistral, Ollama, llama.cpp, and a proxy.
        (402, error("Insufficient Balance"), QuotaExhausted, "Insufficient Balance"),
        (422, {"detail": [{"loc": ["body", "x"], "msg": "Extra"}]}, InvalidRequest, "x: Extra"),
        (404, {"error": "model 'm' not found"}, NotFound, "'m' not found"),
        (400, error(type="exceed_context_size_error"), ContextFull, ""),
        (502, "<h1>Bad Gateway</h1>", Unavailable, "Bad Gateway"),
    ],
)
def test_an_error_is_classed_by_what_it_says(status, body, kind, words):
    found = classed(status, body)
    assert type(found) is kind and words in str(found)


def test_the_delay_is_read_wherever_it_is_given():
    assert classed(429, gemini("PerMinute")).retry_after == 27
    assert classed(429, "", retry_after_ms="1500", retry_after="2").retry_after == 1.5
    assert classed(402, "", retry_after="3").retry_after == 3
    later = formatdate(time.time() + 3600, usegmt=True)
    assert 3000 < classed(503, "", retry_after=later).retry_after <= 3600
    for nonsense in ("-1", "nan", "1e999", "Fri, 31 Dec 99999999999 23:59:59 GMT"):
        assert classed(429, "", retry_after=nonsense).retry_after == 0
