"""What a provider's error means: wait, shorten, pay, or mend the request. No I/O.

A status alone does not tell. A 429 may be a spent quota, a 400 a model's slip, and a 200 may carry
any of them in its stream. presets.py names each provider's documents.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from oxios.errors import (
    ContextFull,
    InvalidRequest,
    NotFound,
    OxiosError,
    ProviderDenied,
    QuotaExhausted,
    Unavailable,
)


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_TOO_LONG = _any(
    r"context[ _](length|size|window|limit)",
    r"(prompt|input) is too long",
    r"maximum (prompt|model) length",
    r"exceeds the maximum number of tokens",
    r"(request|payload)_too_large",
    # Groq, then Together.
    r"reduce the length of the messages",
    r"tokens \+ `max_new_tokens` must be",
)
# Not the words "exceeded your current quota", which Gemini also says of a minute's limit.
_SPENT = _any(
    # OpenAI.
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)",
    r"billing_(hard_limit_reached|not_active)",
    # Anthropic, Groq, OpenRouter and xAI.
    r"billing_error|credit balance is too low|specified (workspace )?API usage limits",
    r"blocked_api_access|payment_required|key limit exceeded|used all available credits",
    # Gemini's quotaId. It gives a delay of seconds even for these.
    r"PerDayPer",
)
_BAD_KEY = _any(r"API_KEY_INVALID|API key not valid|pass a valid API key|incorrect API key")
_POLICY = _any(r"content_filter|policy_violation|bio_policy|invalid_prompt")
# The model wrote a call that its server could not parse. It may do better next time.
_SLIP = _any(r"tool_use_failed|output_parse_failed")
_RATE = _any(r"rate_limit|per min")
_OVER_A_MINUTE = re.compile(r"Limit:? ([0-9]{1,12}), Requested:? ([0-9]{1,12})")
# For an error inside a stream, which has no status of its own.
_STATUSES = {
    r"authentication": 401,
    r"permission|data_residency": 403,
    r"not_found": 404,
    r"invalid_|image_|unsupported_": 400,
}
_SECONDS = re.compile(r"[0-9]{1,9}(\.[0-9]{1,12})?")
_MAX_DEPTH, _MAX_CHARS = 12, 4000
_LABELS = ("code", "type", "status", "error_type", "error_code", "reason", "quotaId")


@dataclass(frozen=True)
class Failure:
    provider: str
    status: int
    # Parsed, if it was JSON.
    body: Any
    headers: Mapping[str, str]

    def error(self, secret: str, quoted: Callable[[str], str]) -> OxiosError:
        """`secret` names the key, and `quoted` makes the provider's words safe to show."""
        labels = " ".join(value for name in _LABELS for value in self._values(name))
        words = self._words()
        status, both, said = self._status(labels), f"{labels} {words}", quoted(words or labels)
        answered = f"{self.provider} answered {self.status}"
        if self.status < 300:
            answered = f"the reply from {self.provider} broke"
        wait = self._wait()
        if 300 <= status < 400:
            return InvalidRequest(f"{answered}, and a key never follows a redirect")
        if _SLIP.search(labels):
            return Unavailable(f"{answered}: the model wrote a malformed tool call: {said}")
        # OpenRouter's 402 with a delay is about requests in flight.
        if (status == 402 or _SPENT.search(both)) and not (status == 402 and wait):
            remedy = f"add credit or raise the limit at {self.provider}, or use another model"
            return QuotaExhausted(f"{answered}: its quota is spent: {said}", remedy=remedy)
        if status == 401 or _BAD_KEY.search(both):
            # What it says may quote part of the key.
            return ProviderDenied(f"{answered}: access was refused", remedy=f"check {secret}")
        if status == 403 or _POLICY.search(labels):
            return ProviderDenied(f"{answered}: {said or 'access was refused'}")
        rate = status == 429 or _RATE.search(both)
        if rate and (sizes := _OVER_A_MINUTE.search(words)) and int(sizes[2]) > int(sizes[1]):
            # No wait would let this one in, and a shorter one would pass.
            return ContextFull(
                f"{answered}: one request is over the account's rate limit: {said}",
                remedy="lower the model's max_output_tokens, or have the limit raised",
            )
        if not rate and (status == 413 or _TOO_LONG.search(both)):
            return ContextFull(f"the conversation is too long for the model: {said}")
        # 498 is Groq's "no capacity".
        if rate or status in (402, 408, 409, 498) or status >= 500:
            return Unavailable(f"{answered}: {said}", retry_after=wait)
        return (NotFound if status == 404 else InvalidRequest)(f"{answered}: {said}")

    def _values(self, name: str) -> list[str]:
        found = (value for key, value in _leaves(self.body) if key == name)
        return list(dict.fromkeys(str(value)[:_MAX_CHARS] for value in found))[:8]

    def _words(self) -> str:
        """Only the provider's own: other fields quote the prompt, or what the model wrote."""
        if isinstance(self.body, str):
            return self.body[:_MAX_CHARS]
        names = ("message", "error", "detail", "loc", "msg", "reasons", "raw")
        return ": ".join(value for name in names for value in self._values(name))

    def _status(self, labels: str) -> int:
        if self.status >= 300:
            return self.status
        codes = self._values("code") + self._values("status_code")
        given = (int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code))
        named = (status for words, status in _STATUSES.items() if re.search(words, labels))
        return next(given, 0) or next(named, 500)

    def _wait(self) -> float:
        if _SECONDS.fullmatch(given := self.headers.get("retry-after-ms", "")):
            return float(given) / 1000
        after = self.headers.get("retry-after", "")
        for given in (after, *(delay.removesuffix("s") for delay in self._values("retryDelay"))):
            if _SECONDS.fullmatch(given):
                return float(given)
        try:
            return max(mktime_tz(date) - time.time(), 0) if (date := parsedate_tz(after)) else 0
        except (ValueError, OverflowError):
            return 0


def _leaves(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, object]]:
    """Each plain value, with the name of its field. Gemini wraps its error in a list."""
    if depth > _MAX_DEPTH or name in ("input", "failed_generation"):
        return
    if name == "raw" and isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        # OpenRouter passes on the error of the provider behind it as text.
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            value = value[:_MAX_CHARS]
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _leaves(inner, key, depth + 1)
    elif isinstance(value, list):
        for inner in value:
            yield from _leaves(inner, name, depth + 1)
    elif value not in (None, ""):
        yield name, value
