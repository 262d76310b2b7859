"""The life of one run: one link on the caller's token, and the part of a conversation under it."""

from __future__ import annotations

import threading
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Self

from oxios._client import Kernel
from oxios._toolbox.tmp import SharedTmp
from oxios.agent._conversation import Conversation
from oxios.agent._cspace import register_tools_from_cspace
from oxios.agent._journal import Journal, State
from oxios.agent._loop import Loop
from oxios.agent._offer import Offer
from oxios.agent._outcome import Event, Listener, Result, Stop
from oxios.agent._prompt import build_system_prompt
from oxios.agent._resuming import REVOKE_SECONDS, budgets_left, lasting
from oxios.agent._retriever import Capability
from oxios.agent._seed import Seed
from oxios.errors import BudgetExceeded, InvalidRequest, InvalidToken, OxiosError
from oxios.v1.model_pb2 import ModelUsage

if TYPE_CHECKING:
    from oxios.agent._runtime import AgentRuntime

MAX_MESSAGE_CHARS = 100_000
# A longer goal is not repeated in the system prompt.
_GOAL_BYTES = 300
# With these, the model has had its say, and waits for the user's.
_SETTLED = (Stop.FINISHED, Stop.ANSWERED, Stop.GAVE_UP)
_MAY_BE_LIVE = "what the last run started may still be running; end it with: oxios token revoke {}"


def check_message(message: str) -> None:
    if len(message) > MAX_MESSAGE_CHARS or message.encode(errors="replace").decode() != message:
        raise InvalidRequest(f"a message is UTF-8 text of at most {MAX_MESSAGE_CHARS} characters")


