"""Reads `opencode run --format json`, and the events that fleet's plugin prints among its own."""

import time
from collections.abc import Collection, Iterable

from fleet.agents.failures import http_error
from fleet.agents.prices import Usage
from fleet.agents.provider import Conclusion, Event, Request
from fleet.agents.stream import Data, StreamReader, tool_call, tool_result

NO_PLUGIN = "opencode did not load fleet's plugin, which confines its tools; install a version that fleet supports"


class OpencodeReader(StreamReader):
    def __init__(
        self, request: Request, priced: Collection[str], subscription: bool = False, notes: Iterable[str] = ()
    ) -> None:
        super().__init__(request, subscription, notes)
        self._priced = priced  # by the user, so that a cost of 0 means free and not unknown
        self._model = ""
        self._said = ""  # in the response under way
        self._called = False  # that response has asked for a tool
        self._under_way = Data()  # and its usage so far

    def read(self, event: Data) -> list[Event]:
        part = event["part"]
        match event["type"].text:
            case "request":
                self._model = event["model"].text
                if self._request.resume:
                    self.session = event["sessionID"].text or None
            case "step_start" if not self._model:
                events, self.hopeless = self.fail(Conclusion("failed", NO_PLUGIN)), True
                return events
            case "step_start":
                self.recover()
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
                self._under_way = part
            case "step_finish":
                return self._response(part)
            case "retry":
                failure = _diagnose(event["message"].text, event["status"].count, event["wait"].number)
                self.hopeless |= failure.cause != "failed"
                return self.fail(failure)
            case "error":
                name, details = event["error"]["name"].text, event["error"]["data"]
                failure = http_error(details["statusCode"].count, details["message"].text or name)
                return self.fail(failure._replace(cause="login") if name == "ProviderAuthError" else failure)
            case "idle":
                self.finished = True
        return []

    def _meter(self, part: Data) -> None:
        self._under_way = Data()
        tokens, cache, cost = part["tokens"], part["tokens"]["cache"], part["cost"].number
        output = tokens["output"].count + tokens["reasoning"].count
        usage = Usage(tokens["input"].count, output, cache["read"].count, cache["write"].count)
        self.charge(usage, cost if cost or self._model in self._priced else self._prices.cost(self._model, usage))

    def _response(self, part: Data) -> list[Event]:
        self._meter(part)
        called, self._called, self._said = self._called, False, ""
        if called or part["reason"].text == "tool-calls":
            self.turns += 1
        elif part["reason"].text != "stop":
            return self.fail(Conclusion("failed", f"the model's answer was cut short ({part['reason'].text})"))
        elif not self.hopeless:
            self.succeed()
        return []

    def conclude(self, exit_code: int | None, stderr: str) -> Conclusion:
        self._meter(self._under_way)  # stopped during a response or its tools
        return super().conclude(exit_code, stderr)


def _diagnose(message: str, status: int, wait: float) -> Conclusion:
    failure = http_error(status, message)
    return failure._replace(retry_at=time.time() + wait) if wait and failure.cause == "rate_limit" else failure
