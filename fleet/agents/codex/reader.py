"""Reads `codex exec --json`, and codex's rollout file: the only place where it reports usage as it goes."""

import re
import time
from pathlib import Path

from fleet.agents.api_errors import diagnose
from fleet.agents.data import Data
from fleet.agents.prices import Usage
from fleet.agents.provider import Conclusion, Event, Request
from fleet.agents.stream import StreamReader, tool_call, tool_result
from fleet.agents.tails import FileTails

CALLS = ("function_call", "custom_tool_call", "local_shell_call", "tool_search_call")
THREAD = re.compile("[0-9a-f-]{36}")  # given anything else to resume, codex starts afresh
SHELL = re.compile(r"""\S*sh -l?c (['"]?)(.*)\1""", re.DOTALL)
RETRYING = re.compile(r"Reconnecting\.\.\. \d+/\d+ \((.*)\)", re.DOTALL)
TRY_AGAIN = re.compile(r"try again at (?:(\w{3} \d\d?)\w\w(, \d{4}) )?(\d\d?:\d\d [AP]M)", re.IGNORECASE)
CALL = b'_call"'  # how the type of every kind of tool call ends


class CodexReader(StreamReader):
    """Takes events from stdout, and usage and turns from the rollouts below `sessions`: one for each agent."""

    poll_seconds = 0.2

    def __init__(self, request: Request, sessions: Path, subscription: bool = False) -> None:
        super().__init__(request, subscription)
        self._rollouts = FileTails(sessions, "*/*/*/rollout-*.jsonl")
        self._models: dict[Path, str] = {}
        self._subagents: set[Path] = set()
        self._calling: set[Path] = set()  # those in which the response under way has asked for a tool

    def read(self, event: Data) -> list[Event]:
        match event["type"].text:
            case "thread.started" if THREAD.fullmatch(event["thread_id"].text):
                self._id = event["thread_id"].text
            case "item.started":
                self.poll()
                return _started(event["item"])
            case "item.completed":
                return self._completed(event["item"])
            case "error":
                return self.fail_early(_diagnose(event["message"].text))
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
            case "error" if "bypass-hook-trust" not in item["message"].text:  # that is about the guard's hook
                return [Event("note", item["message"].text)]
        return []

    def poll(self) -> list[Event]:
        for rollout, line in self._rollouts.lines():
            record = _parse_record(line)
            payload = record["payload"]
            match record["type"].text:
                case "session_meta" if payload["parent_thread_id"]:
                    self._subagents.add(rollout)
                case "turn_context":
                    self._models[rollout] = payload["model"].text
                    self.prices.rates(payload["model"].text)
                case "response_item" if payload["type"].text in CALLS:
                    self._calling.add(rollout)
                case "token_usage_record":
                    usage, model = _usage(payload["usage"]), payload["model"].text or self._models.get(rollout, "")
                    self.charge(usage, self.prices.cost(model, usage))
                    self.turns += rollout in self._calling or rollout in self._subagents
                    self._calling.discard(rollout)
        if self.input_tokens or self._request.resume:
            self.session = self._id
        return super().poll()


def _parse_record(line: bytes) -> Data:
    """Parse a line of the rollout. A patch so large that its line was cut still counts as a tool call."""
    if record := Data.parse(line):
        return record
    return Data({"type": "response_item", "payload": {"type": "function_call"}} if CALL in line[:200] else None)


def _started(item: Data) -> list[Event]:
    match item["type"].text:
        case "command_execution":
            wrapped = SHELL.fullmatch(item["command"].text)
            return [tool_call("shell", Data(wrapped[2]) if wrapped else item["command"])]
        case "mcp_tool_call":
            return [tool_call(item["tool"].text, item["arguments"])]
        case "collab_tool_call":
            return [tool_call(item["tool"].text, item["prompt"])]
        case "file_change":
            return [tool_call("apply_patch", Data(", ".join(c["path"].text for c in item["changes"].items)))]
    return []


def _usage(usage: Data) -> Usage:
    """Convert codex's usage, which counts cached tokens among the input tokens."""
    read, written = usage["cached_input_tokens"].count, usage["cache_write_input_tokens"].count
    return Usage(max(usage["input_tokens"].count - read - written, 0), usage["output_tokens"].count, read, written)


def _diagnose(message: str) -> Conclusion:
    """Classify an error. Codex gives a usage limit's end in local time, to the minute, with a date unless today."""
    retrying = RETRYING.fullmatch(message)
    failure = diagnose(retrying[1] if retrying else message, 400 if message.startswith("{") else 0)  # a 400's bare body
    found = TRY_AGAIN.search(failure.reason)
    if failure.cause != "rate_limit" or not found:
        return failure
    day = found[1] + found[2] if found[1] else time.strftime("%b %d, %Y")
    try:
        return failure._replace(retry_at=time.mktime(time.strptime(f"{day} {found[3]}", "%b %d, %Y %I:%M %p")) + 60)
    except (ValueError, OverflowError):
        return failure
