# Generated from proto/ by scripts/generate.py. Do not edit.
from __future__ import annotations

from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any

from oxios._shared.transport import AsyncReplies, AsyncTransport, Replies, Transport, build
from google.protobuf import struct_pb2
from google.protobuf import timestamp_pb2
from oxios.v1 import a2a_pb2
from oxios.v1 import access_pb2
from oxios.v1 import agent_pb2
from oxios.v1 import audit_pb2
from oxios.v1 import browser_pb2
from oxios.v1 import budget_pb2
from oxios.v1 import code_pb2
from oxios.v1 import components_pb2
from oxios.v1 import cron_pb2
from oxios.v1 import exec_pb2
from oxios.v1 import files_pb2
from oxios.v1 import grant_pb2
from oxios.v1 import images_pb2
from oxios.v1 import mcp_pb2
from oxios.v1 import memory_pb2
from oxios.v1 import model_pb2
from oxios.v1 import persona_pb2
from oxios.v1 import ports_pb2
from oxios.v1 import processes_pb2
from oxios.v1 import programs_pb2
from oxios.v1 import resource_pb2
from oxios.v1 import sandboxes_pb2
from oxios.v1 import security_pb2
from oxios.v1 import snapshots_pb2
from oxios.v1 import space_pb2
from oxios.v1 import stages_pb2
from oxios.v1 import tokens_pb2
from oxios.v1 import tools_pb2
from oxios.v1 import volumes_pb2
from oxios.v1 import web_pb2
from oxios.v1 import work_pb2


