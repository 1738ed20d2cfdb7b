"""Reads `codex exec --json`, and codex's own record of the conversation for usage and limits."""

import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from fleet.agents.prices import Usage
from fleet.agents.provider import Conclusion, Event, Request
from fleet.agents.stream import Data, FileTail, StreamReader, diagnose, tool_call, tool_result

CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
THREAD = re.compile("[0-9a-f-]{36}")  # given anything else to resume, codex starts afresh
SHELL = re.compile(r"""\S*sh -l?c (['"]?)(.*)\1""", re.DOTALL)
RETRYING = re.compile(r"Reconnecting\.\.\. \d+/\d+ \((.*)\)", re.DOTALL)
TRY_AGAIN = re.compile(r"try again at (?:(\w{3} \d\d?)\w\w(, \d{4}) )?(\d\d?:\d\d [AP]M)", re.IGNORECASE)
CALL = b'_call"'  # ends the type of each kind of tool call


class CodexReader(StreamReader):
    poll_seconds = 0.2

    def __init__(self, request: Request, sessions: Path, subscription: bool = False, notes: Iterable[str] = ()) -> None:
        super().__init__(request, subscription, notes)
        self._rollout = Rollout(sessions)
        self._thread: str | None = None
        self._model = ""
        self._called = False  # the response under way has asked for a tool

    def read(self, event: Data) -> list[Event]:
        match event["type"].text:
            case "thread.started" if THREAD.fullmatch(event["thread_id"].text):
                self._thread = event["thread_id"].text
            case "item.started":
                self.poll()
                return _started(event["item"])
            case "item.completed":
                return self._completed(event["item"])
            case "error":
                failure = _diagnose(event["message"].text)
                self.hopeless |= failure.cause != "failed"
                return self.fail(failure)
            case "turn.failed":
                self.finished = True
                self.fail(_diagnose(event["error"]["message"].text))  # an `error` event has shown it
            case "turn.completed":
                self.finished = True
                self.poll()
                if not self.input_tokens and (usage := _usage(event["usage"])).sent:
                    self.charge(usage, None)  # with no record of each request, there is no true price
                self.succeed()
        return []

    def _completed(self, item: Data) -> list[Event]:
        failed = item["status"].text == "failed"
        match item["type"].text:
            case "agent_message":
                self.recover()
                self.message = item["text"].text
                return [Event("say", self.message)]
            case "command_execution":
                return tool_result(item["aggregated_output"].text, failed)
            case "mcp_tool_call":
                return tool_result(item["result"]["content"].prose or item["error"]["message"].text, failed)
            case "file_change" if failed:
                return tool_result("the patch was not applied", failed)
            case "web_search":
                return [tool_call("web_search", item)]
            case "error":
                return [Event("note", item["message"].text)]
        return []

    def poll(self) -> list[Event]:
        for record in self._rollout.records():
            payload = record["payload"]
            match record["type"].text:
                case "turn_context":
                    self._model = payload["model"].text
                    self._prices.rates(self._model)
                case "response_item" if payload["type"].text in CALLS:
                    self._called = True
                case "token_usage_record":
                    usage = _usage(payload["usage"])
                    self.charge(usage, self._prices.cost(payload["model"].text or self._model, usage))
                    self.turns += self._called
                    self._called = False
        if self.input_tokens or self._request.resume:
            self.session = self._thread
        return []


def _started(item: Data) -> list[Event]:
    match item["type"].text:
        case "command_execution":
            wrapped = SHELL.fullmatch(item["command"].text)
            return [tool_call("shell", Data(wrapped[2]) if wrapped else item["command"])]
        case "mcp_tool_call":
            return [tool_call(item["tool"].text, item["arguments"])]
        case "file_change":
            return [tool_call("apply_patch", Data(", ".join(c["path"].text for c in item["changes"].items)))]
    return []


def _usage(usage: Data) -> Usage:
    """Codex counts cached tokens among the input tokens."""
    read, written = usage["cached_input_tokens"].count, usage["cache_write_input_tokens"].count
    return Usage(max(usage["input_tokens"].count - read - written, 0), usage["output_tokens"].count, read, written)


def _diagnose(message: str) -> Conclusion:
    """Codex gives the end of a usage limit in local time, to the minute, with a date unless it is today."""
    retrying = RETRYING.fullmatch(message)
    failure = diagnose(retrying[1] if retrying else message)
    found = TRY_AGAIN.search(failure.reason)
    if failure.cause != "rate_limit" or not found:
        return failure
    day = found[1] + found[2] if found[1] else time.strftime("%b %d, %Y")
    try:
        return failure._replace(retry_at=time.mktime(time.strptime(f"{day} {found[3]}", "%b %d, %Y %I:%M %p")) + 60)
    except (ValueError, OverflowError):
        return failure


class Rollout:
    def __init__(self, sessions: Path) -> None:
        self._sessions = sessions
        path = self._find()
        self._tail = FileTail(path, path.lstat().st_size) if path else None  # earlier attempts have been counted

    def _find(self) -> Path | None:
        try:
            return next(self._sessions.glob("*/*/*/rollout-*.jsonl"), None)
        except OSError:
            return None

    def records(self) -> Iterator[Data]:
        """The records added since the last call."""
        if not self._tail and (path := self._find()):
            self._tail = FileTail(path)
        for line in self._tail.lines() if self._tail else ():
            yield Data.parse(line) or _too_long(line)


def _too_long(start: bytes) -> Data:
    """A very large patch is still a tool call."""
    return Data({"type": "response_item", "payload": {"type": "function_call"}} if CALL in start[:200] else None)