class Run:
    _shares_tmp = True

    def __init__(
        self, runtime: AgentRuntime, seed: Seed, cspace: Kernel, journal: Journal | None = None
    ) -> None:
        self.seed = seed
        # The handle that every call of the run goes through.
        self.kernel = cspace
        self._runtime, self._journal = runtime, journal
        self._state = state = journal.state if journal else State()
        self._cancelled = threading.Event()
        self._listener: Listener | None = None
        self._offer: Offer | None = None
        self._tmp = SharedTmp(cspace) if self._shares_tmp else None
        self._closed = False
        self._talk = talk = Conversation(
            cspace,
            runtime.model,
            seed.goal,
            retries=runtime.retries,
            cancelled=self._cancelled,
            tell=self._tell,
        )
        if journal:
            talk.messages, talk.said = state.messages, state.said
            talk.usage.input_tokens = state.input_tokens
            talk.usage.output_tokens = state.output_tokens

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if error := self._close():
            raise error

    def cancel(self) -> None:
        """Any thread may, at any time. It does not wait."""
        self._cancelled.set()
        # Revoking stops whatever is in flight: a model's stream, a command, a sub-agent.
        threading.Thread(target=self._revoke, name="oxios-cancel", daemon=True).start()

    def execute(self, on_event: Listener | None = None, message: str = "") -> Result:
        """Runs to the end in this thread, and revokes the run's link however that comes."""
        try:
            result = self._turn(message, on_event, attended=False)
        finally:
            unrevoked = self._close()
        if unrevoked:
            self._tell(Event("notice", f"the run's link was not revoked: {unrevoked}", "", True))
        return replace(result, error=result.error or unrevoked)

    def converse(self, message: str = "", on_event: Listener | None = None) -> Result:
        """Runs until it is the user's turn. Use the run in a `with` block, which ends its link."""
        return self._turn(message, on_event, attended=True)

    def _tell(self, event: Event) -> None:
        if self._listener:
            self._listener(event)

    def _turn(self, message: str, on_event: Listener | None, *, attended: bool) -> Result:
        check_message(message)
        self._listener, state, message = on_event, self._state, message.strip()
        error: OxiosError | None = None
        try:
            settled = state.stop in _SETTLED and not message
            stop = Stop(state.stop) if settled else self._work(message, attended)
        except OxiosError as failure:
            stop = Stop.CANCELLED if self._cancelled.is_set() else _stop_for(failure)
            error = None if stop is Stop.CANCELLED else failure
        # A resumed run that could not start leaves the conversation as it was.
        if self._offer and not state.stop:
            state.stop = stop.value
            try:
                self._save(True)
            except OxiosError as failure:
                if str(failure) != str(error):
                    self._tell(Event("notice", str(failure), is_error=True))
        usage, messages = ModelUsage(), tuple(self._talk.messages)
        usage.CopyFrom(self._talk.usage)
        link, id = self.kernel.token.id, self._journal.id if self._journal else ""
        return Result(stop, state.output, state.steps, usage, messages, link, error, id)

    def _work(self, message: str, attended: bool) -> Stop:
        new_link = self._offer is None
        offer = self._offer or self._begin(attended)
        parts = (self._state, self._talk, offer, self._search, self._save, self._tell)
        loop = Loop(self.kernel, self.seed, *parts, self._tmp)
        return loop.run(message, self._runtime.max_steps, new_link=new_link)

    def _search(self, query: str) -> list[Capability]:
        return self._runtime.retriever.search(
            self.kernel, query, on_problem=lambda text: self._tell(Event("notice", text))
        )

    def _begin(self, attended: bool) -> Offer:
        runtime, kernel, seed, state = self._runtime, self.kernel, self.seed, self._state
        tools = register_tools_from_cspace(kernel)
        if seed.checks and not any(tool.name == "exec_run" for tool in tools):
            raise InvalidRequest("the seed has checks, and the run may not call exec.run")
        inspected, offer = kernel.tokens.inspect(), Offer(tools, state.tools)
        grant = lasting(inspected.grant)
        # The same prompt as before keeps the provider's cache, and its reasoning valid.
        if (grant, attended) != (state.grant, state.attended):
            short = len(seed.goal.encode()) <= _GOAL_BYTES
            state.system = build_system_prompt(
                seed if short else replace(seed, goal="It is in the first message."),
                persona=runtime.persona,
                capabilities=offer.start(self._search(seed.goal)),
                tools=tools,
                grant=inspected.grant,
                recalled=runtime.recall(kernel, seed) if runtime.recall else (),
                attended=attended,
            )
        if state.links and not state.revoked:
            self._tell(Event("notice", _MAY_BE_LIVE.format(state.links[-1])))
        state.grant, state.attended, state.model = grant, attended, runtime.model
        state.links, state.revoked = list(kernel.token.link_ids), False
        state.budgets, state.tools = budgets_left(inspected), offer.brought
        self._offer = offer
        if runtime.conversations and not self._journal:
            held = runtime.kernel.token._held
            state.workspace, state.volume = held.workspace, held.volume
            state.seed, state.messages = seed._as_dict(), self._talk.messages
            state.persona = vars(runtime.persona) if runtime.persona else {}
            try:
                self._journal = runtime.conversations._create(state)
            except OxiosError as error:
                self._tell(Event("notice", f"{error.message}; this run cannot be resumed"))
        return offer

    def _save(self, durably: bool) -> None:
        if not self._journal or self._closed:
            return
        state, talk = self._state, self._talk
        state.messages, state.said = talk.messages, talk.said
        state.input_tokens, state.output_tokens = talk.usage.input_tokens, talk.usage.output_tokens
        if state.budgets:
            with suppress(OxiosError):
                # As the caller, whose token outlasts the run's.
                inspect = self._runtime.kernel.tokens.inspect
                state.budgets = budgets_left(inspect(id=state.links[-1], deadline=REVOKE_SECONDS))
        self._journal.save(durably=durably)

    def _close(self) -> OxiosError | None:
        try:
            unrevoked = self._revoke()
            if self._offer and not unrevoked:
                self._state.revoked = True
                with suppress(OxiosError):
                    self._save(False)
        finally:
            self._closed = True
            if self._tmp:
                self._tmp.close()
            if self._journal:
                self._journal.close()
        return unrevoked

    def _revoke(self) -> OxiosError | None:
        try:
            # As the caller, whose token is still good after `cancel` and so can wait for the end.
            with suppress(InvalidToken):
                token = self.kernel.token.reveal()
                self._runtime.kernel.tokens.revoke(token=token, deadline=REVOKE_SECONDS)
        except OxiosError as error:
            return error
        return None


def _stop_for(error: OxiosError) -> Stop:
    if isinstance(error, InvalidToken):
        return Stop.TOKEN_ENDED
    return Stop.BUDGET if isinstance(error, BudgetExceeded) else Stop.ERROR
