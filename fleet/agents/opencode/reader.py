"""Reads `opencode run --format json`, and the events that fleet's plugin prints among its own.

The plugin's (`request`, `usage`, `tool_start`, `retry`, `idle` and `subagent_*`) can be far ahead of opencode's.
"""

import time
from collections import deque
from collections.abc import Mapping

from fleet.agents.api_errors import http_error
from fleet.agents.data import Data
from fleet.agents.prices import Price, Usage
from fleet.agents.provider import Conclusion, Event, Request
from fleet.agents.stream import SelfPricedReader, tool_call, tool_result

NO_PLUGIN = "opencode did not load fleet's plugin, which confines its tools; install a version that fleet supports"


class OpencodeReader(SelfPricedReader):
    """Charges a response when opencode reports it or, if it never does, by the usage that the plugin saw."""

    def __init__(self, request: Request, priced: Mapping[str, Price], subscription: bool = False) -> None:
        super().__init__(request, priced, subscription)
        self._said = ""  # in the response under way
        self._called = False  # that response has asked for a tool
        self._unpaid: deque[Data] = deque(maxlen=100)  # the usage of responses that opencode has yet to report
        self._delegated: dict[tuple[str, int], Data] = {}  # the same for subagents, by session and response
        self._streaming = False  # the last of those answers the latest request
        self._idle = False  # the plugin has said its last
        self._answered = False  # and so has opencode

    def read(self, event: Data) -> list[Event]:
        events = self._read(event)
        self.finished = self._idle and self._answered
        return events

    def _read(self, event: Data) -> list[Event]:
        part = event["part"]
        match event["type"].text:
            case "request":
                self._model, self._streaming = event["model"].text, False
                if self._request.resume:
                    self.session = event["sessionID"].text or None
            case "step_start" if not self._model:
                events, self.hopeless = self.fail(Conclusion("failed", NO_PLUGIN)), True
                return events
            case "step_start":
                self.recover()
                self._answered = False
                self.session = event["sessionID"].text or self.session
            case "text" if part["text"].text.strip() and not part["synthetic"]:
                self.message = self._said = f"{self._said[-1_000_000:]}\n\n{part['text'].text}".lstrip("\n")
                return [Event("say", part["text"].text)]
            case "tool_start":
                return [tool_call(event["tool"].text, event["input"])]
            case "tool_use":
                self._called, state = True, part["state"]
                return tool_result(state["output"].text or state["error"].text, state["status"].text == "error")
            case "usage":
                if self._streaming and self._unpaid:
                    self._unpaid.pop()
                self._unpaid.append(part)
                self._streaming = True
            case "step_finish":
                return self._response(part)
            case "subagent_usage" if len(self._delegated) < 1000:
                self._delegated[event["session"].text, event["response"].count] = part
            case "subagent_step":
                if seen := next((key for key in self._delegated if key[0] == event["session"].text), None):
                    del self._delegated[seen]
                self._meter(part)
                self.turns += 1
            case "retry":
                if self._streaming and not event["subagent"]:
                    self._streaming = False
                    if self._unpaid:  # it broke off, and opencode will never report it
                        self._meter(self._unpaid.pop())
                failure = http_error(event["status"].count, event["message"].text)
                if failure.cause == "rate_limit" and (wait := event["wait"].number):
                    failure = failure._replace(retry_at=time.time() + wait)
                return self.fail_early(failure)
            case "error":
                self._answered = True
                name, details = event["error"]["name"].text, event["error"]["data"]
                body = details["responseBody"].text  # which has the error's code too
                said = body if Data.parse(body)["error"]["message"].text else details["message"].text
                failure = http_error(details["statusCode"].count, said or name)
                return self.fail(failure._replace(cause="login") if name == "ProviderAuthError" else failure)
            case "idle":
                self._idle = True
        return []

    def _meter(self, part: Data) -> None:
        tokens, cache, cost = part["tokens"], part["tokens"]["cache"], part["cost"].number
        output = tokens["output"].count + tokens["reasoning"].count
        usage = Usage(tokens["input"].count, output, cache["read"].count, cache["write"].count)
        self.charge_as_reported(usage, cost, part["model"].text)

    def _response(self, part: Data) -> list[Event]:
        if self._unpaid:
            self._unpaid.popleft()
        self._meter(part)
        self._answered = not self._called and part["reason"].text != "tool-calls"
        self._called, self._said = False, ""
        if not self._answered:
            self.turns += 1
        elif part["reason"].text != "stop":
            return self.fail(Conclusion("failed", f"the model's answer was cut short ({part['reason'].text})"))
        elif not self.hopeless:
            self.succeed()
        return []

    def conclude(self, exit_code: int | None, stderr: str) -> Conclusion:
        while self._unpaid:  # stopped during a response or its tools
            self._meter(self._unpaid.popleft())
        while self._delegated:
            self._meter(self._delegated.popitem()[1])
        return super().conclude(exit_code, stderr)