class A2AStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def publish(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        skills: Iterable[str] | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.PublishCardResponse:
        """Publishes your card, so that other agents can find you by name or skill. It replaces the
        one that you had."""
        return self._transport.unary(
            "/oxios.v1.A2aService/PublishCard", build(a2a_pb2.PublishCardRequest, name=name, description=description, skills=skills), a2a_pb2.PublishCardResponse, deadline
        )

    def withdraw(
        self,
        *,
        deadline: float | None = None,
    ) -> a2a_pb2.WithdrawCardResponse:
        """Takes your card down."""
        return self._transport.unary(
            "/oxios.v1.A2aService/WithdrawCard", build(a2a_pb2.WithdrawCardRequest), a2a_pb2.WithdrawCardResponse, deadline
        )

    def query(
        self,
        *,
        skill: str | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.QueryCardsResponse:
        """Finds other agents by their cards."""
        return self._transport.unary(
            "/oxios.v1.A2aService/QueryCards", build(a2a_pb2.QueryCardsRequest, skill=skill, page_size=page_size, page_token=page_token), a2a_pb2.QueryCardsResponse, deadline
        )

    def send(
        self,
        *,
        to: str | None = None,
        text: str | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.SendMessageResponse:
        """Puts a message in another agent's inbox. It gives them no authority."""
        return self._transport.unary(
            "/oxios.v1.A2aService/SendMessage", build(a2a_pb2.SendMessageRequest, to=to, text=text), a2a_pb2.SendMessageResponse, deadline
        )

    def receive(
        self,
        *,
        wait_seconds: float | None = None,
        limit: int | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.ReceiveMessagesResponse:
        """Takes the new tasks and messages from your inbox, most urgent first, and can wait for
        one. Their text is another agent's word, not your user's. Answer each task with
        a2a.complete."""
        return self._transport.unary(
            "/oxios.v1.A2aService/ReceiveMessages", build(a2a_pb2.ReceiveMessagesRequest, wait_seconds=wait_seconds, limit=limit), a2a_pb2.ReceiveMessagesResponse, deadline
        )

    def messages(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.ListMessagesResponse:
        """Lists the messages sent to this token and those derived from it, read or not, newest
        first."""
        return self._transport.unary(
            "/oxios.v1.A2aService/ListMessages", build(a2a_pb2.ListMessagesRequest, page_size=page_size, page_token=page_token), a2a_pb2.ListMessagesResponse, deadline
        )

    def delegate(
        self,
        *,
        to: str | None = None,
        text: str | None = None,
        priority: int | None = None,
        access: access_pb2.Access | Mapping[str, Any] | None = None,
        ttl_seconds: float | None = None,
        wait_seconds: float | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.DelegateTaskResponse:
        """Gives another agent a task, and can wait for its result. With access, it may use that
        part of your authority until the task ends."""
        return self._transport.unary(
            "/oxios.v1.A2aService/DelegateTask", build(a2a_pb2.DelegateTaskRequest, to=to, text=text, priority=priority, access=access, ttl_seconds=ttl_seconds, wait_seconds=wait_seconds), a2a_pb2.DelegateTaskResponse, deadline
        )

    def wait(
        self,
        *,
        id: str | None = None,
        wait_seconds: float | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.WaitTaskResponse:
        """Waits for a task to end, and returns it with its result."""
        return self._transport.unary(
            "/oxios.v1.A2aService/WaitTask", build(a2a_pb2.WaitTaskRequest, id=id, wait_seconds=wait_seconds), a2a_pb2.WaitTaskResponse, deadline
        )

    def complete(
        self,
        *,
        id: str | None = None,
        result: str | None = None,
        failed: bool | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.CompleteTaskResponse:
        """Ends a task that you were given, with its result."""
        return self._transport.unary(
            "/oxios.v1.A2aService/CompleteTask", build(a2a_pb2.CompleteTaskRequest, id=id, result=result, failed=failed), a2a_pb2.CompleteTaskResponse, deadline
        )

    def cancel(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.CancelTaskResponse:
        """Calls off a task that you delegated, and takes back the access that it carried."""
        return self._transport.unary(
            "/oxios.v1.A2aService/CancelTask", build(a2a_pb2.CancelTaskRequest, id=id), a2a_pb2.CancelTaskResponse, deadline
        )

    def tasks(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.ListTasksResponse:
        """Lists the tasks given by or to this token and those derived from it, newest first."""
        return self._transport.unary(
            "/oxios.v1.A2aService/ListTasks", build(a2a_pb2.ListTasksRequest, page_size=page_size, page_token=page_token), a2a_pb2.ListTasksResponse, deadline
        )


class AgentStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def spawn(
        self,
        *,
        goal: str | None = None,
        name: str | None = None,
        model: str | None = None,
        constraints: Iterable[str] | None = None,
        acceptance_criteria: Iterable[str] | None = None,
        checks: Iterable[str] | None = None,
        policy: str | None = None,
        access: access_pb2.Access | Mapping[str, Any] | None = None,
        hide: Iterable[str] | None = None,
        protect: Iterable[str] | None = None,
        tools: Iterable[str] | None = None,
        budget: grant_pb2.Budget | Mapping[str, Any] | None = None,
        ttl_seconds: float | None = None,
        max_steps: int | None = None,
        skills: Iterable[str] | None = None,
        persona: str | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.SpawnAgentResponse:
        """Starts a sub-agent that works towards a goal with part of your authority, and returns at
        once. Use agent.wait for its result. It ends when your token does."""
        return self._transport.unary(
            "/oxios.v1.AgentService/SpawnAgent", build(agent_pb2.SpawnAgentRequest, goal=goal, name=name, model=model, constraints=constraints, acceptance_criteria=acceptance_criteria, checks=checks, policy=policy, access=access, hide=hide, protect=protect, tools=tools, budget=budget, ttl_seconds=ttl_seconds, max_steps=max_steps, skills=skills, persona=persona), agent_pb2.SpawnAgentResponse, deadline
        )

    def list(
        self,
        *,
        running: bool | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        space: str | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.ListAgentsResponse:
        """Lists the agents under this token, newest first."""
        return self._transport.unary(
            "/oxios.v1.AgentService/ListAgents", build(agent_pb2.ListAgentsRequest, running=running, page_size=page_size, page_token=page_token, space=space), agent_pb2.ListAgentsResponse, deadline
        )

    def get(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.GetAgentResponse:
        """Shows an agent's state, and its result once it has ended."""
        return self._transport.unary(
            "/oxios.v1.AgentService/GetAgent", build(agent_pb2.GetAgentRequest, id=id), agent_pb2.GetAgentResponse, deadline
        )

    def wait(
        self,
        *,
        id: str | None = None,
        wait_seconds: float | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.WaitAgentResponse:
        """Waits for an agent to end, and returns its result. If the time runs out first, its state
        is still running."""
        return self._transport.unary(
            "/oxios.v1.AgentService/WaitAgent", build(agent_pb2.WaitAgentRequest, id=id, wait_seconds=wait_seconds), agent_pb2.WaitAgentResponse, deadline
        )

    def kill(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.KillAgentResponse:
        """Stops an agent and all that it started. Returns once they have stopped."""
        return self._transport.unary(
            "/oxios.v1.AgentService/KillAgent", build(agent_pb2.KillAgentRequest, id=id), agent_pb2.KillAgentResponse, deadline
        )

    def budget(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.GetAgentBudgetResponse:
        """Shows how much an agent may still spend: the least that is left on any of its links."""
        return self._transport.unary(
            "/oxios.v1.AgentService/GetAgentBudget", build(agent_pb2.GetAgentBudgetRequest, id=id), agent_pb2.GetAgentBudgetResponse, deadline
        )


class AuditStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def verify(
        self,
        *,
        checkpoint: str | None = None,
        deadline: float | None = None,
    ) -> audit_pb2.VerifyResponse:
        """Checks the chain from its first record to its last, and that the index leads to every
        record."""
        return self._transport.unary(
            "/oxios.v1.AuditService/Verify", build(audit_pb2.VerifyRequest, checkpoint=checkpoint), audit_pb2.VerifyResponse, deadline
        )

    def export(
        self,
        *,
        after: int | None = None,
        last: int | None = None,
        follow: bool | None = None,
        deadline: float | None = None,
    ) -> Replies[audit_pb2.ExportResponse]:
        """Streams the records, oldest first."""
        return self._transport.stream(
            "/oxios.v1.AuditService/Export", build(audit_pb2.ExportRequest, after=after, last=last, follow=follow), audit_pb2.ExportResponse, deadline
        )

    def trim(
        self,
        *,
        checkpoint: str | None = None,
        deadline: float | None = None,
    ) -> audit_pb2.TrimResponse:
        """Removes the records up to a checkpoint, once they are kept elsewhere. The removal is
        itself recorded, so the rest still verifies."""
        return self._transport.unary(
            "/oxios.v1.AuditService/Trim", build(audit_pb2.TrimRequest, checkpoint=checkpoint), audit_pb2.TrimResponse, deadline
        )

    def reindex(
        self,
        *,
        deadline: float | None = None,
    ) -> audit_pb2.ReindexResponse:
        """Drops the log's index, which the next search makes anew from the records."""
        return self._transport.unary(
            "/oxios.v1.AuditService/Reindex", build(audit_pb2.ReindexRequest), audit_pb2.ReindexResponse, deadline
        )


class BrowserStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def navigate(
        self,
        *,
        url: str | None = None,
        wait_for: str | None = None,
        timeout_seconds: float | None = None,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.NavigateBrowserResponse:
        """Opens a web page or a local file in this token's browser, and waits for it to load."""
        return self._transport.unary(
            "/oxios.v1.BrowserService/NavigateBrowser", build(browser_pb2.NavigateBrowserRequest, url=url, wait_for=wait_for, timeout_seconds=timeout_seconds, sandbox_id=sandbox_id), browser_pb2.NavigateBrowserResponse, deadline
        )

    def click(
        self,
        *,
        selector: str | None = None,
        accept_dialog: bool | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.ClickInBrowserResponse:
        """Clicks an element of the open page."""
        return self._transport.unary(
            "/oxios.v1.BrowserService/ClickInBrowser", build(browser_pb2.ClickInBrowserRequest, selector=selector, accept_dialog=accept_dialog, timeout_seconds=timeout_seconds), browser_pb2.ClickInBrowserResponse, deadline
        )

    def type(
        self,
        *,
        selector: str | None = None,
        text: str | None = None,
        submit: bool | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.TypeInBrowserResponse:
        """Replaces the text in a field of the open page, or chooses an option of a select element."""
        return self._transport.unary(
            "/oxios.v1.BrowserService/TypeInBrowser", build(browser_pb2.TypeInBrowserRequest, selector=selector, text=text, submit=submit, timeout_seconds=timeout_seconds), browser_pb2.TypeInBrowserResponse, deadline
        )

    def evaluate(
        self,
        *,
        script: str | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.EvaluateInBrowserResponse:
        """Runs JavaScript in the open page, and returns its value as JSON."""
        return self._transport.unary(
            "/oxios.v1.BrowserService/EvaluateInBrowser", build(browser_pb2.EvaluateInBrowserRequest, script=script, timeout_seconds=timeout_seconds), browser_pb2.EvaluateInBrowserResponse, deadline
        )

    def text(
        self,
        *,
        selector: str | None = None,
        offset: int | None = None,
        max_chars: int | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.GetBrowserTextResponse:
        """Reads the visible text of the page that is open in the browser, or of one element."""
        return self._transport.unary(
            "/oxios.v1.BrowserService/GetBrowserText", build(browser_pb2.GetBrowserTextRequest, selector=selector, offset=offset, max_chars=max_chars, timeout_seconds=timeout_seconds), browser_pb2.GetBrowserTextResponse, deadline
        )

    def html(
        self,
        *,
        selector: str | None = None,
        offset: int | None = None,
        max_chars: int | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.GetBrowserHtmlResponse:
        """Reads the current HTML of the page that is open in the browser, or of one element."""
        return self._transport.unary(
            "/oxios.v1.BrowserService/GetBrowserHtml", build(browser_pb2.GetBrowserHtmlRequest, selector=selector, offset=offset, max_chars=max_chars, timeout_seconds=timeout_seconds), browser_pb2.GetBrowserHtmlResponse, deadline
        )

    def query_all(
        self,
        *,
        selector: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.QueryBrowserResponse:
        """Lists the open page's elements that match a selector, with their text and attributes."""
        return self._transport.unary(
            "/oxios.v1.BrowserService/QueryBrowser", build(browser_pb2.QueryBrowserRequest, selector=selector, offset=offset, limit=limit, timeout_seconds=timeout_seconds), browser_pb2.QueryBrowserResponse, deadline
        )

    def screenshot(
        self,
        *,
        selector: str | None = None,
        full_page: bool | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.CaptureBrowserResponse:
        """Takes a screenshot of the page that is open in the browser, or of one element."""
        return self._transport.unary(
            "/oxios.v1.BrowserService/CaptureBrowser", build(browser_pb2.CaptureBrowserRequest, selector=selector, full_page=full_page, timeout_seconds=timeout_seconds), browser_pb2.CaptureBrowserResponse, deadline
        )

    def close(
        self,
        *,
        deadline: float | None = None,
    ) -> browser_pb2.CloseBrowserResponse:
        """Closes this token's browser, and forgets its cookies and storage."""
        return self._transport.unary(
            "/oxios.v1.BrowserService/CloseBrowser", build(browser_pb2.CloseBrowserRequest), browser_pb2.CloseBrowserResponse, deadline
        )


class BudgetStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def check(
        self,
        *,
        token_id: str | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.CheckBudgetResponse:
        """Shows how much budget is left to you, or to a token derived from yours."""
        return self._transport.unary(
            "/oxios.v1.BudgetService/CheckBudget", build(budget_pb2.CheckBudgetRequest, token_id=token_id), budget_pb2.CheckBudgetResponse, deadline
        )

    def set(
        self,
        *,
        token_id: str | None = None,
        budget: grant_pb2.Budget | Mapping[str, Any] | None = None,
        window_seconds: float | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.SetBudgetResponse:
        """Limits the spending of a token derived from yours. It replaces what you set there
        before, and what has been spent still counts."""
        return self._transport.unary(
            "/oxios.v1.BudgetService/SetBudget", build(budget_pb2.SetBudgetRequest, token_id=token_id, budget=budget, window_seconds=window_seconds), budget_pb2.SetBudgetResponse, deadline
        )

    def reserve(
        self,
        *,
        token_id: str | None = None,
        amount: grant_pb2.Budget | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.ReserveBudgetResponse:
        """Charges budget for work done outside the kernel, all of it or nothing. It is not given
        back."""
        return self._transport.unary(
            "/oxios.v1.BudgetService/ReserveBudget", build(budget_pb2.ReserveBudgetRequest, token_id=token_id, amount=amount), budget_pb2.ReserveBudgetResponse, deadline
        )

    def reset(
        self,
        *,
        token_id: str | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.ResetBudgetResponse:
        """Clears what a token derived from yours has spent of the budgets that you, or tokens
        beneath you, set on it."""
        return self._transport.unary(
            "/oxios.v1.BudgetService/ResetBudget", build(budget_pb2.ResetBudgetRequest, token_id=token_id), budget_pb2.ResetBudgetResponse, deadline
        )

    def usage(
        self,
        *,
        id: str | None = None,
        since: timestamp_pb2.Timestamp | Mapping[str, Any] | None = None,
        until: timestamp_pb2.Timestamp | Mapping[str, Any] | None = None,
        by_child: bool | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.GetUsageResponse:
        """Shows what the caller's link or one beneath it has used, with all that was narrowed from
        it, whether or not it has a budget. Any token may ask, and is not charged for that."""
        return self._transport.unary(
            "/oxios.v1.BudgetService/GetUsage", build(budget_pb2.GetUsageRequest, id=id, since=since, until=until, by_child=by_child, page_size=page_size, page_token=page_token), budget_pb2.GetUsageResponse, deadline
        )

    def administer(
        self,
        *,
        check: budget_pb2.CheckBudgetRequest | Mapping[str, Any] | None = None,
        set: budget_pb2.SetBudgetRequest | Mapping[str, Any] | None = None,
        reset: budget_pb2.ResetBudgetRequest | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.AdministerBudgetResponse:
        """Checks, sets or resets the budget of any link, as the owner."""
        return self._transport.unary(
            "/oxios.v1.BudgetService/AdministerBudget", build(budget_pb2.AdministerBudgetRequest, check=check, set=set, reset=reset), budget_pb2.AdministerBudgetResponse, deadline
        )


class CodeStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def run(
        self,
        *,
        code: str | None = None,
        sandbox_id: str | None = None,
        timeout_seconds: float | None = None,
        context: str | None = None,
        language: str | None = None,
        env: Mapping[str, str] | None = None,
        max_output_bytes: int | None = None,
        deadline: float | None = None,
    ) -> code_pb2.RunCodeResponse:
        """Runs Python as a notebook cell: variables last between calls. Returns the output, the
        last expression's value, and matplotlib figures as images. !command and top-level
        await work."""
        return self._transport.unary(
            "/oxios.v1.CodeService/RunCode", build(code_pb2.RunCodeRequest, code=code, sandbox_id=sandbox_id, timeout_seconds=timeout_seconds, context=context, language=language, env=env, max_output_bytes=max_output_bytes), code_pb2.RunCodeResponse, deadline
        )

    def stream(
        self,
        *,
        cell: code_pb2.RunCodeRequest | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> Replies[code_pb2.StreamCodeResponse]:
        """The same, with output and displays sent while the cell runs."""
        return self._transport.stream(
            "/oxios.v1.CodeService/StreamCode", build(code_pb2.StreamCodeRequest, cell=cell), code_pb2.StreamCodeResponse, deadline
        )

    def create_context(
        self,
        *,
        sandbox_id: str | None = None,
        name: str | None = None,
        language: str | None = None,
        cwd: str | None = None,
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        deadline: float | None = None,
    ) -> code_pb2.CreateContextResponse:
        """Starts another interpreter in a sandbox, with variables of its own."""
        return self._transport.unary(
            "/oxios.v1.CodeService/CreateContext", build(code_pb2.CreateContextRequest, sandbox_id=sandbox_id, name=name, language=language, cwd=cwd, user=user, env=env), code_pb2.CreateContextResponse, deadline
        )

    def list_contexts(
        self,
        *,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> code_pb2.ListContextsResponse:
        """Lists a sandbox's contexts."""
        return self._transport.unary(
            "/oxios.v1.CodeService/ListContexts", build(code_pb2.ListContextsRequest, sandbox_id=sandbox_id), code_pb2.ListContextsResponse, deadline
        )

    def restart_context(
        self,
        *,
        sandbox_id: str | None = None,
        name: str | None = None,
        deadline: float | None = None,
    ) -> code_pb2.RestartContextResponse:
        """Ends a context's interpreter, with any cell that it is running. The next cell starts
        afresh."""
        return self._transport.unary(
            "/oxios.v1.CodeService/RestartContext", build(code_pb2.RestartContextRequest, sandbox_id=sandbox_id, name=name), code_pb2.RestartContextResponse, deadline
        )

    def delete_context(
        self,
        *,
        sandbox_id: str | None = None,
        name: str | None = None,
        deadline: float | None = None,
    ) -> code_pb2.DeleteContextResponse:
        """Ends a context's interpreter, and forgets the context."""
        return self._transport.unary(
            "/oxios.v1.CodeService/DeleteContext", build(code_pb2.DeleteContextRequest, sandbox_id=sandbox_id, name=name), code_pb2.DeleteContextResponse, deadline
        )


class ComponentsStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def exports(
        self,
        *,
        path: str | None = None,
        deadline: float | None = None,
    ) -> components_pb2.ComponentExportsResponse:
        """Lists the functions that a WebAssembly component exports, with their types."""
        return self._transport.unary(
            "/oxios.v1.ComponentsService/ComponentExports", build(components_pb2.ComponentExportsRequest, path=path), components_pb2.ComponentExportsResponse, deadline
        )

    def call(
        self,
        *,
        path: str | None = None,
        function: str | None = None,
        arguments: struct_pb2.Struct | Mapping[str, Any] | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> components_pb2.CallComponentResponse:
        """Calls one function of a WebAssembly component, in a fresh sandboxed instance."""
        return self._transport.unary(
            "/oxios.v1.ComponentsService/CallComponent", build(components_pb2.CallComponentRequest, path=path, function=function, arguments=arguments, timeout_seconds=timeout_seconds), components_pb2.CallComponentResponse, deadline
        )


class CronStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def add(
        self,
        *,
        expression: str | None = None,
        time_zone: str | None = None,
        name: str | None = None,
        argv: Iterable[str] | None = None,
        shell: str | None = None,
        cwd: str | None = None,
        timeout_seconds: float | None = None,
        access: access_pb2.Access | Mapping[str, Any] | None = None,
        agent: agent_pb2.SpawnAgentRequest | Mapping[str, Any] | None = None,
        catch_up: bool | None = None,
        deadline: float | None = None,
    ) -> cron_pb2.AddJobResponse:
        """Schedules a command or an agent. Give one of argv, shell and agent. The job ends when
        your token does, and fires only while a kernel is serving."""
        return self._transport.unary(
            "/oxios.v1.CronService/AddJob", build(cron_pb2.AddJobRequest, expression=expression, time_zone=time_zone, name=name, argv=argv, shell=shell, cwd=cwd, timeout_seconds=timeout_seconds, access=access, agent=agent, catch_up=catch_up), cron_pb2.AddJobResponse, deadline
        )

    def list(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> cron_pb2.ListJobsResponse:
        """Lists the jobs under this token, newest first."""
        return self._transport.unary(
            "/oxios.v1.CronService/ListJobs", build(cron_pb2.ListJobsRequest, page_size=page_size, page_token=page_token), cron_pb2.ListJobsResponse, deadline
        )

    def remove(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> cron_pb2.RemoveJobResponse:
        """Removes a job, and stops it if it is running."""
        return self._transport.unary(
            "/oxios.v1.CronService/RemoveJob", build(cron_pb2.RemoveJobRequest, id=id), cron_pb2.RemoveJobResponse, deadline
        )

    def trigger(
        self,
        *,
        id: str | None = None,
        wait_seconds: float | None = None,
        deadline: float | None = None,
    ) -> cron_pb2.TriggerJobResponse:
        """Fires a job now, and can wait for the result. Its schedule does not change."""
        return self._transport.unary(
            "/oxios.v1.CronService/TriggerJob", build(cron_pb2.TriggerJobRequest, id=id, wait_seconds=wait_seconds), cron_pb2.TriggerJobResponse, deadline
        )

    def history(
        self,
        *,
        id: str | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> cron_pb2.ListFiringsResponse:
        """Lists a job's firings with their results, newest first."""
        return self._transport.unary(
            "/oxios.v1.CronService/ListFirings", build(cron_pb2.ListFiringsRequest, id=id, page_size=page_size, page_token=page_token), cron_pb2.ListFiringsResponse, deadline
        )


class ExecStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def run(
        self,
        *,
        argv: Iterable[str] | None = None,
        shell: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes | None = None,
        timeout_seconds: float | None = None,
        max_output_bytes: int | None = None,
        fuel: int | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        sandbox_id: str | None = None,
        stage: bool | None = None,
        dry_run: bool | None = None,
        mounts: Iterable[exec_pb2.Mount | Mapping[str, Any]] | None = None,
        clear_env: bool | None = None,
        image: str | None = None,
        root: bool | None = None,
        user: str | None = None,
        publish: Iterable[str] | None = None,
        deadline: float | None = None,
    ) -> exec_pb2.RunResponse:
        """Runs a command in a sandbox and returns its exit code and output. Give either argv or
        shell. Only the granted folders are visible, and nothing that the command starts
        outlives it."""
        return self._transport.unary(
            "/oxios.v1.ExecService/Run", build(exec_pb2.RunRequest, argv=argv, shell=shell, cwd=cwd, env=env, stdin=stdin, timeout_seconds=timeout_seconds, max_output_bytes=max_output_bytes, fuel=fuel, terminal=terminal, sandbox_id=sandbox_id, stage=stage, dry_run=dry_run, mounts=mounts, clear_env=clear_env, image=image, root=root, user=user, publish=publish), exec_pb2.RunResponse, deadline
        )

    def stream(
        self,
        requests: Iterable[exec_pb2.StreamRequest],
        *,
        deadline: float | None = None,
    ) -> Replies[exec_pb2.StreamResponse]:
        """Runs a command with its input and output streamed. A reader that falls behind slows the
        command down, and nothing is cut. Cancelling the call kills the command."""
        return self._transport.stream(
            "/oxios.v1.ExecService/Stream", requests, exec_pb2.StreamResponse, deadline
        )

    def share_tmp(
        self,
        requests: Iterable[exec_pb2.ShareTmpRequest],
        *,
        deadline: float | None = None,
    ) -> Replies[exec_pb2.ShareTmpResponse]:
        """Makes a /tmp that lasts until this call or its requests end. Give its id as sandbox_id
        to exec.run, processes.start, code.run or a file tool. Each command still gets a
        fresh sandbox."""
        return self._transport.stream(
            "/oxios.v1.ExecService/ShareTmp", requests, exec_pb2.ShareTmpResponse, deadline
        )


class FilesStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def read(
        self,
        *,
        path: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
        max_bytes: int | None = None,
        column: int | None = None,
        encoding: str | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        tail_bytes: int | None = None,
        deadline: float | None = None,
    ) -> files_pb2.ReadResponse:
        """Reads a text file, or some of its lines. If the reply is truncated, go on from
        next_offset."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Read", build(files_pb2.ReadRequest, path=path, offset=offset, limit=limit, max_bytes=max_bytes, column=column, encoding=encoding, sandbox_id=sandbox_id, user=user, tail_bytes=tail_bytes), files_pb2.ReadResponse, deadline
        )

    def write(
        self,
        *,
        path: str | None = None,
        text: str | None = None,
        append: bool | None = None,
        verbatim: bool | None = None,
        encoding: str | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.WriteResponse:
        """Creates or replaces a text file, making its folders, or appends to it. An existing file
        keeps its mode, encoding and line ends."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Write", build(files_pb2.WriteRequest, path=path, text=text, append=append, verbatim=verbatim, encoding=encoding, sandbox_id=sandbox_id, user=user), files_pb2.WriteResponse, deadline
        )

    def edit(
        self,
        *,
        path: str | None = None,
        edits: Iterable[files_pb2.Replacement | Mapping[str, Any]] | None = None,
        dry_run: bool | None = None,
        encoding: str | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.EditResponse:
        """Replaces exact pieces of a text file and returns the diff. Each old text must occur
        exactly once in the file as it is now. If one edit fails, none is made."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Edit", build(files_pb2.EditRequest, path=path, edits=edits, dry_run=dry_run, encoding=encoding, sandbox_id=sandbox_id, user=user), files_pb2.EditResponse, deadline
        )

    def grep(
        self,
        *,
        pattern: str | None = None,
        path: str | None = None,
        literal: bool | None = None,
        ignore_case: bool | None = None,
        context: int | None = None,
        globs: Iterable[str] | None = None,
        include_ignored: bool | None = None,
        first_only: bool | None = None,
        limit: int | None = None,
        encoding: str | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.GrepResponse:
        """Finds the lines that match a regular expression. Skips binary files and what .gitignore
        names."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Grep", build(files_pb2.GrepRequest, pattern=pattern, path=path, literal=literal, ignore_case=ignore_case, context=context, globs=globs, include_ignored=include_ignored, first_only=first_only, limit=limit, encoding=encoding, sandbox_id=sandbox_id, user=user), files_pb2.GrepResponse, deadline
        )

    def find(
        self,
        *,
        globs: Iterable[str] | None = None,
        path: str | None = None,
        kind: str | None = None,
        max_depth: int | None = None,
        include_ignored: bool | None = None,
        limit: int | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.FindResponse:
        """Finds files and folders by name, at any depth. Skips what .gitignore names."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Find", build(files_pb2.FindRequest, globs=globs, path=path, kind=kind, max_depth=max_depth, include_ignored=include_ignored, limit=limit, sandbox_id=sandbox_id, user=user), files_pb2.FindResponse, deadline
        )

    def ls(
        self,
        *,
        path: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.LsResponse:
        """Lists one folder."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Ls", build(files_pb2.LsRequest, path=path, offset=offset, limit=limit, sandbox_id=sandbox_id, user=user), files_pb2.LsResponse, deadline
        )

    def stat(
        self,
        *,
        path: str | None = None,
        follow: bool | None = None,
        missing_ok: bool | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.StatResponse:
        """Describes one file, folder or link."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Stat", build(files_pb2.StatRequest, path=path, follow=follow, missing_ok=missing_ok, sandbox_id=sandbox_id, user=user), files_pb2.StatResponse, deadline
        )

    def mkdir(
        self,
        *,
        path: str | None = None,
        parents: bool | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.MkdirResponse:
        """Makes a folder, unless it exists."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Mkdir", build(files_pb2.MkdirRequest, path=path, parents=parents, sandbox_id=sandbox_id, user=user), files_pb2.MkdirResponse, deadline
        )

    def move(
        self,
        *,
        path: str | None = None,
        to: str | None = None,
        overwrite: bool | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.MoveResponse:
        """Moves or renames a file, folder or link, making the folders above its new path."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Move", build(files_pb2.MoveRequest, path=path, to=to, overwrite=overwrite, sandbox_id=sandbox_id, user=user), files_pb2.MoveResponse, deadline
        )

    def remove(
        self,
        *,
        path: str | None = None,
        recursive: bool | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.RemoveResponse:
        """Removes a file, folder or link."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Remove", build(files_pb2.RemoveRequest, path=path, recursive=recursive, sandbox_id=sandbox_id, user=user), files_pb2.RemoveResponse, deadline
        )

    def watch(
        self,
        *,
        path: str | None = None,
        recursive: bool | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> Replies[files_pb2.WatchResponse]:
        """Streams the changes in a folder, until the call is cancelled or the folder is gone."""
        return self._transport.stream(
            "/oxios.v1.FilesService/Watch", build(files_pb2.WatchRequest, path=path, recursive=recursive, sandbox_id=sandbox_id, user=user), files_pb2.WatchResponse, deadline
        )

    def upload(
        self,
        requests: Iterable[files_pb2.UploadRequest],
        *,
        deadline: float | None = None,
    ) -> files_pb2.UploadResponse:
        """Stores a stream of bytes as a file. Nothing changes unless the stream reaches its
        finish."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Upload", requests, files_pb2.UploadResponse, deadline
        )

    def picture(
        self,
        *,
        path: str | None = None,
        data: bytes | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.PictureResponse:
        """Makes a PNG, JPEG, GIF or WebP of up to 32 MiB fit for a model: one frame, upright, at
        most 2000 pixels a side and 3.75 MB. One that fits is returned as it is."""
        return self._transport.unary(
            "/oxios.v1.FilesService/Picture", build(files_pb2.PictureRequest, path=path, data=data, sandbox_id=sandbox_id, user=user), files_pb2.PictureResponse, deadline
        )

    def download(
        self,
        *,
        path: str | None = None,
        offset: int | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> Replies[files_pb2.DownloadResponse]:
        """Streams the exact bytes of a file."""
        return self._transport.stream(
            "/oxios.v1.FilesService/Download", build(files_pb2.DownloadRequest, path=path, offset=offset, sandbox_id=sandbox_id, user=user), files_pb2.DownloadResponse, deadline
        )


class ImagesStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def load(
        self,
        *,
        source: str | None = None,
        name: str | None = None,
        tag: str | None = None,
        username: str | None = None,
        password: str | None = None,
        deadline: float | None = None,
    ) -> Replies[images_pb2.LoadImageResponse]:
        """Imports an image, in place of any that has its name. It streams its progress, and the
        last reply has the image. If it fails or is cancelled, it leaves nothing."""
        return self._transport.stream(
            "/oxios.v1.ImagesService/LoadImage", build(images_pb2.LoadImageRequest, source=source, name=name, tag=tag, username=username, password=password), images_pb2.LoadImageResponse, deadline
        )

    def list(
        self,
        *,
        deadline: float | None = None,
    ) -> images_pb2.ListImagesResponse:
        """Lists the images that this token can start sandboxes from."""
        return self._transport.unary(
            "/oxios.v1.ImagesService/ListImages", build(images_pb2.ListImagesRequest), images_pb2.ListImagesResponse, deadline
        )

    def remove(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> images_pb2.RemoveImageResponse:
        """Removes an image that this token saved. Sandboxes and snapshots made from it keep
        working."""
        return self._transport.unary(
            "/oxios.v1.ImagesService/RemoveImage", build(images_pb2.RemoveImageRequest, name=name), images_pb2.RemoveImageResponse, deadline
        )


class McpStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(
        self,
        *,
        server: str | None = None,
        patience_seconds: float | None = None,
        deadline: float | None = None,
    ) -> mcp_pb2.ListMcpToolsResponse:
        """Lists the tools of the MCP servers that this token may use, with their schemas."""
        return self._transport.unary(
            "/oxios.v1.McpService/ListMcpTools", build(mcp_pb2.ListMcpToolsRequest, server=server, patience_seconds=patience_seconds), mcp_pb2.ListMcpToolsResponse, deadline
        )

    def call(
        self,
        *,
        tool: str | None = None,
        arguments: struct_pb2.Struct | Mapping[str, Any] | None = None,
        timeout_seconds: float | None = None,
        arguments_json: str | None = None,
        deadline: float | None = None,
    ) -> mcp_pb2.CallMcpToolResponse:
        """Calls a tool of an MCP server."""
        return self._transport.unary(
            "/oxios.v1.McpService/CallMcpTool", build(mcp_pb2.CallMcpToolRequest, tool=tool, arguments=arguments, timeout_seconds=timeout_seconds, arguments_json=arguments_json), mcp_pb2.CallMcpToolResponse, deadline
        )

    def stream(
        self,
        *,
        call: mcp_pb2.CallMcpToolRequest | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> Replies[mcp_pb2.StreamMcpToolResponse]:
        """The same, with the server's reports of progress before the result."""
        return self._transport.stream(
            "/oxios.v1.McpService/StreamMcpTool", build(mcp_pb2.StreamMcpToolRequest, call=call), mcp_pb2.StreamMcpToolResponse, deadline
        )

    def watch(
        self,
        requests: Iterable[mcp_pb2.WatchMcpToolsRequest],
        *,
        deadline: float | None = None,
    ) -> Replies[mcp_pb2.WatchMcpToolsResponse]:
        """Sends one reply at once, and another whenever this token's MCP tools may have changed.
        It lasts until the call or its requests end."""
        return self._transport.stream(
            "/oxios.v1.McpService/WatchMcpTools", requests, mcp_pb2.WatchMcpToolsResponse, deadline
        )


class MemoryStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def write(
        self,
        *,
        text: str | None = None,
        type: str | None = None,
        tags: Iterable[str] | None = None,
        importance: float | None = None,
        space: str | None = None,
        deadline: float | None = None,
    ) -> memory_pb2.WriteMemoryResponse:
        """Stores a note that later runs can find by searching."""
        return self._transport.unary(
            "/oxios.v1.MemoryService/WriteMemory", build(memory_pb2.WriteMemoryRequest, text=text, type=type, tags=tags, importance=importance, space=space), memory_pb2.WriteMemoryResponse, deadline
        )

    def read(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> memory_pb2.ReadMemoryResponse:
        """Reads one stored memory by its id."""
        return self._transport.unary(
            "/oxios.v1.MemoryService/ReadMemory", build(memory_pb2.ReadMemoryRequest, id=id), memory_pb2.ReadMemoryResponse, deadline
        )

    def list(
        self,
        *,
        space: str | None = None,
        type: str | None = None,
        tags: Iterable[str] | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> memory_pb2.ListMemoriesResponse:
        """Lists the memories of a space, the latest first."""
        return self._transport.unary(
            "/oxios.v1.MemoryService/ListMemories", build(memory_pb2.ListMemoriesRequest, space=space, type=type, tags=tags, page_size=page_size, page_token=page_token), memory_pb2.ListMemoriesResponse, deadline
        )

    def search(
        self,
        *,
        query: str | None = None,
        space: str | None = None,
        type: str | None = None,
        tags: Iterable[str] | None = None,
        limit: int | None = None,
        deadline: float | None = None,
    ) -> memory_pb2.SearchMemoriesResponse:
        """Recalls the stored memories that best match some words, the best first."""
        return self._transport.unary(
            "/oxios.v1.MemoryService/SearchMemories", build(memory_pb2.SearchMemoriesRequest, query=query, space=space, type=type, tags=tags, limit=limit), memory_pb2.SearchMemoriesResponse, deadline
        )

    def forget(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> memory_pb2.ForgetMemoryResponse:
        """Deletes a stored memory for good."""
        return self._transport.unary(
            "/oxios.v1.MemoryService/ForgetMemory", build(memory_pb2.ForgetMemoryRequest, id=id), memory_pb2.ForgetMemoryResponse, deadline
        )


class ModelStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def generate(
        self,
        *,
        model: str | None = None,
        system: str | None = None,
        messages: Iterable[model_pb2.ChatMessage | Mapping[str, Any]] | None = None,
        tools: Iterable[model_pb2.ChatTool | Mapping[str, Any]] | None = None,
        max_output_tokens: int | None = None,
        deadline: float | None = None,
    ) -> Replies[model_pb2.GenerateResponse]:
        """Streams a model's next message, and charges its tokens to every link of the caller's
        token. UNAVAILABLE is worth retrying. CONTEXT_FULL asks for a shorter conversation."""
        return self._transport.stream(
            "/oxios.v1.ModelService/Generate", build(model_pb2.GenerateRequest, model=model, system=system, messages=messages, tools=tools, max_output_tokens=max_output_tokens), model_pb2.GenerateResponse, deadline
        )

    def serve(
        self,
        requests: Iterable[model_pb2.ServeModelRequest],
        *,
        deadline: float | None = None,
    ) -> Replies[model_pb2.ServeModelResponse]:
        """Answers as the model inline/NAME while the stream lasts, for the caller's token and
        those derived from it."""
        return self._transport.stream(
            "/oxios.v1.ModelService/ServeModel", requests, model_pb2.ServeModelResponse, deadline
        )


class PersonaStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(
        self,
        *,
        name: str | None = None,
        prompt: str | None = None,
        role: str | None = None,
        description: str | None = None,
        shared: bool | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.CreatePersonaResponse:
        """Defines a persona, a prompt and a role, for your agents."""
        return self._transport.unary(
            "/oxios.v1.PersonaService/CreatePersona", build(persona_pb2.CreatePersonaRequest, name=name, prompt=prompt, role=role, description=description, shared=shared), persona_pb2.CreatePersonaResponse, deadline
        )

    def update(
        self,
        *,
        name: str | None = None,
        prompt: str | None = None,
        role: str | None = None,
        description: str | None = None,
        shared: bool | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.UpdatePersonaResponse:
        """Changes the given fields of a persona that you made."""
        return self._transport.unary(
            "/oxios.v1.PersonaService/UpdatePersona", build(persona_pb2.UpdatePersonaRequest, name=name, prompt=prompt, role=role, description=description, shared=shared), persona_pb2.UpdatePersonaResponse, deadline
        )

    def delete(
        self,
        *,
        name: str | None = None,
        shared: bool | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.DeletePersonaResponse:
        """Deletes a persona that you made."""
        return self._transport.unary(
            "/oxios.v1.PersonaService/DeletePersona", build(persona_pb2.DeletePersonaRequest, name=name, shared=shared), persona_pb2.DeletePersonaResponse, deadline
        )

    def list(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.ListPersonasResponse:
        """Lists the personas that you can use, by name."""
        return self._transport.unary(
            "/oxios.v1.PersonaService/ListPersonas", build(persona_pb2.ListPersonasRequest, page_size=page_size, page_token=page_token), persona_pb2.ListPersonasResponse, deadline
        )

    def get(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.GetPersonaResponse:
        """Shows a persona, or with no name your active one."""
        return self._transport.unary(
            "/oxios.v1.PersonaService/GetPersona", build(persona_pb2.GetPersonaRequest, name=name), persona_pb2.GetPersonaResponse, deadline
        )

    def set_active(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.SetActivePersonaResponse:
        """Chooses the persona of the agents that you start. It holds for this very token alone."""
        return self._transport.unary(
            "/oxios.v1.PersonaService/SetActivePersona", build(persona_pb2.SetActivePersonaRequest, name=name), persona_pb2.SetActivePersonaResponse, deadline
        )


class PortsStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def connect(
        self,
        requests: Iterable[ports_pb2.ConnectPortRequest],
        *,
        deadline: float | None = None,
    ) -> Replies[ports_pb2.ConnectPortResponse]:
        """One TCP connection. The first reply is empty, and says that it is open. Ending the
        request stream closes the sending half. The call ends once both halves are closed,
        and any error stands for a reset."""
        return self._transport.stream(
            "/oxios.v1.PortsService/ConnectPort", requests, ports_pb2.ConnectPortResponse, deadline
        )

    def watch(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> Replies[ports_pb2.WatchPortsResponse]:
        """Replies once if connections could be made, and ends when the sandbox does. A client that
        forwards a port then stops listening."""
        return self._transport.stream(
            "/oxios.v1.PortsService/WatchPorts", build(ports_pb2.WatchPortsRequest, id=id), ports_pb2.WatchPortsResponse, deadline
        )


class ProcessesStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def start(
        self,
        *,
        argv: Iterable[str] | None = None,
        shell: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_seconds: float | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        sandbox_id: str | None = None,
        mounts: Iterable[exec_pb2.Mount | Mapping[str, Any]] | None = None,
        clear_env: bool | None = None,
        image: str | None = None,
        root: bool | None = None,
        user: str | None = None,
        paced: bool | None = None,
        publish: Iterable[str] | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.StartProcessResponse:
        """Starts a command in the background, such as a server or a REPL, and returns its id."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/StartProcess", build(processes_pb2.StartProcessRequest, argv=argv, shell=shell, cwd=cwd, env=env, timeout_seconds=timeout_seconds, terminal=terminal, sandbox_id=sandbox_id, mounts=mounts, clear_env=clear_env, image=image, root=root, user=user, paced=paced, publish=publish), processes_pb2.StartProcessResponse, deadline
        )

    def list(
        self,
        *,
        deadline: float | None = None,
    ) -> processes_pb2.ListProcessesResponse:
        """Lists background processes, running and recently ended."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/ListProcesses", build(processes_pb2.ListProcessesRequest), processes_pb2.ListProcessesResponse, deadline
        )

    def read(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        wait_seconds: float | None = None,
        max_bytes: int | None = None,
        tail_bytes: int | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.ReadProcessResponse:
        """Returns a background process's output from an offset. Pass next_offset to get what
        follows."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/ReadProcess", build(processes_pb2.ReadProcessRequest, id=id, offset=offset, wait_seconds=wait_seconds, max_bytes=max_bytes, tail_bytes=tail_bytes), processes_pb2.ReadProcessResponse, deadline
        )

    def attach(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        deadline: float | None = None,
    ) -> Replies[processes_pb2.AttachProcessResponse]:
        """Streams a background process's output from an offset until it ends. Leaving does not
        stop it."""
        return self._transport.stream(
            "/oxios.v1.ProcessesService/AttachProcess", build(processes_pb2.AttachProcessRequest, id=id, offset=offset), processes_pb2.AttachProcessResponse, deadline
        )

    def write(
        self,
        *,
        id: str | None = None,
        stdin: bytes | None = None,
        close: bool | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.WriteProcessResponse:
        """Writes to a background process's standard input."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/WriteProcess", build(processes_pb2.WriteProcessRequest, id=id, stdin=stdin, close=close), processes_pb2.WriteProcessResponse, deadline
        )

    def signal(
        self,
        *,
        id: str | None = None,
        signal: int | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.SignalProcessResponse:
        """Sends a signal to a background process's group: 2 interrupts, 15 terminates, 9 kills."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/SignalProcess", build(processes_pb2.SignalProcessRequest, id=id, signal=signal), processes_pb2.SignalProcessResponse, deadline
        )

    def resize(
        self,
        *,
        id: str | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.ResizeProcessResponse:
        """Changes the size of a background process's terminal."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/ResizeProcess", build(processes_pb2.ResizeProcessRequest, id=id, terminal=terminal), processes_pb2.ResizeProcessResponse, deadline
        )

    def wait(
        self,
        *,
        id: str | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.WaitProcessResponse:
        """Waits for a background process to end. If it has not ended in time, it is left running."""
        return self._transport.unary(
            "/oxios.v1.ProcessesService/WaitProcess", build(processes_pb2.WaitProcessRequest, id=id, timeout_seconds=timeout_seconds), processes_pb2.WaitProcessResponse, deadline
        )


class ProgramStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def inventory(
        self,
        *,
        deadline: float | None = None,
    ) -> programs_pb2.ProgramInventoryResponse:
        """Lists the installed programs with where each came from, disabled and damaged ones
        included."""
        return self._transport.unary(
            "/oxios.v1.ProgramAdminService/ProgramInventory", build(programs_pb2.ProgramInventoryRequest), programs_pb2.ProgramInventoryResponse, deadline
        )

    def install(
        self,
        *,
        source: programs_pb2.ProgramSource | Mapping[str, Any] | None = None,
        digest: str | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.InstallProgramResponse:
        """Installs a program or an Agent Skill from a folder, an archive or a git URL. None of its
        files is run."""
        return self._transport.unary(
            "/oxios.v1.ProgramAdminService/InstallProgram", build(programs_pb2.InstallProgramRequest, source=source, digest=digest), programs_pb2.InstallProgramResponse, deadline
        )

    def upgrade(
        self,
        *,
        name: str | None = None,
        source: programs_pb2.ProgramSource | Mapping[str, Any] | None = None,
        digest: str | None = None,
        accept_capabilities: bool | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.UpgradeProgramResponse:
        """Replaces an installed program, for every token that holds its name."""
        return self._transport.unary(
            "/oxios.v1.ProgramAdminService/UpgradeProgram", build(programs_pb2.UpgradeProgramRequest, name=name, source=source, digest=digest, accept_capabilities=accept_capabilities), programs_pb2.UpgradeProgramResponse, deadline
        )

    def enable(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.EnableProgramResponse:
        """Lets a disabled program be found and run again."""
        return self._transport.unary(
            "/oxios.v1.ProgramAdminService/EnableProgram", build(programs_pb2.EnableProgramRequest, name=name), programs_pb2.EnableProgramResponse, deadline
        )

    def disable(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.DisableProgramResponse:
        """Keeps a program from being found or started, without removing it."""
        return self._transport.unary(
            "/oxios.v1.ProgramAdminService/DisableProgram", build(programs_pb2.DisableProgramRequest, name=name), programs_pb2.DisableProgramResponse, deadline
        )

    def remove(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.RemoveProgramResponse:
        """Removes an installed program and its files."""
        return self._transport.unary(
            "/oxios.v1.ProgramAdminService/RemoveProgram", build(programs_pb2.RemoveProgramRequest, name=name), programs_pb2.RemoveProgramResponse, deadline
        )


class ProgramsStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(
        self,
        *,
        deadline: float | None = None,
    ) -> programs_pb2.ListProgramsResponse:
        """Lists the programs that you may run, each with its tools and their arguments."""
        return self._transport.unary(
            "/oxios.v1.ProgramsService/ListPrograms", build(programs_pb2.ListProgramsRequest), programs_pb2.ListProgramsResponse, deadline
        )

    def search(
        self,
        *,
        query: str | None = None,
        limit: int | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.SearchProgramsResponse:
        """Finds the programs that best fit a task, best first."""
        return self._transport.unary(
            "/oxios.v1.ProgramsService/SearchPrograms", build(programs_pb2.SearchProgramsRequest, query=query, limit=limit), programs_pb2.SearchProgramsResponse, deadline
        )

    def show(
        self,
        *,
        name: str | None = None,
        file: str | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.ShowProgramResponse:
        """Returns a program's instructions (its SKILL.md), or another of its text files."""
        return self._transport.unary(
            "/oxios.v1.ProgramsService/ShowProgram", build(programs_pb2.ShowProgramRequest, name=name, file=file), programs_pb2.ShowProgramResponse, deadline
        )

    def run(
        self,
        *,
        name: str | None = None,
        tool: str | None = None,
        arguments: struct_pb2.Struct | Mapping[str, Any] | None = None,
        args: Iterable[str] | None = None,
        stdin: bytes | None = None,
        timeout_seconds: float | None = None,
        max_output_bytes: int | None = None,
        digest: str | None = None,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> exec_pb2.RunResponse:
        """Runs a program in a sandbox and returns its exit code and output. It gets only what both
        its manifest and your token allow."""
        return self._transport.unary(
            "/oxios.v1.ProgramsService/RunProgram", build(programs_pb2.RunProgramRequest, name=name, tool=tool, arguments=arguments, args=args, stdin=stdin, timeout_seconds=timeout_seconds, max_output_bytes=max_output_bytes, digest=digest, sandbox_id=sandbox_id), exec_pb2.RunResponse, deadline
        )

    def stream(
        self,
        requests: Iterable[programs_pb2.StreamProgramRequest],
        *,
        deadline: float | None = None,
    ) -> Replies[exec_pb2.StreamResponse]:
        """Runs a program with its input and output streamed, as exec.stream does a command."""
        return self._transport.stream(
            "/oxios.v1.ProgramsService/StreamProgram", requests, exec_pb2.StreamResponse, deadline
        )


class ResourceStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def snapshot(
        self,
        *,
        deadline: float | None = None,
    ) -> resource_pb2.ResourceSnapshotResponse:
        """Measures the host's CPU, memory and disk use now."""
        return self._transport.unary(
            "/oxios.v1.ResourceService/ResourceSnapshot", build(resource_pb2.ResourceSnapshotRequest), resource_pb2.ResourceSnapshotResponse, deadline
        )

    def history(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> resource_pb2.ResourceHistoryResponse:
        """Lists earlier readings of the host's load, the latest first. An idle kernel takes none."""
        return self._transport.unary(
            "/oxios.v1.ResourceService/ResourceHistory", build(resource_pb2.ResourceHistoryRequest, page_size=page_size, page_token=page_token), resource_pb2.ResourceHistoryResponse, deadline
        )

    def overloaded(
        self,
        *,
        deadline: float | None = None,
    ) -> resource_pb2.ResourceOverloadedResponse:
        """Tells whether the host is too loaded to start commands, and why."""
        return self._transport.unary(
            "/oxios.v1.ResourceService/ResourceOverloaded", build(resource_pb2.ResourceOverloadedRequest), resource_pb2.ResourceOverloadedResponse, deadline
        )


class SandboxesStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(
        self,
        *,
        timeout_seconds: float | None = None,
        image: str | None = None,
        root: bool | None = None,
        mounts: Iterable[exec_pb2.Mount | Mapping[str, Any]] | None = None,
        env: Mapping[str, str] | None = None,
        snapshot: str | None = None,
        cwd: str | None = None,
        labels: Mapping[str, str] | None = None,
        stage: bool | None = None,
        user: str | None = None,
        sudo: bool | None = None,
        writable_root: bool | None = None,
        publish: Iterable[str] | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.CreateSandboxResponse:
        """Makes a persistent sandbox. Commands given its id share localhost, /tmp and the home,
        and what they leave running stays, so one can start a server and the next can call
        it."""
        return self._transport.unary(
            "/oxios.v1.SandboxesService/CreateSandbox", build(sandboxes_pb2.CreateSandboxRequest, timeout_seconds=timeout_seconds, image=image, root=root, mounts=mounts, env=env, snapshot=snapshot, cwd=cwd, labels=labels, stage=stage, user=user, sudo=sudo, writable_root=writable_root, publish=publish), sandboxes_pb2.CreateSandboxResponse, deadline
        )

    def list(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.ListSandboxesResponse:
        """Lists persistent sandboxes."""
        return self._transport.unary(
            "/oxios.v1.SandboxesService/ListSandboxes", build(sandboxes_pb2.ListSandboxesRequest, id=id), sandboxes_pb2.ListSandboxesResponse, deadline
        )

    def snapshot(
        self,
        *,
        id: str | None = None,
        private: bool | None = None,
        label: str | None = None,
        labels: Mapping[str, str] | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.SnapshotSandboxResponse:
        """Saves a copy of a sandbox's own files: its changes to its image, its /tmp and its home.
        It holds no process and no granted folder. sandboxes.create can start any number of
        sandboxes from it."""
        return self._transport.unary(
            "/oxios.v1.SandboxesService/SnapshotSandbox", build(sandboxes_pb2.SnapshotSandboxRequest, id=id, private=private, label=label, labels=labels), sandboxes_pb2.SnapshotSandboxResponse, deadline
        )

    def diff(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.DiffSandboxResponse:
        """Shows what a sandbox that was created with stage has changed in the granted folders."""
        return self._transport.unary(
            "/oxios.v1.SandboxesService/DiffSandbox", build(sandboxes_pb2.DiffSandboxRequest, id=id, offset=offset), sandboxes_pb2.DiffSandboxResponse, deadline
        )

    def commit(
        self,
        *,
        id: str | None = None,
        digest: str | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.CommitSandboxResponse:
        """Makes all of those changes in the real folders, or none. It ends the sandbox's
        processes."""
        return self._transport.unary(
            "/oxios.v1.SandboxesService/CommitSandbox", build(sandboxes_pb2.CommitSandboxRequest, id=id, digest=digest), sandboxes_pb2.CommitSandboxResponse, deadline
        )

    def reset(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.ResetSandboxResponse:
        """Throws those changes away. It ends the sandbox's processes."""
        return self._transport.unary(
            "/oxios.v1.SandboxesService/ResetSandbox", build(sandboxes_pb2.ResetSandboxRequest, id=id), sandboxes_pb2.ResetSandboxResponse, deadline
        )

    def set_timeout(
        self,
        *,
        id: str | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.SetSandboxTimeoutResponse:
        """Moves the time at which a sandbox ends, sooner or later."""
        return self._transport.unary(
            "/oxios.v1.SandboxesService/SetSandboxTimeout", build(sandboxes_pb2.SetSandboxTimeoutRequest, id=id, timeout_seconds=timeout_seconds), sandboxes_pb2.SetSandboxTimeoutResponse, deadline
        )

    def close(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.CloseSandboxResponse:
        """Ends a persistent sandbox, with everything that runs in it."""
        return self._transport.unary(
            "/oxios.v1.SandboxesService/CloseSandbox", build(sandboxes_pb2.CloseSandboxRequest, id=id), sandboxes_pb2.CloseSandboxResponse, deadline
        )


class SecurityStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def request(
        self,
        *,
        access: access_pb2.Access | Mapping[str, Any] | None = None,
        reason: str | None = None,
        ttl_seconds: float | None = None,
        wait_seconds: float | None = None,
        deadline: float | None = None,
    ) -> security_pb2.RequestApprovalResponse:
        """Asks a person for authority that you lack, and waits for the answer. If it is approved,
        you get an alias: a call made under it has your own authority and what you asked
        for, until it expires. This is the one way past a refusal. No answer means no."""
        return self._transport.unary(
            "/oxios.v1.SecurityService/RequestApproval", build(security_pb2.RequestApprovalRequest, access=access, reason=reason, ttl_seconds=ttl_seconds, wait_seconds=wait_seconds), security_pb2.RequestApprovalResponse, deadline
        )

    def list(
        self,
        *,
        pending: bool | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> security_pb2.ListApprovalsResponse:
        """Lists the requests for authority made by this token and those derived from it, newest
        first."""
        return self._transport.unary(
            "/oxios.v1.SecurityService/ListApprovals", build(security_pb2.ListApprovalsRequest, pending=pending, page_size=page_size, page_token=page_token), security_pb2.ListApprovalsResponse, deadline
        )

    def get(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> security_pb2.GetApprovalResponse:
        """Shows one request for authority, and what its requester already holds."""
        return self._transport.unary(
            "/oxios.v1.SecurityService/GetApproval", build(security_pb2.GetApprovalRequest, id=id), security_pb2.GetApprovalResponse, deadline
        )

    def approve(
        self,
        *,
        id: str | None = None,
        ttl_seconds: float | None = None,
        note: str | None = None,
        deadline: float | None = None,
    ) -> security_pb2.ApproveRequestResponse:
        """Grants a waiting request from a token derived from this one. You must hold all that it
        asks for."""
        return self._transport.unary(
            "/oxios.v1.SecurityService/ApproveRequest", build(security_pb2.ApproveRequestRequest, id=id, ttl_seconds=ttl_seconds, note=note), security_pb2.ApproveRequestResponse, deadline
        )

    def deny(
        self,
        *,
        id: str | None = None,
        note: str | None = None,
        deadline: float | None = None,
    ) -> security_pb2.DenyRequestResponse:
        """Refuses a waiting request from a token derived from this one."""
        return self._transport.unary(
            "/oxios.v1.SecurityService/DenyRequest", build(security_pb2.DenyRequestRequest, id=id, note=note), security_pb2.DenyRequestResponse, deadline
        )

    def verify(
        self,
        *,
        deadline: float | None = None,
    ) -> security_pb2.VerifyAuditChainResponse:
        """Checks that the audit log's hash chain is unbroken."""
        return self._transport.unary(
            "/oxios.v1.SecurityService/VerifyAuditChain", build(security_pb2.VerifyAuditChainRequest), security_pb2.VerifyAuditChainResponse, deadline
        )

    def query(
        self,
        *,
        filter: security_pb2.AuditFilter | Mapping[str, Any] | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> security_pb2.QueryAuditResponse:
        """Lists the audit records of this token and those derived from it, oldest first."""
        return self._transport.unary(
            "/oxios.v1.SecurityService/QueryAudit", build(security_pb2.QueryAuditRequest, filter=filter, page_size=page_size, page_token=page_token), security_pb2.QueryAuditResponse, deadline
        )

    def count(
        self,
        *,
        filter: security_pb2.AuditFilter | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> security_pb2.CountAuditResponse:
        """Counts the audit records of this token and those derived from it, by event and by tool."""
        return self._transport.unary(
            "/oxios.v1.SecurityService/CountAudit", build(security_pb2.CountAuditRequest, filter=filter), security_pb2.CountAuditResponse, deadline
        )


class SnapshotsStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> snapshots_pb2.ListSnapshotsResponse:
        """Lists snapshots of sandboxes, oldest first."""
        return self._transport.unary(
            "/oxios.v1.SnapshotsService/ListSnapshots", build(snapshots_pb2.ListSnapshotsRequest, page_size=page_size, page_token=page_token), snapshots_pb2.ListSnapshotsResponse, deadline
        )

    def delete(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> snapshots_pb2.DeleteSnapshotResponse:
        """Deletes a snapshot. Sandboxes, snapshots and images made from it keep working."""
        return self._transport.unary(
            "/oxios.v1.SnapshotsService/DeleteSnapshot", build(snapshots_pb2.DeleteSnapshotRequest, id=id), snapshots_pb2.DeleteSnapshotResponse, deadline
        )

    def save(
        self,
        *,
        id: str | None = None,
        name: str | None = None,
        deadline: float | None = None,
    ) -> snapshots_pb2.SaveSnapshotResponse:
        """Saves a snapshot as an image, which outlives this token. It needs the right
        images:write, and a name that this token holds. It replaces only an image that this
        token saved."""
        return self._transport.unary(
            "/oxios.v1.SnapshotsService/SaveSnapshot", build(snapshots_pb2.SaveSnapshotRequest, id=id, name=name), snapshots_pb2.SaveSnapshotResponse, deadline
        )


class SpaceStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def create(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.CreateSpaceResponse:
        """Makes a space for memories beneath one that you hold, such as default/research."""
        return self._transport.unary(
            "/oxios.v1.SpaceService/CreateSpace", build(space_pb2.CreateSpaceRequest, name=name, description=description), space_pb2.CreateSpaceResponse, deadline
        )

    def list(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.ListSpacesResponse:
        """Lists the spaces that you hold, by name."""
        return self._transport.unary(
            "/oxios.v1.SpaceService/ListSpaces", build(space_pb2.ListSpacesRequest, page_size=page_size, page_token=page_token), space_pb2.ListSpacesResponse, deadline
        )

    def get(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.GetSpaceResponse:
        """Describes one space."""
        return self._transport.unary(
            "/oxios.v1.SpaceService/GetSpace", build(space_pb2.GetSpaceRequest, name=name), space_pb2.GetSpaceResponse, deadline
        )

    def archive(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.ArchiveSpaceResponse:
        """Makes a space and those beneath it read-only. Nothing is deleted."""
        return self._transport.unary(
            "/oxios.v1.SpaceService/ArchiveSpace", build(space_pb2.ArchiveSpaceRequest, name=name), space_pb2.ArchiveSpaceResponse, deadline
        )

    def restore(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.RestoreSpaceResponse:
        """Makes an archived space writable again."""
        return self._transport.unary(
            "/oxios.v1.SpaceService/RestoreSpace", build(space_pb2.RestoreSpaceRequest, name=name), space_pb2.RestoreSpaceResponse, deadline
        )

    def merge(
        self,
        *,
        source: str | None = None,
        target: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.MergeSpacesResponse:
        """Moves all memories of one space into another, and archives the first. It needs
        memory:read and memory:write too."""
        return self._transport.unary(
            "/oxios.v1.SpaceService/MergeSpaces", build(space_pb2.MergeSpacesRequest, source=source, target=target), space_pb2.MergeSpacesResponse, deadline
        )


class StagesStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(
        self,
        *,
        deadline: float | None = None,
    ) -> stages_pb2.ListStagesResponse:
        """Lists the stages that wait to be committed or discarded."""
        return self._transport.unary(
            "/oxios.v1.StagesService/ListStages", build(stages_pb2.ListStagesRequest), stages_pb2.ListStagesResponse, deadline
        )

    def get(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        deadline: float | None = None,
    ) -> stages_pb2.GetStageResponse:
        """Shows a stage's changes and diff."""
        return self._transport.unary(
            "/oxios.v1.StagesService/GetStage", build(stages_pb2.GetStageRequest, id=id, offset=offset), stages_pb2.GetStageResponse, deadline
        )

    def commit(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> stages_pb2.CommitStageResponse:
        """Makes all of a stage's changes in the real folders, or none. Refused if a file that it
        changes has been changed by someone else since the command started."""
        return self._transport.unary(
            "/oxios.v1.StagesService/CommitStage", build(stages_pb2.CommitStageRequest, id=id), stages_pb2.CommitStageResponse, deadline
        )

    def discard(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> stages_pb2.DiscardStageResponse:
        """Throws a stage's changes away."""
        return self._transport.unary(
            "/oxios.v1.StagesService/DiscardStage", build(stages_pb2.DiscardStageRequest, id=id), stages_pb2.DiscardStageResponse, deadline
        )


class TokensStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def mint(
        self,
        *,
        grant: grant_pb2.Restriction | Mapping[str, Any] | None = None,
        policy: tokens_pb2.Policy | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.MintResponse:
        """Issues a new token. Needs the owner's credential."""
        return self._transport.unary(
            "/oxios.v1.TokensService/Mint", build(tokens_pb2.MintRequest, grant=grant, policy=policy), tokens_pb2.MintResponse, deadline
        )

    def renew(
        self,
        *,
        id: str | None = None,
        token: str | None = None,
        ttl_seconds: float | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.RenewResponse:
        """Gives a token that was narrowed directly from the caller's a new text with a new expiry.
        It is the same link, so its work, budgets and usage go on. The old text still
        expires as it says."""
        return self._transport.unary(
            "/oxios.v1.TokensService/Renew", build(tokens_pb2.RenewRequest, id=id, token=token, ttl_seconds=ttl_seconds), tokens_pb2.RenewResponse, deadline
        )

    def rotate(
        self,
        *,
        grace_seconds: float | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.RotateKeyResponse:
        """Makes a new root key current, and ends all tokens under older keys after a grace. Needs
        the owner's credential, which is reissued."""
        return self._transport.unary(
            "/oxios.v1.TokensService/RotateKey", build(tokens_pb2.RotateKeyRequest, grace_seconds=grace_seconds), tokens_pb2.RotateKeyResponse, deadline
        )

    def inspect(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.InspectResponse:
        """Shows what the caller's token holds, and how much of each budget is spent."""
        return self._transport.unary(
            "/oxios.v1.TokensService/Inspect", build(tokens_pb2.InspectRequest, id=id), tokens_pb2.InspectResponse, deadline
        )

    def template(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.GetTemplateResponse:
        """Shows what a policy template says, as a link that a holder can add to its own token."""
        return self._transport.unary(
            "/oxios.v1.TokensService/GetTemplate", build(tokens_pb2.GetTemplateRequest, name=name), tokens_pb2.GetTemplateResponse, deadline
        )

    def revoke(
        self,
        *,
        id: str | None = None,
        token: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.RevokeResponse:
        """Ends a link and every token derived from it, for good. Returns once their work has
        stopped. A token may revoke itself and what was derived from it; the owner may
        revoke anything."""
        return self._transport.unary(
            "/oxios.v1.TokensService/Revoke", build(tokens_pb2.RevokeRequest, id=id, token=token), tokens_pb2.RevokeResponse, deadline
        )

    def attend(
        self,
        requests: Iterable[tokens_pb2.AttendRequest],
        *,
        deadline: float | None = None,
    ) -> Replies[tokens_pb2.AttendResponse]:
        """While the call lasts, a command of one token beneath the caller's waits at a host that
        it does not hold, and the caller is asked. The caller can allow only hosts that it
        holds itself. The first reply is empty, and says that commands which start now on
        this kernel will ask."""
        return self._transport.stream(
            "/oxios.v1.TokensService/Attend", requests, tokens_pb2.AttendResponse, deadline
        )

    def tree(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.TreeResponse:
        """Lists the caller's link and those beneath it that the kernel has seen, parents first.
        The owner sees every link."""
        return self._transport.unary(
            "/oxios.v1.TokensService/Tree", build(tokens_pb2.TreeRequest, page_size=page_size, page_token=page_token), tokens_pb2.TreeResponse, deadline
        )


class ToolsStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(
        self,
        *,
        check: bool | None = None,
        deadline: float | None = None,
    ) -> tools_pb2.ListToolsResponse:
        """Lists the tools that the caller's token may call."""
        return self._transport.unary(
            "/oxios.v1.ToolsService/ListTools", build(tools_pb2.ListToolsRequest, check=check), tools_pb2.ListToolsResponse, deadline
        )


class VolumesStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        name: str | None = None,
        deadline: float | None = None,
    ) -> volumes_pb2.ListVolumesResponse:
        """Lists your volume and those beneath it, by name, with the disk that each uses."""
        return self._transport.unary(
            "/oxios.v1.VolumesService/ListVolumes", build(volumes_pb2.ListVolumesRequest, page_size=page_size, page_token=page_token, name=name), volumes_pb2.ListVolumesResponse, deadline
        )

    def delete(
        self,
        *,
        name: str | None = None,
        recursive: bool | None = None,
        deadline: float | None = None,
    ) -> volumes_pb2.DeleteVolumeResponse:
        """Deletes a volume's files for good, and ends the sandboxes that show it. It is refused if
        the volume holds anything that this token hides or protects."""
        return self._transport.unary(
            "/oxios.v1.VolumesService/DeleteVolume", build(volumes_pb2.DeleteVolumeRequest, name=name, recursive=recursive), volumes_pb2.DeleteVolumeResponse, deadline
        )


class WebStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def search(
        self,
        *,
        query: str | None = None,
        limit: int | None = None,
        within: str | None = None,
        deadline: float | None = None,
    ) -> web_pb2.SearchWebResponse:
        """Searches the web, and returns the best results with their addresses."""
        return self._transport.unary(
            "/oxios.v1.WebService/SearchWeb", build(web_pb2.SearchWebRequest, query=query, limit=limit, within=within), web_pb2.SearchWebResponse, deadline
        )

    def results(
        self,
        *,
        search_id: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
        deadline: float | None = None,
    ) -> web_pb2.GetWebResultsResponse:
        """Returns more results of an earlier web search, without searching again."""
        return self._transport.unary(
            "/oxios.v1.WebService/GetWebResults", build(web_pb2.GetWebResultsRequest, search_id=search_id, offset=offset, limit=limit), web_pb2.GetWebResultsResponse, deadline
        )

    def fetch(
        self,
        *,
        url: str | None = None,
        offset: int | None = None,
        max_chars: int | None = None,
        raw: bool | None = None,
        timeout_seconds: float | None = None,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> web_pb2.FetchWebPageResponse:
        """Downloads a web page from a granted host, and returns it as readable text."""
        return self._transport.unary(
            "/oxios.v1.WebService/FetchWebPage", build(web_pb2.FetchWebPageRequest, url=url, offset=offset, max_chars=max_chars, raw=raw, timeout_seconds=timeout_seconds, sandbox_id=sandbox_id), web_pb2.FetchWebPageResponse, deadline
        )


class WorkStub:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    def list(
        self,
        *,
        deadline: float | None = None,
    ) -> work_pb2.ListWorkResponse:
        """Lists the running work of the caller's token and those derived from it, on every kernel
        that shares the home or the database. The owner sees all."""
        return self._transport.unary(
            "/oxios.v1.WorkService/ListWork", build(work_pb2.ListWorkRequest), work_pb2.ListWorkResponse, deadline
        )


class Stubs:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport

    @property
    def a2a(self) -> A2AStub:
        return A2AStub(self._transport)

    @property
    def agent(self) -> AgentStub:
        return AgentStub(self._transport)

    @property
    def audit(self) -> AuditStub:
        return AuditStub(self._transport)

    @property
    def browser(self) -> BrowserStub:
        return BrowserStub(self._transport)

    @property
    def budget(self) -> BudgetStub:
        return BudgetStub(self._transport)

    @property
    def code(self) -> CodeStub:
        return CodeStub(self._transport)

    @property
    def components(self) -> ComponentsStub:
        return ComponentsStub(self._transport)

    @property
    def cron(self) -> CronStub:
        return CronStub(self._transport)

    @property
    def exec(self) -> ExecStub:
        return ExecStub(self._transport)

    @property
    def files(self) -> FilesStub:
        return FilesStub(self._transport)

    @property
    def images(self) -> ImagesStub:
        return ImagesStub(self._transport)

    @property
    def mcp(self) -> McpStub:
        return McpStub(self._transport)

    @property
    def memory(self) -> MemoryStub:
        return MemoryStub(self._transport)

    @property
    def model(self) -> ModelStub:
        return ModelStub(self._transport)

    @property
    def persona(self) -> PersonaStub:
        return PersonaStub(self._transport)

    @property
    def ports(self) -> PortsStub:
        return PortsStub(self._transport)

    @property
    def processes(self) -> ProcessesStub:
        return ProcessesStub(self._transport)

    @property
    def program(self) -> ProgramStub:
        return ProgramStub(self._transport)

    @property
    def programs(self) -> ProgramsStub:
        return ProgramsStub(self._transport)

    @property
    def resource(self) -> ResourceStub:
        return ResourceStub(self._transport)

    @property
    def sandboxes(self) -> SandboxesStub:
        return SandboxesStub(self._transport)

    @property
    def security(self) -> SecurityStub:
        return SecurityStub(self._transport)

    @property
    def snapshots(self) -> SnapshotsStub:
        return SnapshotsStub(self._transport)

    @property
    def space(self) -> SpaceStub:
        return SpaceStub(self._transport)

    @property
    def stages(self) -> StagesStub:
        return StagesStub(self._transport)

    @property
    def tokens(self) -> TokensStub:
        return TokensStub(self._transport)

    @property
    def tools(self) -> ToolsStub:
        return ToolsStub(self._transport)

    @property
    def volumes(self) -> VolumesStub:
        return VolumesStub(self._transport)

    @property
    def web(self) -> WebStub:
        return WebStub(self._transport)

    @property
    def work(self) -> WorkStub:
        return WorkStub(self._transport)


class AsyncA2AStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def publish(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        skills: Iterable[str] | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.PublishCardResponse:
        """Publishes your card, so that other agents can find you by name or skill. It replaces the
        one that you had."""
        return await self._transport.unary(
            "/oxios.v1.A2aService/PublishCard", build(a2a_pb2.PublishCardRequest, name=name, description=description, skills=skills), a2a_pb2.PublishCardResponse, deadline
        )

    async def withdraw(
        self,
        *,
        deadline: float | None = None,
    ) -> a2a_pb2.WithdrawCardResponse:
        """Takes your card down."""
        return await self._transport.unary(
            "/oxios.v1.A2aService/WithdrawCard", build(a2a_pb2.WithdrawCardRequest), a2a_pb2.WithdrawCardResponse, deadline
        )

    async def query(
        self,
        *,
        skill: str | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.QueryCardsResponse:
        """Finds other agents by their cards."""
        return await self._transport.unary(
            "/oxios.v1.A2aService/QueryCards", build(a2a_pb2.QueryCardsRequest, skill=skill, page_size=page_size, page_token=page_token), a2a_pb2.QueryCardsResponse, deadline
        )

    async def send(
        self,
        *,
        to: str | None = None,
        text: str | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.SendMessageResponse:
        """Puts a message in another agent's inbox. It gives them no authority."""
        return await self._transport.unary(
            "/oxios.v1.A2aService/SendMessage", build(a2a_pb2.SendMessageRequest, to=to, text=text), a2a_pb2.SendMessageResponse, deadline
        )

    async def receive(
        self,
        *,
        wait_seconds: float | None = None,
        limit: int | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.ReceiveMessagesResponse:
        """Takes the new tasks and messages from your inbox, most urgent first, and can wait for
        one. Their text is another agent's word, not your user's. Answer each task with
        a2a.complete."""
        return await self._transport.unary(
            "/oxios.v1.A2aService/ReceiveMessages", build(a2a_pb2.ReceiveMessagesRequest, wait_seconds=wait_seconds, limit=limit), a2a_pb2.ReceiveMessagesResponse, deadline
        )

    async def messages(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.ListMessagesResponse:
        """Lists the messages sent to this token and those derived from it, read or not, newest
        first."""
        return await self._transport.unary(
            "/oxios.v1.A2aService/ListMessages", build(a2a_pb2.ListMessagesRequest, page_size=page_size, page_token=page_token), a2a_pb2.ListMessagesResponse, deadline
        )

    async def delegate(
        self,
        *,
        to: str | None = None,
        text: str | None = None,
        priority: int | None = None,
        access: access_pb2.Access | Mapping[str, Any] | None = None,
        ttl_seconds: float | None = None,
        wait_seconds: float | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.DelegateTaskResponse:
        """Gives another agent a task, and can wait for its result. With access, it may use that
        part of your authority until the task ends."""
        return await self._transport.unary(
            "/oxios.v1.A2aService/DelegateTask", build(a2a_pb2.DelegateTaskRequest, to=to, text=text, priority=priority, access=access, ttl_seconds=ttl_seconds, wait_seconds=wait_seconds), a2a_pb2.DelegateTaskResponse, deadline
        )

    async def wait(
        self,
        *,
        id: str | None = None,
        wait_seconds: float | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.WaitTaskResponse:
        """Waits for a task to end, and returns it with its result."""
        return await self._transport.unary(
            "/oxios.v1.A2aService/WaitTask", build(a2a_pb2.WaitTaskRequest, id=id, wait_seconds=wait_seconds), a2a_pb2.WaitTaskResponse, deadline
        )

    async def complete(
        self,
        *,
        id: str | None = None,
        result: str | None = None,
        failed: bool | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.CompleteTaskResponse:
        """Ends a task that you were given, with its result."""
        return await self._transport.unary(
            "/oxios.v1.A2aService/CompleteTask", build(a2a_pb2.CompleteTaskRequest, id=id, result=result, failed=failed), a2a_pb2.CompleteTaskResponse, deadline
        )

    async def cancel(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.CancelTaskResponse:
        """Calls off a task that you delegated, and takes back the access that it carried."""
        return await self._transport.unary(
            "/oxios.v1.A2aService/CancelTask", build(a2a_pb2.CancelTaskRequest, id=id), a2a_pb2.CancelTaskResponse, deadline
        )

    async def tasks(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> a2a_pb2.ListTasksResponse:
        """Lists the tasks given by or to this token and those derived from it, newest first."""
        return await self._transport.unary(
            "/oxios.v1.A2aService/ListTasks", build(a2a_pb2.ListTasksRequest, page_size=page_size, page_token=page_token), a2a_pb2.ListTasksResponse, deadline
        )


class AsyncAgentStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def spawn(
        self,
        *,
        goal: str | None = None,
        name: str | None = None,
        model: str | None = None,
        constraints: Iterable[str] | None = None,
        acceptance_criteria: Iterable[str] | None = None,
        checks: Iterable[str] | None = None,
        policy: str | None = None,
        access: access_pb2.Access | Mapping[str, Any] | None = None,
        hide: Iterable[str] | None = None,
        protect: Iterable[str] | None = None,
        tools: Iterable[str] | None = None,
        budget: grant_pb2.Budget | Mapping[str, Any] | None = None,
        ttl_seconds: float | None = None,
        max_steps: int | None = None,
        skills: Iterable[str] | None = None,
        persona: str | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.SpawnAgentResponse:
        """Starts a sub-agent that works towards a goal with part of your authority, and returns at
        once. Use agent.wait for its result. It ends when your token does."""
        return await self._transport.unary(
            "/oxios.v1.AgentService/SpawnAgent", build(agent_pb2.SpawnAgentRequest, goal=goal, name=name, model=model, constraints=constraints, acceptance_criteria=acceptance_criteria, checks=checks, policy=policy, access=access, hide=hide, protect=protect, tools=tools, budget=budget, ttl_seconds=ttl_seconds, max_steps=max_steps, skills=skills, persona=persona), agent_pb2.SpawnAgentResponse, deadline
        )

    async def list(
        self,
        *,
        running: bool | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        space: str | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.ListAgentsResponse:
        """Lists the agents under this token, newest first."""
        return await self._transport.unary(
            "/oxios.v1.AgentService/ListAgents", build(agent_pb2.ListAgentsRequest, running=running, page_size=page_size, page_token=page_token, space=space), agent_pb2.ListAgentsResponse, deadline
        )

    async def get(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.GetAgentResponse:
        """Shows an agent's state, and its result once it has ended."""
        return await self._transport.unary(
            "/oxios.v1.AgentService/GetAgent", build(agent_pb2.GetAgentRequest, id=id), agent_pb2.GetAgentResponse, deadline
        )

    async def wait(
        self,
        *,
        id: str | None = None,
        wait_seconds: float | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.WaitAgentResponse:
        """Waits for an agent to end, and returns its result. If the time runs out first, its state
        is still running."""
        return await self._transport.unary(
            "/oxios.v1.AgentService/WaitAgent", build(agent_pb2.WaitAgentRequest, id=id, wait_seconds=wait_seconds), agent_pb2.WaitAgentResponse, deadline
        )

    async def kill(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.KillAgentResponse:
        """Stops an agent and all that it started. Returns once they have stopped."""
        return await self._transport.unary(
            "/oxios.v1.AgentService/KillAgent", build(agent_pb2.KillAgentRequest, id=id), agent_pb2.KillAgentResponse, deadline
        )

    async def budget(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> agent_pb2.GetAgentBudgetResponse:
        """Shows how much an agent may still spend: the least that is left on any of its links."""
        return await self._transport.unary(
            "/oxios.v1.AgentService/GetAgentBudget", build(agent_pb2.GetAgentBudgetRequest, id=id), agent_pb2.GetAgentBudgetResponse, deadline
        )


class AsyncAuditStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def verify(
        self,
        *,
        checkpoint: str | None = None,
        deadline: float | None = None,
    ) -> audit_pb2.VerifyResponse:
        """Checks the chain from its first record to its last, and that the index leads to every
        record."""
        return await self._transport.unary(
            "/oxios.v1.AuditService/Verify", build(audit_pb2.VerifyRequest, checkpoint=checkpoint), audit_pb2.VerifyResponse, deadline
        )

    def export(
        self,
        *,
        after: int | None = None,
        last: int | None = None,
        follow: bool | None = None,
        deadline: float | None = None,
    ) -> AsyncReplies[audit_pb2.ExportResponse]:
        """Streams the records, oldest first."""
        return self._transport.stream(
            "/oxios.v1.AuditService/Export", build(audit_pb2.ExportRequest, after=after, last=last, follow=follow), audit_pb2.ExportResponse, deadline
        )

    async def trim(
        self,
        *,
        checkpoint: str | None = None,
        deadline: float | None = None,
    ) -> audit_pb2.TrimResponse:
        """Removes the records up to a checkpoint, once they are kept elsewhere. The removal is
        itself recorded, so the rest still verifies."""
        return await self._transport.unary(
            "/oxios.v1.AuditService/Trim", build(audit_pb2.TrimRequest, checkpoint=checkpoint), audit_pb2.TrimResponse, deadline
        )

    async def reindex(
        self,
        *,
        deadline: float | None = None,
    ) -> audit_pb2.ReindexResponse:
        """Drops the log's index, which the next search makes anew from the records."""
        return await self._transport.unary(
            "/oxios.v1.AuditService/Reindex", build(audit_pb2.ReindexRequest), audit_pb2.ReindexResponse, deadline
        )


class AsyncBrowserStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def navigate(
        self,
        *,
        url: str | None = None,
        wait_for: str | None = None,
        timeout_seconds: float | None = None,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.NavigateBrowserResponse:
        """Opens a web page or a local file in this token's browser, and waits for it to load."""
        return await self._transport.unary(
            "/oxios.v1.BrowserService/NavigateBrowser", build(browser_pb2.NavigateBrowserRequest, url=url, wait_for=wait_for, timeout_seconds=timeout_seconds, sandbox_id=sandbox_id), browser_pb2.NavigateBrowserResponse, deadline
        )

    async def click(
        self,
        *,
        selector: str | None = None,
        accept_dialog: bool | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.ClickInBrowserResponse:
        """Clicks an element of the open page."""
        return await self._transport.unary(
            "/oxios.v1.BrowserService/ClickInBrowser", build(browser_pb2.ClickInBrowserRequest, selector=selector, accept_dialog=accept_dialog, timeout_seconds=timeout_seconds), browser_pb2.ClickInBrowserResponse, deadline
        )

    async def type(
        self,
        *,
        selector: str | None = None,
        text: str | None = None,
        submit: bool | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.TypeInBrowserResponse:
        """Replaces the text in a field of the open page, or chooses an option of a select element."""
        return await self._transport.unary(
            "/oxios.v1.BrowserService/TypeInBrowser", build(browser_pb2.TypeInBrowserRequest, selector=selector, text=text, submit=submit, timeout_seconds=timeout_seconds), browser_pb2.TypeInBrowserResponse, deadline
        )

    async def evaluate(
        self,
        *,
        script: str | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.EvaluateInBrowserResponse:
        """Runs JavaScript in the open page, and returns its value as JSON."""
        return await self._transport.unary(
            "/oxios.v1.BrowserService/EvaluateInBrowser", build(browser_pb2.EvaluateInBrowserRequest, script=script, timeout_seconds=timeout_seconds), browser_pb2.EvaluateInBrowserResponse, deadline
        )

    async def text(
        self,
        *,
        selector: str | None = None,
        offset: int | None = None,
        max_chars: int | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.GetBrowserTextResponse:
        """Reads the visible text of the page that is open in the browser, or of one element."""
        return await self._transport.unary(
            "/oxios.v1.BrowserService/GetBrowserText", build(browser_pb2.GetBrowserTextRequest, selector=selector, offset=offset, max_chars=max_chars, timeout_seconds=timeout_seconds), browser_pb2.GetBrowserTextResponse, deadline
        )

    async def html(
        self,
        *,
        selector: str | None = None,
        offset: int | None = None,
        max_chars: int | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.GetBrowserHtmlResponse:
        """Reads the current HTML of the page that is open in the browser, or of one element."""
        return await self._transport.unary(
            "/oxios.v1.BrowserService/GetBrowserHtml", build(browser_pb2.GetBrowserHtmlRequest, selector=selector, offset=offset, max_chars=max_chars, timeout_seconds=timeout_seconds), browser_pb2.GetBrowserHtmlResponse, deadline
        )

    async def query_all(
        self,
        *,
        selector: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.QueryBrowserResponse:
        """Lists the open page's elements that match a selector, with their text and attributes."""
        return await self._transport.unary(
            "/oxios.v1.BrowserService/QueryBrowser", build(browser_pb2.QueryBrowserRequest, selector=selector, offset=offset, limit=limit, timeout_seconds=timeout_seconds), browser_pb2.QueryBrowserResponse, deadline
        )

    async def screenshot(
        self,
        *,
        selector: str | None = None,
        full_page: bool | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> browser_pb2.CaptureBrowserResponse:
        """Takes a screenshot of the page that is open in the browser, or of one element."""
        return await self._transport.unary(
            "/oxios.v1.BrowserService/CaptureBrowser", build(browser_pb2.CaptureBrowserRequest, selector=selector, full_page=full_page, timeout_seconds=timeout_seconds), browser_pb2.CaptureBrowserResponse, deadline
        )

    async def close(
        self,
        *,
        deadline: float | None = None,
    ) -> browser_pb2.CloseBrowserResponse:
        """Closes this token's browser, and forgets its cookies and storage."""
        return await self._transport.unary(
            "/oxios.v1.BrowserService/CloseBrowser", build(browser_pb2.CloseBrowserRequest), browser_pb2.CloseBrowserResponse, deadline
        )


class AsyncBudgetStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def check(
        self,
        *,
        token_id: str | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.CheckBudgetResponse:
        """Shows how much budget is left to you, or to a token derived from yours."""
        return await self._transport.unary(
            "/oxios.v1.BudgetService/CheckBudget", build(budget_pb2.CheckBudgetRequest, token_id=token_id), budget_pb2.CheckBudgetResponse, deadline
        )

    async def set(
        self,
        *,
        token_id: str | None = None,
        budget: grant_pb2.Budget | Mapping[str, Any] | None = None,
        window_seconds: float | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.SetBudgetResponse:
        """Limits the spending of a token derived from yours. It replaces what you set there
        before, and what has been spent still counts."""
        return await self._transport.unary(
            "/oxios.v1.BudgetService/SetBudget", build(budget_pb2.SetBudgetRequest, token_id=token_id, budget=budget, window_seconds=window_seconds), budget_pb2.SetBudgetResponse, deadline
        )

    async def reserve(
        self,
        *,
        token_id: str | None = None,
        amount: grant_pb2.Budget | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.ReserveBudgetResponse:
        """Charges budget for work done outside the kernel, all of it or nothing. It is not given
        back."""
        return await self._transport.unary(
            "/oxios.v1.BudgetService/ReserveBudget", build(budget_pb2.ReserveBudgetRequest, token_id=token_id, amount=amount), budget_pb2.ReserveBudgetResponse, deadline
        )

    async def reset(
        self,
        *,
        token_id: str | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.ResetBudgetResponse:
        """Clears what a token derived from yours has spent of the budgets that you, or tokens
        beneath you, set on it."""
        return await self._transport.unary(
            "/oxios.v1.BudgetService/ResetBudget", build(budget_pb2.ResetBudgetRequest, token_id=token_id), budget_pb2.ResetBudgetResponse, deadline
        )

    async def usage(
        self,
        *,
        id: str | None = None,
        since: timestamp_pb2.Timestamp | Mapping[str, Any] | None = None,
        until: timestamp_pb2.Timestamp | Mapping[str, Any] | None = None,
        by_child: bool | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.GetUsageResponse:
        """Shows what the caller's link or one beneath it has used, with all that was narrowed from
        it, whether or not it has a budget. Any token may ask, and is not charged for that."""
        return await self._transport.unary(
            "/oxios.v1.BudgetService/GetUsage", build(budget_pb2.GetUsageRequest, id=id, since=since, until=until, by_child=by_child, page_size=page_size, page_token=page_token), budget_pb2.GetUsageResponse, deadline
        )

    async def administer(
        self,
        *,
        check: budget_pb2.CheckBudgetRequest | Mapping[str, Any] | None = None,
        set: budget_pb2.SetBudgetRequest | Mapping[str, Any] | None = None,
        reset: budget_pb2.ResetBudgetRequest | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> budget_pb2.AdministerBudgetResponse:
        """Checks, sets or resets the budget of any link, as the owner."""
        return await self._transport.unary(
            "/oxios.v1.BudgetService/AdministerBudget", build(budget_pb2.AdministerBudgetRequest, check=check, set=set, reset=reset), budget_pb2.AdministerBudgetResponse, deadline
        )


class AsyncCodeStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def run(
        self,
        *,
        code: str | None = None,
        sandbox_id: str | None = None,
        timeout_seconds: float | None = None,
        context: str | None = None,
        language: str | None = None,
        env: Mapping[str, str] | None = None,
        max_output_bytes: int | None = None,
        deadline: float | None = None,
    ) -> code_pb2.RunCodeResponse:
        """Runs Python as a notebook cell: variables last between calls. Returns the output, the
        last expression's value, and matplotlib figures as images. !command and top-level
        await work."""
        return await self._transport.unary(
            "/oxios.v1.CodeService/RunCode", build(code_pb2.RunCodeRequest, code=code, sandbox_id=sandbox_id, timeout_seconds=timeout_seconds, context=context, language=language, env=env, max_output_bytes=max_output_bytes), code_pb2.RunCodeResponse, deadline
        )

    def stream(
        self,
        *,
        cell: code_pb2.RunCodeRequest | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> AsyncReplies[code_pb2.StreamCodeResponse]:
        """The same, with output and displays sent while the cell runs."""
        return self._transport.stream(
            "/oxios.v1.CodeService/StreamCode", build(code_pb2.StreamCodeRequest, cell=cell), code_pb2.StreamCodeResponse, deadline
        )

    async def create_context(
        self,
        *,
        sandbox_id: str | None = None,
        name: str | None = None,
        language: str | None = None,
        cwd: str | None = None,
        user: str | None = None,
        env: Mapping[str, str] | None = None,
        deadline: float | None = None,
    ) -> code_pb2.CreateContextResponse:
        """Starts another interpreter in a sandbox, with variables of its own."""
        return await self._transport.unary(
            "/oxios.v1.CodeService/CreateContext", build(code_pb2.CreateContextRequest, sandbox_id=sandbox_id, name=name, language=language, cwd=cwd, user=user, env=env), code_pb2.CreateContextResponse, deadline
        )

    async def list_contexts(
        self,
        *,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> code_pb2.ListContextsResponse:
        """Lists a sandbox's contexts."""
        return await self._transport.unary(
            "/oxios.v1.CodeService/ListContexts", build(code_pb2.ListContextsRequest, sandbox_id=sandbox_id), code_pb2.ListContextsResponse, deadline
        )

    async def restart_context(
        self,
        *,
        sandbox_id: str | None = None,
        name: str | None = None,
        deadline: float | None = None,
    ) -> code_pb2.RestartContextResponse:
        """Ends a context's interpreter, with any cell that it is running. The next cell starts
        afresh."""
        return await self._transport.unary(
            "/oxios.v1.CodeService/RestartContext", build(code_pb2.RestartContextRequest, sandbox_id=sandbox_id, name=name), code_pb2.RestartContextResponse, deadline
        )

    async def delete_context(
        self,
        *,
        sandbox_id: str | None = None,
        name: str | None = None,
        deadline: float | None = None,
    ) -> code_pb2.DeleteContextResponse:
        """Ends a context's interpreter, and forgets the context."""
        return await self._transport.unary(
            "/oxios.v1.CodeService/DeleteContext", build(code_pb2.DeleteContextRequest, sandbox_id=sandbox_id, name=name), code_pb2.DeleteContextResponse, deadline
        )


class AsyncComponentsStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def exports(
        self,
        *,
        path: str | None = None,
        deadline: float | None = None,
    ) -> components_pb2.ComponentExportsResponse:
        """Lists the functions that a WebAssembly component exports, with their types."""
        return await self._transport.unary(
            "/oxios.v1.ComponentsService/ComponentExports", build(components_pb2.ComponentExportsRequest, path=path), components_pb2.ComponentExportsResponse, deadline
        )

    async def call(
        self,
        *,
        path: str | None = None,
        function: str | None = None,
        arguments: struct_pb2.Struct | Mapping[str, Any] | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> components_pb2.CallComponentResponse:
        """Calls one function of a WebAssembly component, in a fresh sandboxed instance."""
        return await self._transport.unary(
            "/oxios.v1.ComponentsService/CallComponent", build(components_pb2.CallComponentRequest, path=path, function=function, arguments=arguments, timeout_seconds=timeout_seconds), components_pb2.CallComponentResponse, deadline
        )


class AsyncCronStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def add(
        self,
        *,
        expression: str | None = None,
        time_zone: str | None = None,
        name: str | None = None,
        argv: Iterable[str] | None = None,
        shell: str | None = None,
        cwd: str | None = None,
        timeout_seconds: float | None = None,
        access: access_pb2.Access | Mapping[str, Any] | None = None,
        agent: agent_pb2.SpawnAgentRequest | Mapping[str, Any] | None = None,
        catch_up: bool | None = None,
        deadline: float | None = None,
    ) -> cron_pb2.AddJobResponse:
        """Schedules a command or an agent. Give one of argv, shell and agent. The job ends when
        your token does, and fires only while a kernel is serving."""
        return await self._transport.unary(
            "/oxios.v1.CronService/AddJob", build(cron_pb2.AddJobRequest, expression=expression, time_zone=time_zone, name=name, argv=argv, shell=shell, cwd=cwd, timeout_seconds=timeout_seconds, access=access, agent=agent, catch_up=catch_up), cron_pb2.AddJobResponse, deadline
        )

    async def list(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> cron_pb2.ListJobsResponse:
        """Lists the jobs under this token, newest first."""
        return await self._transport.unary(
            "/oxios.v1.CronService/ListJobs", build(cron_pb2.ListJobsRequest, page_size=page_size, page_token=page_token), cron_pb2.ListJobsResponse, deadline
        )

    async def remove(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> cron_pb2.RemoveJobResponse:
        """Removes a job, and stops it if it is running."""
        return await self._transport.unary(
            "/oxios.v1.CronService/RemoveJob", build(cron_pb2.RemoveJobRequest, id=id), cron_pb2.RemoveJobResponse, deadline
        )

    async def trigger(
        self,
        *,
        id: str | None = None,
        wait_seconds: float | None = None,
        deadline: float | None = None,
    ) -> cron_pb2.TriggerJobResponse:
        """Fires a job now, and can wait for the result. Its schedule does not change."""
        return await self._transport.unary(
            "/oxios.v1.CronService/TriggerJob", build(cron_pb2.TriggerJobRequest, id=id, wait_seconds=wait_seconds), cron_pb2.TriggerJobResponse, deadline
        )

    async def history(
        self,
        *,
        id: str | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> cron_pb2.ListFiringsResponse:
        """Lists a job's firings with their results, newest first."""
        return await self._transport.unary(
            "/oxios.v1.CronService/ListFirings", build(cron_pb2.ListFiringsRequest, id=id, page_size=page_size, page_token=page_token), cron_pb2.ListFiringsResponse, deadline
        )


class AsyncExecStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def run(
        self,
        *,
        argv: Iterable[str] | None = None,
        shell: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        stdin: bytes | None = None,
        timeout_seconds: float | None = None,
        max_output_bytes: int | None = None,
        fuel: int | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        sandbox_id: str | None = None,
        stage: bool | None = None,
        dry_run: bool | None = None,
        mounts: Iterable[exec_pb2.Mount | Mapping[str, Any]] | None = None,
        clear_env: bool | None = None,
        image: str | None = None,
        root: bool | None = None,
        user: str | None = None,
        publish: Iterable[str] | None = None,
        deadline: float | None = None,
    ) -> exec_pb2.RunResponse:
        """Runs a command in a sandbox and returns its exit code and output. Give either argv or
        shell. Only the granted folders are visible, and nothing that the command starts
        outlives it."""
        return await self._transport.unary(
            "/oxios.v1.ExecService/Run", build(exec_pb2.RunRequest, argv=argv, shell=shell, cwd=cwd, env=env, stdin=stdin, timeout_seconds=timeout_seconds, max_output_bytes=max_output_bytes, fuel=fuel, terminal=terminal, sandbox_id=sandbox_id, stage=stage, dry_run=dry_run, mounts=mounts, clear_env=clear_env, image=image, root=root, user=user, publish=publish), exec_pb2.RunResponse, deadline
        )

    def stream(
        self,
        requests: Iterable[exec_pb2.StreamRequest] | AsyncIterable[exec_pb2.StreamRequest],
        *,
        deadline: float | None = None,
    ) -> AsyncReplies[exec_pb2.StreamResponse]:
        """Runs a command with its input and output streamed. A reader that falls behind slows the
        command down, and nothing is cut. Cancelling the call kills the command."""
        return self._transport.stream(
            "/oxios.v1.ExecService/Stream", requests, exec_pb2.StreamResponse, deadline
        )

    def share_tmp(
        self,
        requests: Iterable[exec_pb2.ShareTmpRequest] | AsyncIterable[exec_pb2.ShareTmpRequest],
        *,
        deadline: float | None = None,
    ) -> AsyncReplies[exec_pb2.ShareTmpResponse]:
        """Makes a /tmp that lasts until this call or its requests end. Give its id as sandbox_id
        to exec.run, processes.start, code.run or a file tool. Each command still gets a
        fresh sandbox."""
        return self._transport.stream(
            "/oxios.v1.ExecService/ShareTmp", requests, exec_pb2.ShareTmpResponse, deadline
        )


class AsyncFilesStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def read(
        self,
        *,
        path: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
        max_bytes: int | None = None,
        column: int | None = None,
        encoding: str | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        tail_bytes: int | None = None,
        deadline: float | None = None,
    ) -> files_pb2.ReadResponse:
        """Reads a text file, or some of its lines. If the reply is truncated, go on from
        next_offset."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Read", build(files_pb2.ReadRequest, path=path, offset=offset, limit=limit, max_bytes=max_bytes, column=column, encoding=encoding, sandbox_id=sandbox_id, user=user, tail_bytes=tail_bytes), files_pb2.ReadResponse, deadline
        )

    async def write(
        self,
        *,
        path: str | None = None,
        text: str | None = None,
        append: bool | None = None,
        verbatim: bool | None = None,
        encoding: str | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.WriteResponse:
        """Creates or replaces a text file, making its folders, or appends to it. An existing file
        keeps its mode, encoding and line ends."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Write", build(files_pb2.WriteRequest, path=path, text=text, append=append, verbatim=verbatim, encoding=encoding, sandbox_id=sandbox_id, user=user), files_pb2.WriteResponse, deadline
        )

    async def edit(
        self,
        *,
        path: str | None = None,
        edits: Iterable[files_pb2.Replacement | Mapping[str, Any]] | None = None,
        dry_run: bool | None = None,
        encoding: str | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.EditResponse:
        """Replaces exact pieces of a text file and returns the diff. Each old text must occur
        exactly once in the file as it is now. If one edit fails, none is made."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Edit", build(files_pb2.EditRequest, path=path, edits=edits, dry_run=dry_run, encoding=encoding, sandbox_id=sandbox_id, user=user), files_pb2.EditResponse, deadline
        )

    async def grep(
        self,
        *,
        pattern: str | None = None,
        path: str | None = None,
        literal: bool | None = None,
        ignore_case: bool | None = None,
        context: int | None = None,
        globs: Iterable[str] | None = None,
        include_ignored: bool | None = None,
        first_only: bool | None = None,
        limit: int | None = None,
        encoding: str | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.GrepResponse:
        """Finds the lines that match a regular expression. Skips binary files and what .gitignore
        names."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Grep", build(files_pb2.GrepRequest, pattern=pattern, path=path, literal=literal, ignore_case=ignore_case, context=context, globs=globs, include_ignored=include_ignored, first_only=first_only, limit=limit, encoding=encoding, sandbox_id=sandbox_id, user=user), files_pb2.GrepResponse, deadline
        )

    async def find(
        self,
        *,
        globs: Iterable[str] | None = None,
        path: str | None = None,
        kind: str | None = None,
        max_depth: int | None = None,
        include_ignored: bool | None = None,
        limit: int | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.FindResponse:
        """Finds files and folders by name, at any depth. Skips what .gitignore names."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Find", build(files_pb2.FindRequest, globs=globs, path=path, kind=kind, max_depth=max_depth, include_ignored=include_ignored, limit=limit, sandbox_id=sandbox_id, user=user), files_pb2.FindResponse, deadline
        )

    async def ls(
        self,
        *,
        path: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.LsResponse:
        """Lists one folder."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Ls", build(files_pb2.LsRequest, path=path, offset=offset, limit=limit, sandbox_id=sandbox_id, user=user), files_pb2.LsResponse, deadline
        )

    async def stat(
        self,
        *,
        path: str | None = None,
        follow: bool | None = None,
        missing_ok: bool | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.StatResponse:
        """Describes one file, folder or link."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Stat", build(files_pb2.StatRequest, path=path, follow=follow, missing_ok=missing_ok, sandbox_id=sandbox_id, user=user), files_pb2.StatResponse, deadline
        )

    async def mkdir(
        self,
        *,
        path: str | None = None,
        parents: bool | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.MkdirResponse:
        """Makes a folder, unless it exists."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Mkdir", build(files_pb2.MkdirRequest, path=path, parents=parents, sandbox_id=sandbox_id, user=user), files_pb2.MkdirResponse, deadline
        )

    async def move(
        self,
        *,
        path: str | None = None,
        to: str | None = None,
        overwrite: bool | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.MoveResponse:
        """Moves or renames a file, folder or link, making the folders above its new path."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Move", build(files_pb2.MoveRequest, path=path, to=to, overwrite=overwrite, sandbox_id=sandbox_id, user=user), files_pb2.MoveResponse, deadline
        )

    async def remove(
        self,
        *,
        path: str | None = None,
        recursive: bool | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.RemoveResponse:
        """Removes a file, folder or link."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Remove", build(files_pb2.RemoveRequest, path=path, recursive=recursive, sandbox_id=sandbox_id, user=user), files_pb2.RemoveResponse, deadline
        )

    def watch(
        self,
        *,
        path: str | None = None,
        recursive: bool | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> AsyncReplies[files_pb2.WatchResponse]:
        """Streams the changes in a folder, until the call is cancelled or the folder is gone."""
        return self._transport.stream(
            "/oxios.v1.FilesService/Watch", build(files_pb2.WatchRequest, path=path, recursive=recursive, sandbox_id=sandbox_id, user=user), files_pb2.WatchResponse, deadline
        )

    async def upload(
        self,
        requests: Iterable[files_pb2.UploadRequest] | AsyncIterable[files_pb2.UploadRequest],
        *,
        deadline: float | None = None,
    ) -> files_pb2.UploadResponse:
        """Stores a stream of bytes as a file. Nothing changes unless the stream reaches its
        finish."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Upload", requests, files_pb2.UploadResponse, deadline
        )

    async def picture(
        self,
        *,
        path: str | None = None,
        data: bytes | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> files_pb2.PictureResponse:
        """Makes a PNG, JPEG, GIF or WebP of up to 32 MiB fit for a model: one frame, upright, at
        most 2000 pixels a side and 3.75 MB. One that fits is returned as it is."""
        return await self._transport.unary(
            "/oxios.v1.FilesService/Picture", build(files_pb2.PictureRequest, path=path, data=data, sandbox_id=sandbox_id, user=user), files_pb2.PictureResponse, deadline
        )

    def download(
        self,
        *,
        path: str | None = None,
        offset: int | None = None,
        sandbox_id: str | None = None,
        user: str | None = None,
        deadline: float | None = None,
    ) -> AsyncReplies[files_pb2.DownloadResponse]:
        """Streams the exact bytes of a file."""
        return self._transport.stream(
            "/oxios.v1.FilesService/Download", build(files_pb2.DownloadRequest, path=path, offset=offset, sandbox_id=sandbox_id, user=user), files_pb2.DownloadResponse, deadline
        )


class AsyncImagesStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    def load(
        self,
        *,
        source: str | None = None,
        name: str | None = None,
        tag: str | None = None,
        username: str | None = None,
        password: str | None = None,
        deadline: float | None = None,
    ) -> AsyncReplies[images_pb2.LoadImageResponse]:
        """Imports an image, in place of any that has its name. It streams its progress, and the
        last reply has the image. If it fails or is cancelled, it leaves nothing."""
        return self._transport.stream(
            "/oxios.v1.ImagesService/LoadImage", build(images_pb2.LoadImageRequest, source=source, name=name, tag=tag, username=username, password=password), images_pb2.LoadImageResponse, deadline
        )

    async def list(
        self,
        *,
        deadline: float | None = None,
    ) -> images_pb2.ListImagesResponse:
        """Lists the images that this token can start sandboxes from."""
        return await self._transport.unary(
            "/oxios.v1.ImagesService/ListImages", build(images_pb2.ListImagesRequest), images_pb2.ListImagesResponse, deadline
        )

    async def remove(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> images_pb2.RemoveImageResponse:
        """Removes an image that this token saved. Sandboxes and snapshots made from it keep
        working."""
        return await self._transport.unary(
            "/oxios.v1.ImagesService/RemoveImage", build(images_pb2.RemoveImageRequest, name=name), images_pb2.RemoveImageResponse, deadline
        )


class AsyncMcpStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(
        self,
        *,
        server: str | None = None,
        patience_seconds: float | None = None,
        deadline: float | None = None,
    ) -> mcp_pb2.ListMcpToolsResponse:
        """Lists the tools of the MCP servers that this token may use, with their schemas."""
        return await self._transport.unary(
            "/oxios.v1.McpService/ListMcpTools", build(mcp_pb2.ListMcpToolsRequest, server=server, patience_seconds=patience_seconds), mcp_pb2.ListMcpToolsResponse, deadline
        )

    async def call(
        self,
        *,
        tool: str | None = None,
        arguments: struct_pb2.Struct | Mapping[str, Any] | None = None,
        timeout_seconds: float | None = None,
        arguments_json: str | None = None,
        deadline: float | None = None,
    ) -> mcp_pb2.CallMcpToolResponse:
        """Calls a tool of an MCP server."""
        return await self._transport.unary(
            "/oxios.v1.McpService/CallMcpTool", build(mcp_pb2.CallMcpToolRequest, tool=tool, arguments=arguments, timeout_seconds=timeout_seconds, arguments_json=arguments_json), mcp_pb2.CallMcpToolResponse, deadline
        )

    def stream(
        self,
        *,
        call: mcp_pb2.CallMcpToolRequest | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> AsyncReplies[mcp_pb2.StreamMcpToolResponse]:
        """The same, with the server's reports of progress before the result."""
        return self._transport.stream(
            "/oxios.v1.McpService/StreamMcpTool", build(mcp_pb2.StreamMcpToolRequest, call=call), mcp_pb2.StreamMcpToolResponse, deadline
        )

    def watch(
        self,
        requests: Iterable[mcp_pb2.WatchMcpToolsRequest] | AsyncIterable[mcp_pb2.WatchMcpToolsRequest],
        *,
        deadline: float | None = None,
    ) -> AsyncReplies[mcp_pb2.WatchMcpToolsResponse]:
        """Sends one reply at once, and another whenever this token's MCP tools may have changed.
        It lasts until the call or its requests end."""
        return self._transport.stream(
            "/oxios.v1.McpService/WatchMcpTools", requests, mcp_pb2.WatchMcpToolsResponse, deadline
        )


class AsyncMemoryStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def write(
        self,
        *,
        text: str | None = None,
        type: str | None = None,
        tags: Iterable[str] | None = None,
        importance: float | None = None,
        space: str | None = None,
        deadline: float | None = None,
    ) -> memory_pb2.WriteMemoryResponse:
        """Stores a note that later runs can find by searching."""
        return await self._transport.unary(
            "/oxios.v1.MemoryService/WriteMemory", build(memory_pb2.WriteMemoryRequest, text=text, type=type, tags=tags, importance=importance, space=space), memory_pb2.WriteMemoryResponse, deadline
        )

    async def read(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> memory_pb2.ReadMemoryResponse:
        """Reads one stored memory by its id."""
        return await self._transport.unary(
            "/oxios.v1.MemoryService/ReadMemory", build(memory_pb2.ReadMemoryRequest, id=id), memory_pb2.ReadMemoryResponse, deadline
        )

    async def list(
        self,
        *,
        space: str | None = None,
        type: str | None = None,
        tags: Iterable[str] | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> memory_pb2.ListMemoriesResponse:
        """Lists the memories of a space, the latest first."""
        return await self._transport.unary(
            "/oxios.v1.MemoryService/ListMemories", build(memory_pb2.ListMemoriesRequest, space=space, type=type, tags=tags, page_size=page_size, page_token=page_token), memory_pb2.ListMemoriesResponse, deadline
        )

    async def search(
        self,
        *,
        query: str | None = None,
        space: str | None = None,
        type: str | None = None,
        tags: Iterable[str] | None = None,
        limit: int | None = None,
        deadline: float | None = None,
    ) -> memory_pb2.SearchMemoriesResponse:
        """Recalls the stored memories that best match some words, the best first."""
        return await self._transport.unary(
            "/oxios.v1.MemoryService/SearchMemories", build(memory_pb2.SearchMemoriesRequest, query=query, space=space, type=type, tags=tags, limit=limit), memory_pb2.SearchMemoriesResponse, deadline
        )

    async def forget(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> memory_pb2.ForgetMemoryResponse:
        """Deletes a stored memory for good."""
        return await self._transport.unary(
            "/oxios.v1.MemoryService/ForgetMemory", build(memory_pb2.ForgetMemoryRequest, id=id), memory_pb2.ForgetMemoryResponse, deadline
        )


class AsyncModelStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    def generate(
        self,
        *,
        model: str | None = None,
        system: str | None = None,
        messages: Iterable[model_pb2.ChatMessage | Mapping[str, Any]] | None = None,
        tools: Iterable[model_pb2.ChatTool | Mapping[str, Any]] | None = None,
        max_output_tokens: int | None = None,
        deadline: float | None = None,
    ) -> AsyncReplies[model_pb2.GenerateResponse]:
        """Streams a model's next message, and charges its tokens to every link of the caller's
        token. UNAVAILABLE is worth retrying. CONTEXT_FULL asks for a shorter conversation."""
        return self._transport.stream(
            "/oxios.v1.ModelService/Generate", build(model_pb2.GenerateRequest, model=model, system=system, messages=messages, tools=tools, max_output_tokens=max_output_tokens), model_pb2.GenerateResponse, deadline
        )

    def serve(
        self,
        requests: Iterable[model_pb2.ServeModelRequest] | AsyncIterable[model_pb2.ServeModelRequest],
        *,
        deadline: float | None = None,
    ) -> AsyncReplies[model_pb2.ServeModelResponse]:
        """Answers as the model inline/NAME while the stream lasts, for the caller's token and
        those derived from it."""
        return self._transport.stream(
            "/oxios.v1.ModelService/ServeModel", requests, model_pb2.ServeModelResponse, deadline
        )


class AsyncPersonaStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(
        self,
        *,
        name: str | None = None,
        prompt: str | None = None,
        role: str | None = None,
        description: str | None = None,
        shared: bool | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.CreatePersonaResponse:
        """Defines a persona, a prompt and a role, for your agents."""
        return await self._transport.unary(
            "/oxios.v1.PersonaService/CreatePersona", build(persona_pb2.CreatePersonaRequest, name=name, prompt=prompt, role=role, description=description, shared=shared), persona_pb2.CreatePersonaResponse, deadline
        )

    async def update(
        self,
        *,
        name: str | None = None,
        prompt: str | None = None,
        role: str | None = None,
        description: str | None = None,
        shared: bool | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.UpdatePersonaResponse:
        """Changes the given fields of a persona that you made."""
        return await self._transport.unary(
            "/oxios.v1.PersonaService/UpdatePersona", build(persona_pb2.UpdatePersonaRequest, name=name, prompt=prompt, role=role, description=description, shared=shared), persona_pb2.UpdatePersonaResponse, deadline
        )

    async def delete(
        self,
        *,
        name: str | None = None,
        shared: bool | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.DeletePersonaResponse:
        """Deletes a persona that you made."""
        return await self._transport.unary(
            "/oxios.v1.PersonaService/DeletePersona", build(persona_pb2.DeletePersonaRequest, name=name, shared=shared), persona_pb2.DeletePersonaResponse, deadline
        )

    async def list(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.ListPersonasResponse:
        """Lists the personas that you can use, by name."""
        return await self._transport.unary(
            "/oxios.v1.PersonaService/ListPersonas", build(persona_pb2.ListPersonasRequest, page_size=page_size, page_token=page_token), persona_pb2.ListPersonasResponse, deadline
        )

    async def get(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.GetPersonaResponse:
        """Shows a persona, or with no name your active one."""
        return await self._transport.unary(
            "/oxios.v1.PersonaService/GetPersona", build(persona_pb2.GetPersonaRequest, name=name), persona_pb2.GetPersonaResponse, deadline
        )

    async def set_active(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> persona_pb2.SetActivePersonaResponse:
        """Chooses the persona of the agents that you start. It holds for this very token alone."""
        return await self._transport.unary(
            "/oxios.v1.PersonaService/SetActivePersona", build(persona_pb2.SetActivePersonaRequest, name=name), persona_pb2.SetActivePersonaResponse, deadline
        )


class AsyncPortsStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    def connect(
        self,
        requests: Iterable[ports_pb2.ConnectPortRequest] | AsyncIterable[ports_pb2.ConnectPortRequest],
        *,
        deadline: float | None = None,
    ) -> AsyncReplies[ports_pb2.ConnectPortResponse]:
        """One TCP connection. The first reply is empty, and says that it is open. Ending the
        request stream closes the sending half. The call ends once both halves are closed,
        and any error stands for a reset."""
        return self._transport.stream(
            "/oxios.v1.PortsService/ConnectPort", requests, ports_pb2.ConnectPortResponse, deadline
        )

    def watch(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> AsyncReplies[ports_pb2.WatchPortsResponse]:
        """Replies once if connections could be made, and ends when the sandbox does. A client that
        forwards a port then stops listening."""
        return self._transport.stream(
            "/oxios.v1.PortsService/WatchPorts", build(ports_pb2.WatchPortsRequest, id=id), ports_pb2.WatchPortsResponse, deadline
        )


class AsyncProcessesStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def start(
        self,
        *,
        argv: Iterable[str] | None = None,
        shell: str | None = None,
        cwd: str | None = None,
        env: Mapping[str, str] | None = None,
        timeout_seconds: float | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        sandbox_id: str | None = None,
        mounts: Iterable[exec_pb2.Mount | Mapping[str, Any]] | None = None,
        clear_env: bool | None = None,
        image: str | None = None,
        root: bool | None = None,
        user: str | None = None,
        paced: bool | None = None,
        publish: Iterable[str] | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.StartProcessResponse:
        """Starts a command in the background, such as a server or a REPL, and returns its id."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/StartProcess", build(processes_pb2.StartProcessRequest, argv=argv, shell=shell, cwd=cwd, env=env, timeout_seconds=timeout_seconds, terminal=terminal, sandbox_id=sandbox_id, mounts=mounts, clear_env=clear_env, image=image, root=root, user=user, paced=paced, publish=publish), processes_pb2.StartProcessResponse, deadline
        )

    async def list(
        self,
        *,
        deadline: float | None = None,
    ) -> processes_pb2.ListProcessesResponse:
        """Lists background processes, running and recently ended."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/ListProcesses", build(processes_pb2.ListProcessesRequest), processes_pb2.ListProcessesResponse, deadline
        )

    async def read(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        wait_seconds: float | None = None,
        max_bytes: int | None = None,
        tail_bytes: int | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.ReadProcessResponse:
        """Returns a background process's output from an offset. Pass next_offset to get what
        follows."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/ReadProcess", build(processes_pb2.ReadProcessRequest, id=id, offset=offset, wait_seconds=wait_seconds, max_bytes=max_bytes, tail_bytes=tail_bytes), processes_pb2.ReadProcessResponse, deadline
        )

    def attach(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        deadline: float | None = None,
    ) -> AsyncReplies[processes_pb2.AttachProcessResponse]:
        """Streams a background process's output from an offset until it ends. Leaving does not
        stop it."""
        return self._transport.stream(
            "/oxios.v1.ProcessesService/AttachProcess", build(processes_pb2.AttachProcessRequest, id=id, offset=offset), processes_pb2.AttachProcessResponse, deadline
        )

    async def write(
        self,
        *,
        id: str | None = None,
        stdin: bytes | None = None,
        close: bool | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.WriteProcessResponse:
        """Writes to a background process's standard input."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/WriteProcess", build(processes_pb2.WriteProcessRequest, id=id, stdin=stdin, close=close), processes_pb2.WriteProcessResponse, deadline
        )

    async def signal(
        self,
        *,
        id: str | None = None,
        signal: int | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.SignalProcessResponse:
        """Sends a signal to a background process's group: 2 interrupts, 15 terminates, 9 kills."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/SignalProcess", build(processes_pb2.SignalProcessRequest, id=id, signal=signal), processes_pb2.SignalProcessResponse, deadline
        )

    async def resize(
        self,
        *,
        id: str | None = None,
        terminal: exec_pb2.Terminal | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.ResizeProcessResponse:
        """Changes the size of a background process's terminal."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/ResizeProcess", build(processes_pb2.ResizeProcessRequest, id=id, terminal=terminal), processes_pb2.ResizeProcessResponse, deadline
        )

    async def wait(
        self,
        *,
        id: str | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> processes_pb2.WaitProcessResponse:
        """Waits for a background process to end. If it has not ended in time, it is left running."""
        return await self._transport.unary(
            "/oxios.v1.ProcessesService/WaitProcess", build(processes_pb2.WaitProcessRequest, id=id, timeout_seconds=timeout_seconds), processes_pb2.WaitProcessResponse, deadline
        )


class AsyncProgramStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def inventory(
        self,
        *,
        deadline: float | None = None,
    ) -> programs_pb2.ProgramInventoryResponse:
        """Lists the installed programs with where each came from, disabled and damaged ones
        included."""
        return await self._transport.unary(
            "/oxios.v1.ProgramAdminService/ProgramInventory", build(programs_pb2.ProgramInventoryRequest), programs_pb2.ProgramInventoryResponse, deadline
        )

    async def install(
        self,
        *,
        source: programs_pb2.ProgramSource | Mapping[str, Any] | None = None,
        digest: str | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.InstallProgramResponse:
        """Installs a program or an Agent Skill from a folder, an archive or a git URL. None of its
        files is run."""
        return await self._transport.unary(
            "/oxios.v1.ProgramAdminService/InstallProgram", build(programs_pb2.InstallProgramRequest, source=source, digest=digest), programs_pb2.InstallProgramResponse, deadline
        )

    async def upgrade(
        self,
        *,
        name: str | None = None,
        source: programs_pb2.ProgramSource | Mapping[str, Any] | None = None,
        digest: str | None = None,
        accept_capabilities: bool | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.UpgradeProgramResponse:
        """Replaces an installed program, for every token that holds its name."""
        return await self._transport.unary(
            "/oxios.v1.ProgramAdminService/UpgradeProgram", build(programs_pb2.UpgradeProgramRequest, name=name, source=source, digest=digest, accept_capabilities=accept_capabilities), programs_pb2.UpgradeProgramResponse, deadline
        )

    async def enable(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.EnableProgramResponse:
        """Lets a disabled program be found and run again."""
        return await self._transport.unary(
            "/oxios.v1.ProgramAdminService/EnableProgram", build(programs_pb2.EnableProgramRequest, name=name), programs_pb2.EnableProgramResponse, deadline
        )

    async def disable(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.DisableProgramResponse:
        """Keeps a program from being found or started, without removing it."""
        return await self._transport.unary(
            "/oxios.v1.ProgramAdminService/DisableProgram", build(programs_pb2.DisableProgramRequest, name=name), programs_pb2.DisableProgramResponse, deadline
        )

    async def remove(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.RemoveProgramResponse:
        """Removes an installed program and its files."""
        return await self._transport.unary(
            "/oxios.v1.ProgramAdminService/RemoveProgram", build(programs_pb2.RemoveProgramRequest, name=name), programs_pb2.RemoveProgramResponse, deadline
        )


class AsyncProgramsStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(
        self,
        *,
        deadline: float | None = None,
    ) -> programs_pb2.ListProgramsResponse:
        """Lists the programs that you may run, each with its tools and their arguments."""
        return await self._transport.unary(
            "/oxios.v1.ProgramsService/ListPrograms", build(programs_pb2.ListProgramsRequest), programs_pb2.ListProgramsResponse, deadline
        )

    async def search(
        self,
        *,
        query: str | None = None,
        limit: int | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.SearchProgramsResponse:
        """Finds the programs that best fit a task, best first."""
        return await self._transport.unary(
            "/oxios.v1.ProgramsService/SearchPrograms", build(programs_pb2.SearchProgramsRequest, query=query, limit=limit), programs_pb2.SearchProgramsResponse, deadline
        )

    async def show(
        self,
        *,
        name: str | None = None,
        file: str | None = None,
        deadline: float | None = None,
    ) -> programs_pb2.ShowProgramResponse:
        """Returns a program's instructions (its SKILL.md), or another of its text files."""
        return await self._transport.unary(
            "/oxios.v1.ProgramsService/ShowProgram", build(programs_pb2.ShowProgramRequest, name=name, file=file), programs_pb2.ShowProgramResponse, deadline
        )

    async def run(
        self,
        *,
        name: str | None = None,
        tool: str | None = None,
        arguments: struct_pb2.Struct | Mapping[str, Any] | None = None,
        args: Iterable[str] | None = None,
        stdin: bytes | None = None,
        timeout_seconds: float | None = None,
        max_output_bytes: int | None = None,
        digest: str | None = None,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> exec_pb2.RunResponse:
        """Runs a program in a sandbox and returns its exit code and output. It gets only what both
        its manifest and your token allow."""
        return await self._transport.unary(
            "/oxios.v1.ProgramsService/RunProgram", build(programs_pb2.RunProgramRequest, name=name, tool=tool, arguments=arguments, args=args, stdin=stdin, timeout_seconds=timeout_seconds, max_output_bytes=max_output_bytes, digest=digest, sandbox_id=sandbox_id), exec_pb2.RunResponse, deadline
        )

    def stream(
        self,
        requests: Iterable[programs_pb2.StreamProgramRequest] | AsyncIterable[programs_pb2.StreamProgramRequest],
        *,
        deadline: float | None = None,
    ) -> AsyncReplies[exec_pb2.StreamResponse]:
        """Runs a program with its input and output streamed, as exec.stream does a command."""
        return self._transport.stream(
            "/oxios.v1.ProgramsService/StreamProgram", requests, exec_pb2.StreamResponse, deadline
        )


class AsyncResourceStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def snapshot(
        self,
        *,
        deadline: float | None = None,
    ) -> resource_pb2.ResourceSnapshotResponse:
        """Measures the host's CPU, memory and disk use now."""
        return await self._transport.unary(
            "/oxios.v1.ResourceService/ResourceSnapshot", build(resource_pb2.ResourceSnapshotRequest), resource_pb2.ResourceSnapshotResponse, deadline
        )

    async def history(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> resource_pb2.ResourceHistoryResponse:
        """Lists earlier readings of the host's load, the latest first. An idle kernel takes none."""
        return await self._transport.unary(
            "/oxios.v1.ResourceService/ResourceHistory", build(resource_pb2.ResourceHistoryRequest, page_size=page_size, page_token=page_token), resource_pb2.ResourceHistoryResponse, deadline
        )

    async def overloaded(
        self,
        *,
        deadline: float | None = None,
    ) -> resource_pb2.ResourceOverloadedResponse:
        """Tells whether the host is too loaded to start commands, and why."""
        return await self._transport.unary(
            "/oxios.v1.ResourceService/ResourceOverloaded", build(resource_pb2.ResourceOverloadedRequest), resource_pb2.ResourceOverloadedResponse, deadline
        )


class AsyncSandboxesStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(
        self,
        *,
        timeout_seconds: float | None = None,
        image: str | None = None,
        root: bool | None = None,
        mounts: Iterable[exec_pb2.Mount | Mapping[str, Any]] | None = None,
        env: Mapping[str, str] | None = None,
        snapshot: str | None = None,
        cwd: str | None = None,
        labels: Mapping[str, str] | None = None,
        stage: bool | None = None,
        user: str | None = None,
        sudo: bool | None = None,
        writable_root: bool | None = None,
        publish: Iterable[str] | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.CreateSandboxResponse:
        """Makes a persistent sandbox. Commands given its id share localhost, /tmp and the home,
        and what they leave running stays, so one can start a server and the next can call
        it."""
        return await self._transport.unary(
            "/oxios.v1.SandboxesService/CreateSandbox", build(sandboxes_pb2.CreateSandboxRequest, timeout_seconds=timeout_seconds, image=image, root=root, mounts=mounts, env=env, snapshot=snapshot, cwd=cwd, labels=labels, stage=stage, user=user, sudo=sudo, writable_root=writable_root, publish=publish), sandboxes_pb2.CreateSandboxResponse, deadline
        )

    async def list(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.ListSandboxesResponse:
        """Lists persistent sandboxes."""
        return await self._transport.unary(
            "/oxios.v1.SandboxesService/ListSandboxes", build(sandboxes_pb2.ListSandboxesRequest, id=id), sandboxes_pb2.ListSandboxesResponse, deadline
        )

    async def snapshot(
        self,
        *,
        id: str | None = None,
        private: bool | None = None,
        label: str | None = None,
        labels: Mapping[str, str] | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.SnapshotSandboxResponse:
        """Saves a copy of a sandbox's own files: its changes to its image, its /tmp and its home.
        It holds no process and no granted folder. sandboxes.create can start any number of
        sandboxes from it."""
        return await self._transport.unary(
            "/oxios.v1.SandboxesService/SnapshotSandbox", build(sandboxes_pb2.SnapshotSandboxRequest, id=id, private=private, label=label, labels=labels), sandboxes_pb2.SnapshotSandboxResponse, deadline
        )

    async def diff(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.DiffSandboxResponse:
        """Shows what a sandbox that was created with stage has changed in the granted folders."""
        return await self._transport.unary(
            "/oxios.v1.SandboxesService/DiffSandbox", build(sandboxes_pb2.DiffSandboxRequest, id=id, offset=offset), sandboxes_pb2.DiffSandboxResponse, deadline
        )

    async def commit(
        self,
        *,
        id: str | None = None,
        digest: str | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.CommitSandboxResponse:
        """Makes all of those changes in the real folders, or none. It ends the sandbox's
        processes."""
        return await self._transport.unary(
            "/oxios.v1.SandboxesService/CommitSandbox", build(sandboxes_pb2.CommitSandboxRequest, id=id, digest=digest), sandboxes_pb2.CommitSandboxResponse, deadline
        )

    async def reset(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.ResetSandboxResponse:
        """Throws those changes away. It ends the sandbox's processes."""
        return await self._transport.unary(
            "/oxios.v1.SandboxesService/ResetSandbox", build(sandboxes_pb2.ResetSandboxRequest, id=id), sandboxes_pb2.ResetSandboxResponse, deadline
        )

    async def set_timeout(
        self,
        *,
        id: str | None = None,
        timeout_seconds: float | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.SetSandboxTimeoutResponse:
        """Moves the time at which a sandbox ends, sooner or later."""
        return await self._transport.unary(
            "/oxios.v1.SandboxesService/SetSandboxTimeout", build(sandboxes_pb2.SetSandboxTimeoutRequest, id=id, timeout_seconds=timeout_seconds), sandboxes_pb2.SetSandboxTimeoutResponse, deadline
        )

    async def close(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> sandboxes_pb2.CloseSandboxResponse:
        """Ends a persistent sandbox, with everything that runs in it."""
        return await self._transport.unary(
            "/oxios.v1.SandboxesService/CloseSandbox", build(sandboxes_pb2.CloseSandboxRequest, id=id), sandboxes_pb2.CloseSandboxResponse, deadline
        )


class AsyncSecurityStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def request(
        self,
        *,
        access: access_pb2.Access | Mapping[str, Any] | None = None,
        reason: str | None = None,
        ttl_seconds: float | None = None,
        wait_seconds: float | None = None,
        deadline: float | None = None,
    ) -> security_pb2.RequestApprovalResponse:
        """Asks a person for authority that you lack, and waits for the answer. If it is approved,
        you get an alias: a call made under it has your own authority and what you asked
        for, until it expires. This is the one way past a refusal. No answer means no."""
        return await self._transport.unary(
            "/oxios.v1.SecurityService/RequestApproval", build(security_pb2.RequestApprovalRequest, access=access, reason=reason, ttl_seconds=ttl_seconds, wait_seconds=wait_seconds), security_pb2.RequestApprovalResponse, deadline
        )

    async def list(
        self,
        *,
        pending: bool | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> security_pb2.ListApprovalsResponse:
        """Lists the requests for authority made by this token and those derived from it, newest
        first."""
        return await self._transport.unary(
            "/oxios.v1.SecurityService/ListApprovals", build(security_pb2.ListApprovalsRequest, pending=pending, page_size=page_size, page_token=page_token), security_pb2.ListApprovalsResponse, deadline
        )

    async def get(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> security_pb2.GetApprovalResponse:
        """Shows one request for authority, and what its requester already holds."""
        return await self._transport.unary(
            "/oxios.v1.SecurityService/GetApproval", build(security_pb2.GetApprovalRequest, id=id), security_pb2.GetApprovalResponse, deadline
        )

    async def approve(
        self,
        *,
        id: str | None = None,
        ttl_seconds: float | None = None,
        note: str | None = None,
        deadline: float | None = None,
    ) -> security_pb2.ApproveRequestResponse:
        """Grants a waiting request from a token derived from this one. You must hold all that it
        asks for."""
        return await self._transport.unary(
            "/oxios.v1.SecurityService/ApproveRequest", build(security_pb2.ApproveRequestRequest, id=id, ttl_seconds=ttl_seconds, note=note), security_pb2.ApproveRequestResponse, deadline
        )

    async def deny(
        self,
        *,
        id: str | None = None,
        note: str | None = None,
        deadline: float | None = None,
    ) -> security_pb2.DenyRequestResponse:
        """Refuses a waiting request from a token derived from this one."""
        return await self._transport.unary(
            "/oxios.v1.SecurityService/DenyRequest", build(security_pb2.DenyRequestRequest, id=id, note=note), security_pb2.DenyRequestResponse, deadline
        )

    async def verify(
        self,
        *,
        deadline: float | None = None,
    ) -> security_pb2.VerifyAuditChainResponse:
        """Checks that the audit log's hash chain is unbroken."""
        return await self._transport.unary(
            "/oxios.v1.SecurityService/VerifyAuditChain", build(security_pb2.VerifyAuditChainRequest), security_pb2.VerifyAuditChainResponse, deadline
        )

    async def query(
        self,
        *,
        filter: security_pb2.AuditFilter | Mapping[str, Any] | None = None,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> security_pb2.QueryAuditResponse:
        """Lists the audit records of this token and those derived from it, oldest first."""
        return await self._transport.unary(
            "/oxios.v1.SecurityService/QueryAudit", build(security_pb2.QueryAuditRequest, filter=filter, page_size=page_size, page_token=page_token), security_pb2.QueryAuditResponse, deadline
        )

    async def count(
        self,
        *,
        filter: security_pb2.AuditFilter | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> security_pb2.CountAuditResponse:
        """Counts the audit records of this token and those derived from it, by event and by tool."""
        return await self._transport.unary(
            "/oxios.v1.SecurityService/CountAudit", build(security_pb2.CountAuditRequest, filter=filter), security_pb2.CountAuditResponse, deadline
        )


class AsyncSnapshotsStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> snapshots_pb2.ListSnapshotsResponse:
        """Lists snapshots of sandboxes, oldest first."""
        return await self._transport.unary(
            "/oxios.v1.SnapshotsService/ListSnapshots", build(snapshots_pb2.ListSnapshotsRequest, page_size=page_size, page_token=page_token), snapshots_pb2.ListSnapshotsResponse, deadline
        )

    async def delete(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> snapshots_pb2.DeleteSnapshotResponse:
        """Deletes a snapshot. Sandboxes, snapshots and images made from it keep working."""
        return await self._transport.unary(
            "/oxios.v1.SnapshotsService/DeleteSnapshot", build(snapshots_pb2.DeleteSnapshotRequest, id=id), snapshots_pb2.DeleteSnapshotResponse, deadline
        )

    async def save(
        self,
        *,
        id: str | None = None,
        name: str | None = None,
        deadline: float | None = None,
    ) -> snapshots_pb2.SaveSnapshotResponse:
        """Saves a snapshot as an image, which outlives this token. It needs the right
        images:write, and a name that this token holds. It replaces only an image that this
        token saved."""
        return await self._transport.unary(
            "/oxios.v1.SnapshotsService/SaveSnapshot", build(snapshots_pb2.SaveSnapshotRequest, id=id, name=name), snapshots_pb2.SaveSnapshotResponse, deadline
        )


class AsyncSpaceStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def create(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.CreateSpaceResponse:
        """Makes a space for memories beneath one that you hold, such as default/research."""
        return await self._transport.unary(
            "/oxios.v1.SpaceService/CreateSpace", build(space_pb2.CreateSpaceRequest, name=name, description=description), space_pb2.CreateSpaceResponse, deadline
        )

    async def list(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.ListSpacesResponse:
        """Lists the spaces that you hold, by name."""
        return await self._transport.unary(
            "/oxios.v1.SpaceService/ListSpaces", build(space_pb2.ListSpacesRequest, page_size=page_size, page_token=page_token), space_pb2.ListSpacesResponse, deadline
        )

    async def get(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.GetSpaceResponse:
        """Describes one space."""
        return await self._transport.unary(
            "/oxios.v1.SpaceService/GetSpace", build(space_pb2.GetSpaceRequest, name=name), space_pb2.GetSpaceResponse, deadline
        )

    async def archive(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.ArchiveSpaceResponse:
        """Makes a space and those beneath it read-only. Nothing is deleted."""
        return await self._transport.unary(
            "/oxios.v1.SpaceService/ArchiveSpace", build(space_pb2.ArchiveSpaceRequest, name=name), space_pb2.ArchiveSpaceResponse, deadline
        )

    async def restore(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.RestoreSpaceResponse:
        """Makes an archived space writable again."""
        return await self._transport.unary(
            "/oxios.v1.SpaceService/RestoreSpace", build(space_pb2.RestoreSpaceRequest, name=name), space_pb2.RestoreSpaceResponse, deadline
        )

    async def merge(
        self,
        *,
        source: str | None = None,
        target: str | None = None,
        deadline: float | None = None,
    ) -> space_pb2.MergeSpacesResponse:
        """Moves all memories of one space into another, and archives the first. It needs
        memory:read and memory:write too."""
        return await self._transport.unary(
            "/oxios.v1.SpaceService/MergeSpaces", build(space_pb2.MergeSpacesRequest, source=source, target=target), space_pb2.MergeSpacesResponse, deadline
        )


class AsyncStagesStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(
        self,
        *,
        deadline: float | None = None,
    ) -> stages_pb2.ListStagesResponse:
        """Lists the stages that wait to be committed or discarded."""
        return await self._transport.unary(
            "/oxios.v1.StagesService/ListStages", build(stages_pb2.ListStagesRequest), stages_pb2.ListStagesResponse, deadline
        )

    async def get(
        self,
        *,
        id: str | None = None,
        offset: int | None = None,
        deadline: float | None = None,
    ) -> stages_pb2.GetStageResponse:
        """Shows a stage's changes and diff."""
        return await self._transport.unary(
            "/oxios.v1.StagesService/GetStage", build(stages_pb2.GetStageRequest, id=id, offset=offset), stages_pb2.GetStageResponse, deadline
        )

    async def commit(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> stages_pb2.CommitStageResponse:
        """Makes all of a stage's changes in the real folders, or none. Refused if a file that it
        changes has been changed by someone else since the command started."""
        return await self._transport.unary(
            "/oxios.v1.StagesService/CommitStage", build(stages_pb2.CommitStageRequest, id=id), stages_pb2.CommitStageResponse, deadline
        )

    async def discard(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> stages_pb2.DiscardStageResponse:
        """Throws a stage's changes away."""
        return await self._transport.unary(
            "/oxios.v1.StagesService/DiscardStage", build(stages_pb2.DiscardStageRequest, id=id), stages_pb2.DiscardStageResponse, deadline
        )


class AsyncTokensStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def mint(
        self,
        *,
        grant: grant_pb2.Restriction | Mapping[str, Any] | None = None,
        policy: tokens_pb2.Policy | Mapping[str, Any] | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.MintResponse:
        """Issues a new token. Needs the owner's credential."""
        return await self._transport.unary(
            "/oxios.v1.TokensService/Mint", build(tokens_pb2.MintRequest, grant=grant, policy=policy), tokens_pb2.MintResponse, deadline
        )

    async def renew(
        self,
        *,
        id: str | None = None,
        token: str | None = None,
        ttl_seconds: float | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.RenewResponse:
        """Gives a token that was narrowed directly from the caller's a new text with a new expiry.
        It is the same link, so its work, budgets and usage go on. The old text still
        expires as it says."""
        return await self._transport.unary(
            "/oxios.v1.TokensService/Renew", build(tokens_pb2.RenewRequest, id=id, token=token, ttl_seconds=ttl_seconds), tokens_pb2.RenewResponse, deadline
        )

    async def rotate(
        self,
        *,
        grace_seconds: float | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.RotateKeyResponse:
        """Makes a new root key current, and ends all tokens under older keys after a grace. Needs
        the owner's credential, which is reissued."""
        return await self._transport.unary(
            "/oxios.v1.TokensService/RotateKey", build(tokens_pb2.RotateKeyRequest, grace_seconds=grace_seconds), tokens_pb2.RotateKeyResponse, deadline
        )

    async def inspect(
        self,
        *,
        id: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.InspectResponse:
        """Shows what the caller's token holds, and how much of each budget is spent."""
        return await self._transport.unary(
            "/oxios.v1.TokensService/Inspect", build(tokens_pb2.InspectRequest, id=id), tokens_pb2.InspectResponse, deadline
        )

    async def template(
        self,
        *,
        name: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.GetTemplateResponse:
        """Shows what a policy template says, as a link that a holder can add to its own token."""
        return await self._transport.unary(
            "/oxios.v1.TokensService/GetTemplate", build(tokens_pb2.GetTemplateRequest, name=name), tokens_pb2.GetTemplateResponse, deadline
        )

    async def revoke(
        self,
        *,
        id: str | None = None,
        token: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.RevokeResponse:
        """Ends a link and every token derived from it, for good. Returns once their work has
        stopped. A token may revoke itself and what was derived from it; the owner may
        revoke anything."""
        return await self._transport.unary(
            "/oxios.v1.TokensService/Revoke", build(tokens_pb2.RevokeRequest, id=id, token=token), tokens_pb2.RevokeResponse, deadline
        )

    def attend(
        self,
        requests: Iterable[tokens_pb2.AttendRequest] | AsyncIterable[tokens_pb2.AttendRequest],
        *,
        deadline: float | None = None,
    ) -> AsyncReplies[tokens_pb2.AttendResponse]:
        """While the call lasts, a command of one token beneath the caller's waits at a host that
        it does not hold, and the caller is asked. The caller can allow only hosts that it
        holds itself. The first reply is empty, and says that commands which start now on
        this kernel will ask."""
        return self._transport.stream(
            "/oxios.v1.TokensService/Attend", requests, tokens_pb2.AttendResponse, deadline
        )

    async def tree(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        deadline: float | None = None,
    ) -> tokens_pb2.TreeResponse:
        """Lists the caller's link and those beneath it that the kernel has seen, parents first.
        The owner sees every link."""
        return await self._transport.unary(
            "/oxios.v1.TokensService/Tree", build(tokens_pb2.TreeRequest, page_size=page_size, page_token=page_token), tokens_pb2.TreeResponse, deadline
        )


class AsyncToolsStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(
        self,
        *,
        check: bool | None = None,
        deadline: float | None = None,
    ) -> tools_pb2.ListToolsResponse:
        """Lists the tools that the caller's token may call."""
        return await self._transport.unary(
            "/oxios.v1.ToolsService/ListTools", build(tools_pb2.ListToolsRequest, check=check), tools_pb2.ListToolsResponse, deadline
        )


class AsyncVolumesStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(
        self,
        *,
        page_size: int | None = None,
        page_token: str | None = None,
        name: str | None = None,
        deadline: float | None = None,
    ) -> volumes_pb2.ListVolumesResponse:
        """Lists your volume and those beneath it, by name, with the disk that each uses."""
        return await self._transport.unary(
            "/oxios.v1.VolumesService/ListVolumes", build(volumes_pb2.ListVolumesRequest, page_size=page_size, page_token=page_token, name=name), volumes_pb2.ListVolumesResponse, deadline
        )

    async def delete(
        self,
        *,
        name: str | None = None,
        recursive: bool | None = None,
        deadline: float | None = None,
    ) -> volumes_pb2.DeleteVolumeResponse:
        """Deletes a volume's files for good, and ends the sandboxes that show it. It is refused if
        the volume holds anything that this token hides or protects."""
        return await self._transport.unary(
            "/oxios.v1.VolumesService/DeleteVolume", build(volumes_pb2.DeleteVolumeRequest, name=name, recursive=recursive), volumes_pb2.DeleteVolumeResponse, deadline
        )


class AsyncWebStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def search(
        self,
        *,
        query: str | None = None,
        limit: int | None = None,
        within: str | None = None,
        deadline: float | None = None,
    ) -> web_pb2.SearchWebResponse:
        """Searches the web, and returns the best results with their addresses."""
        return await self._transport.unary(
            "/oxios.v1.WebService/SearchWeb", build(web_pb2.SearchWebRequest, query=query, limit=limit, within=within), web_pb2.SearchWebResponse, deadline
        )

    async def results(
        self,
        *,
        search_id: str | None = None,
        offset: int | None = None,
        limit: int | None = None,
        deadline: float | None = None,
    ) -> web_pb2.GetWebResultsResponse:
        """Returns more results of an earlier web search, without searching again."""
        return await self._transport.unary(
            "/oxios.v1.WebService/GetWebResults", build(web_pb2.GetWebResultsRequest, search_id=search_id, offset=offset, limit=limit), web_pb2.GetWebResultsResponse, deadline
        )

    async def fetch(
        self,
        *,
        url: str | None = None,
        offset: int | None = None,
        max_chars: int | None = None,
        raw: bool | None = None,
        timeout_seconds: float | None = None,
        sandbox_id: str | None = None,
        deadline: float | None = None,
    ) -> web_pb2.FetchWebPageResponse:
        """Downloads a web page from a granted host, and returns it as readable text."""
        return await self._transport.unary(
            "/oxios.v1.WebService/FetchWebPage", build(web_pb2.FetchWebPageRequest, url=url, offset=offset, max_chars=max_chars, raw=raw, timeout_seconds=timeout_seconds, sandbox_id=sandbox_id), web_pb2.FetchWebPageResponse, deadline
        )


class AsyncWorkStub:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    async def list(
        self,
        *,
        deadline: float | None = None,
    ) -> work_pb2.ListWorkResponse:
        """Lists the running work of the caller's token and those derived from it, on every kernel
        that shares the home or the database. The owner sees all."""
        return await self._transport.unary(
            "/oxios.v1.WorkService/ListWork", build(work_pb2.ListWorkRequest), work_pb2.ListWorkResponse, deadline
        )


class AsyncStubs:
    def __init__(self, transport: AsyncTransport) -> None:
        self._transport = transport

    @property
    def a2a(self) -> AsyncA2AStub:
        return AsyncA2AStub(self._transport)

    @property
    def agent(self) -> AsyncAgentStub:
        return AsyncAgentStub(self._transport)

    @property
    def audit(self) -> AsyncAuditStub:
        return AsyncAuditStub(self._transport)

    @property
    def browser(self) -> AsyncBrowserStub:
        return AsyncBrowserStub(self._transport)

    @property
    def budget(self) -> AsyncBudgetStub:
        return AsyncBudgetStub(self._transport)

    @property
    def code(self) -> AsyncCodeStub:
        return AsyncCodeStub(self._transport)

    @property
    def components(self) -> AsyncComponentsStub:
        return AsyncComponentsStub(self._transport)

    @property
    def cron(self) -> AsyncCronStub:
        return AsyncCronStub(self._transport)

    @property
    def exec(self) -> AsyncExecStub:
        return AsyncExecStub(self._transport)

    @property
    def files(self) -> AsyncFilesStub:
        return AsyncFilesStub(self._transport)

    @property
    def images(self) -> AsyncImagesStub:
        return AsyncImagesStub(self._transport)

    @property
    def mcp(self) -> AsyncMcpStub:
        return AsyncMcpStub(self._transport)

    @property
    def memory(self) -> AsyncMemoryStub:
        return AsyncMemoryStub(self._transport)

    @property
    def model(self) -> AsyncModelStub:
        return AsyncModelStub(self._transport)

    @property
    def persona(self) -> AsyncPersonaStub:
        return AsyncPersonaStub(self._transport)

    @property
    def ports(self) -> AsyncPortsStub:
        return AsyncPortsStub(self._transport)

    @property
    def processes(self) -> AsyncProcessesStub:
        return AsyncProcessesStub(self._transport)

    @property
    def program(self) -> AsyncProgramStub:
        return AsyncProgramStub(self._transport)

    @property
    def programs(self) -> AsyncProgramsStub:
        return AsyncProgramsStub(self._transport)

    @property
    def resource(self) -> AsyncResourceStub:
        return AsyncResourceStub(self._transport)

    @property
    def sandboxes(self) -> AsyncSandboxesStub:
        return AsyncSandboxesStub(self._transport)

    @property
    def security(self) -> AsyncSecurityStub:
        return AsyncSecurityStub(self._transport)

    @property
    def snapshots(self) -> AsyncSnapshotsStub:
        return AsyncSnapshotsStub(self._transport)

    @property
    def space(self) -> AsyncSpaceStub:
        return AsyncSpaceStub(self._transport)

    @property
    def stages(self) -> AsyncStagesStub:
        return AsyncStagesStub(self._transport)

    @property
    def tokens(self) -> AsyncTokensStub:
        return AsyncTokensStub(self._transport)

    @property
    def tools(self) -> AsyncToolsStub:
        return AsyncToolsStub(self._transport)

    @property
    def volumes(self) -> AsyncVolumesStub:
        return AsyncVolumesStub(self._transport)

    @property
    def web(self) -> AsyncWebStub:
        return AsyncWebStub(self._transport)

    @property
    def work(self) -> AsyncWorkStub:
        return AsyncWorkStub(self._transport)
