"""Reads `pi --mode json`. Pi exits 0 after an API error, so only its last message tells how it went."""

from fleet.agents.api_errors import diagnose
from fleet.agents.data import Data
from fleet.agents.prices import Usage
from fleet.agents.provider import Conclusion, Event
from fleet.agents.stream import SelfPricedReader, tool_call, tool_result
from fleet.base.text import plain


class PiReader(SelfPricedReader):
    """Charges each response as pi prices it, and takes the outcome from the last."""

    _under_way = Data()  # the usage of a response that has begun

    def read(self, event: Data) -> list[Event]:
        message = event["message"]
        match event["type"].text, message["role"].text:
            case "session", _:
                self._id = event["id"].text or None
                self.session = self._id if self._request.resume else None
            case "message_start", "assistant":
                self._model, self._under_way = message["model"].text, message["usage"]
            case "message_end", "assistant":
                self._model = message["model"].text
                self._meter(message["usage"])
                return self._response(message)
            case "tool_execution_end", _:
                return tool_result(event["result"]["content"].prose, bool(event["isError"]))
            case "compaction_end", _:
                self._meter(event["result"]["usage"])
            case "agent_settled", _:
                self.finished = True
        return []

    def _meter(self, reported: Data) -> None:
        self._under_way = Data()
        usage = Usage(*(reported[kind].count for kind in ("input", "output", "cacheRead", "cacheWrite")))
        self.charge_as_reported(usage, reported["cost"]["total"].number)

    def _response(self, message: Data) -> list[Event]:
        stop = message["stopReason"].text
        if stop in ("error", "aborted"):
            return self.fail_early(diagnose(message["errorMessage"].text))
        self.recover()
        self.session = self._id
        said = message["content"].prose
        self.message = said or self.message
        events = [Event("say", said)] if said else []
        calls = [block for block in message["content"].items if block["type"].text == "toolCall"]
        if calls:
            self.turns += 1
        elif stop == "stop":
            self.succeed()
        else:
            events += self.fail(Conclusion("failed", f"the model's answer was cut short ({stop})"))
        return events + [tool_call(call["name"].text, call["arguments"]) for call in calls]

    def conclude(self, exit_code: int | None, stderr: str) -> Conclusion:
        self._meter(self._under_way)  # the input of an interrupted response is paid for too
        if "No API key found" in stderr and not self._model:
            self.fail(Conclusion("login", plain(stderr).strip().partition("\n")[0]))
        return super().conclude(exit_code, stderr)
