"""Reads `gemini --output-format stream-json`, and its local telemetry file for usage and errors."""

from collections.abc import Iterator
from pathlib import Path

from fleet.agents.api_errors import diagnose, http_error, is_final
from fleet.agents.data import Data
from fleet.agents.prices import Usage
from fleet.agents.provider import Conclusion, Event, Request
from fleet.agents.stream import StreamReader, tool_call, tool_result
from fleet.agents.tails import LINE_LIMIT, FileTail
from fleet.base.text import last_line

MESSAGE_LIMIT = 8_000_000  # characters
EXIT_LOGIN = 41


class GeminiReader(StreamReader):
    """Takes events from stdout, and each request's usage or error from the telemetry file `usage`."""

    poll_seconds = 0.2

    def __init__(self, request: Request, usage: Path, subscription: bool = False) -> None:
        super().__init__(request, subscription)
        self._tail = FileTail(usage)
        self._record = bytearray()  # the lines so far of one indented JSON object
        self._saying = ""  # text comes in pieces
        self._calling = False  # the latest event was a tool call
        self._asked = 0  # responses that asked for a tool
        self._paid = 0  # responses whose usage is known, which is up to a second later
        self._delegated = 0  # the responses of subagents
        self._total = Usage()  # by its own account, at the end
        self._trouble = ""
        self._status = 0  # of the latest request, if it failed

    def read(self, event: Data) -> list[Event]:
        kind = event["type"].text
        if kind == "message" and event["role"].text == "assistant":
            self.recover()
            self._saying = self._saying[-MESSAGE_LIMIT:] + event["content"].text
            self.message, self._trouble = self._saying, ""
            return []
        events, self._saying = [Event("say", self._saying)] if self._saying.strip() else [], ""
        match kind:
            case "init":
                self._id = event["session_id"].text or None
                self.prices.rates(event["model"].text)
            case "tool_use":
                self.recover()
                self._asked += not self._calling
                self._calling, self._trouble = True, ""
                events.append(tool_call(event["tool_name"].text, event["parameters"]))
            case "tool_result":
                self._calling = False
                events += tool_result(event["output"].text or event["error"]["message"].text, bool(event["error"]))
            case "error":  # it has given up, as on a loop, but will call that a success
                self._trouble = event["message"].text
                events.append(Event("note", self._trouble))
            case "result":
                events += self.poll() + self._result(event)
        return events

    def _result(self, event: Data) -> list[Event]:
        self.finished = True
        self._total = Usage(event["stats"]["input_tokens"].count, event["stats"]["output_tokens"].count)
        if event["status"].text != "success":
            if self.hopeless:  # the file has told of this error already, and with its status
                return []
            return self.fail(diagnose(event["error"]["message"].text or self._trouble, self._status))
        if self._trouble or not self._total.sent + self._asked + len(self.message):
            return self.fail(Conclusion("failed", self._trouble or "gemini never asked the model"))
        self.succeed()
        return []

    def poll(self) -> list[Event]:
        events = []
        for record in self._records():
            main = record["role"].text in ("main", "")  # not a side request, such as a web search or a summary
            match record["event.name"].text:
                case "gemini_cli.api_response":
                    usage = _usage(record)
                    self.charge(usage, self.prices.cost(record["model"].text, usage))
                    self._paid += main
                    self._status = 0
                    self._delegated += record["role"].text == "subagent"
                case "gemini_cli.api_error" if (
                    main or record["role"].text == "subagent"
                ) and self._outcome != Conclusion("ok"):
                    self._status = record["status_code"].count
                    failure = http_error(self._status, record["error"].text)
                    if failure.cause != "failed" or is_final(failure.reason):
                        events += self.fail_early(failure)
                    elif self.finished and 400 <= self._status < 500:  # its result came first, and had no status
                        self.fail(failure)
        self.turns = min(self._asked, self._paid) + self._delegated
        if self._asked or self._paid or self._request.resume:
            self.session = self._id
        return events + super().poll()

    def _records(self) -> Iterator[Data]:
        for line in self._tail.lines():
            if line == b"{\n":
                self._record.clear()
            if len(self._record) < LINE_LIMIT:
                self._record += line
            if line == b"}\n":
                yield Data.parse(bytes(self._record))["attributes"]
                self._record.clear()

    def conclude(self, exit_code: int | None, stderr: str) -> Conclusion:
        self.poll()
        if self._total.sent > self.input_tokens:  # the file misses a request, so there is no true price
            missing = Usage(self._total.sent - self.input_tokens, max(self._total.output - self.output_tokens, 0))
            self.charge(missing, None)
        if exit_code == EXIT_LOGIN and not self._outcome:
            self.fail(Conclusion("login", last_line(stderr)))
        return super().conclude(exit_code, stderr)


def _usage(record: Data) -> Usage:
    """Convert gemini's usage, which counts cached tokens among the input, and thoughts apart from the output."""
    kinds = ("input", "cached_content", "tool", "output", "thoughts")
    sent, cached, tool, output, thoughts = (record[f"{kind}_token_count"].count for kind in kinds)
    return Usage(max(sent - cached, 0) + tool, output + thoughts, cached)
