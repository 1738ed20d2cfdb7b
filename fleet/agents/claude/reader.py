"""Reads `claude --output-format stream-json --include-partial-messages`."""

import re
import time
from pathlib import Path

from fleet.agents.agent_cli import fallback
from fleet.agents.api_errors import ACCOUNT_STOPPED, diagnose
from fleet.agents.data import Data
from fleet.agents.prices import Prices, Usage
from fleet.agents.provider import Conclusion, Event, Request
from fleet.agents.stream import StreamReader, anthropic_usage, tool_call, tool_result
from fleet.agents.tails import FileTails


class ClaudeReader(StreamReader):
    """Prices each response as it streams, and corrects the total by claude's own at the end."""

    def __init__(self, request: Request, subscription: bool = False, projects: Path | None = None) -> None:
        """`projects` holds the transcripts. The stream lacks subagents' output tokens, and a retried error's text."""
        super().__init__(request, subscription)
        self._own_transcript = projects and FileTails(projects, "*/*.jsonl")
        self._transcripts = FileTails(projects, "*/*/subagents/*.jsonl") if projects and request.subagents else None
        self._delegated: dict[str, Usage] = {}  # each of their responses, as charged so far
        self.poll_seconds = 0.2 if self._transcripts else None
        self.prices = Prices(unlisted=request.price, relatives=earlier_releases)
        self._usage = Usage()  # of the latest response, as charged so far
        self._response = ""  # that response's id
        self._said_in = ""  # the id of the response that `message` is from
        self._turn_in = ""  # the id of the latest response that counted as a turn
        self._streamed = False
        self._resets_at: float | None = None
        self._plan_resets = False  # that is the end of a subscription's window, which needs no extra usage
        self._retried = 0  # the status of the latest error that it was to retry
        self._last_limit = ""  # the text of the latest 429 in its transcript

    def read(self, event: Data) -> list[Event]:
        match event["type"].text, event["subtype"].text:
            case "system", "init":
                if self._request.resume:
                    self.session = event["session_id"].text or None
                self.prices.rates(model := event["model"].text)
                if other := self.prices.stand_ins.get(model):
                    return [Event("note", f"{model} is priced like {other} until claude gives its own figure")]
            case "system", "api_retry":
                return self._retry(event)
            case "rate_limit_event", _:
                limit = event["rate_limit_info"]
                self._resets_at = limit["resetsAt"].number if limit["status"].text == "rejected" else None
                self._plan_resets = limit["rateLimitType"].text.startswith(("five_hour", "seven_day"))
            case "stream_event", _ if not event["parent_tool_use_id"]:
                self._stream(event["event"])
            case "assistant", _ if event["parent_tool_use_id"]:
                calls = (block for block in event["message"]["content"].items if block["type"].text == "tool_use")
                return [tool_call(block["name"].text, block["input"]) for block in calls]
            case "assistant", _ if event["message"]["model"].text != "<synthetic>":
                self.session = event["session_id"].text or self.session
                return self._assistant(event["message"])
            case "user", _:
                blocks = [block for block in event["message"]["content"].items if block["tool_use_id"]]
                return [e for b in blocks for e in tool_result(b["content"].prose, bool(b["is_error"]))]
            case "result", _:
                return self._result(event)
        return []

    def poll(self) -> list[Event]:
        for _, line in self._transcripts.lines() if self._transcripts else ():
            message = Data.parse(line)["message"]
            id, model = message["id"].text, message["model"].text
            if message["usage"] and model != "<synthetic>":
                self._delegated[id] = self._charge_more(model, self._delegated.get(id, Usage()), message["usage"])
                self.turns += bool(message["stop_reason"])
        return super().poll()

    def _stream(self, event: Data) -> None:
        if event["type"].text == "message_start":
            self._begin(event["message"], streamed=True)
        elif event["type"].text == "message_delta":
            self._meter(event["usage"])
            if event["delta"]["stop_reason"].text == "tool_use":
                self._count_turn()

    def _begin(self, message: Data, *, streamed: bool) -> None:
        self.recover()
        self._response, self._model = message["id"].text, message["model"].text
        self._usage, self._streamed = Usage(), streamed
        self._meter(message["usage"])

    def _meter(self, usage: Data) -> None:
        self._usage = self._charge_more(self._model, self._usage, usage)

    def _charge_more(self, model: str, before: Usage, usage: Data) -> Usage:
        """Charge for what is new in a response's usage, and return all of it."""
        total = anthropic_usage(usage, before)
        old, new = (self.prices.cost(model, tokens) for tokens in (before, total))
        more = Usage(*(now - then for now, then in zip(total, before, strict=True)))
        self.charge(more, None if old is None or new is None else new - old)
        return total

    def _count_turn(self) -> None:
        if self._turn_in != self._response:
            self._turn_in = self._response
            self.turns += 1

    def _assistant(self, message: Data) -> list[Event]:
        if message["id"].text != self._response:  # after a broken stream, claude asks again without streaming
            self._begin(message, streamed=False)
        events = []
        for block in message["content"].items:
            if text := block["text"].text:
                self.message = (self.message if self._said_in == self._response else "")[-1_000_000:] + text
                self._said_in = self._response
                events.append(Event("say", text))
            elif block["type"].text == "tool_use":
                events.append(tool_call(block["name"].text, block["input"]))
                if not self._streamed:
                    self._count_turn()
        return events

    def _retry(self, event: Data) -> list[Event]:
        """Record an API error that claude will retry, and decide whether its retries are hopeless."""
        status, tries = event["error_status"].count, event["attempt"].count
        self._retried = status
        failure = diagnose(f"{status or 'no answer'} from the model provider: {event['error'].text}", status)
        if failure.cause == "rate_limit":
            wait = event["retry_delay_ms"].number / 1000
            if wait > 2 and tries == 1:  # longer than claude's own first back-off, so the provider asked for it
                failure = failure._replace(retry_at=time.time() + wait)
            # Claude turns to its fallback model after three overloads.
            self.hopeless |= status == 429 or not fallback(self._request) or tries > 3
        elif failure.cause == "login":
            self.hopeless |= tries > 1  # its first retry asks an apiKeyHelper for a new key
        return self.fail(failure)

    def _result(self, event: Data) -> list[Event]:
        self.finished = True
        self.poll()
        self._transcripts = None  # claude's own total covers whatever they have yet to show
        self._settle(event)
        subtype, said = event["subtype"].text, event["result"].text
        answered = event["stop_reason"].text == "end_turn" and self._said_in == self._response != ""
        if subtype == "error_max_budget_usd" and not answered:
            return self.fail(Conclusion("budget", self._request.at_cap))
        if subtype == "error_max_turns":
            return self.fail(Conclusion("turns", self._request.at_max_turns))
        if event["is_error"] and subtype != "error_max_budget_usd":
            if event["terminal_reason"].text.startswith("aborted"):
                return self.fail(Conclusion("failed", "interrupted"))
            errors = "; ".join(error.text for error in event["errors"].items)
            return self._refused(diagnose(said or errors, event["api_error_status"].count))
        if not self._response:
            return self.fail(Conclusion("failed", f"claude never asked the model. {said}"))
        self.message = said or self.message
        self.succeed()
        return []

    def _refused(self, failure: Conclusion) -> list[Event]:
        """Record an API error whose text is known, with the reset time that claude gave apart from it."""
        if self._resets_at and self._plan_resets and failure.reason.startswith(ACCOUNT_STOPPED):
            failure = Conclusion("rate_limit", failure.reason.partition(": ")[2])
        if failure.cause == "rate_limit" and self._resets_at:
            failure = failure._replace(retry_at=self._resets_at)
        return self.fail(failure)

    def conclude(self, exit_code: int | None, stderr: str) -> Conclusion:
        if self._own_transcript and self.hopeless and self._retried == 429:
            lines = (line for _, line in self._own_transcript.lines() if b'"api_error"' in line)
            for error in (Data.parse(line)["error"] for line in lines):
                if error["status"].count == 429:
                    self._last_limit = error["message"].text
            if self._last_limit and self._outcome:
                failure = diagnose(self._last_limit, 429)
                waits = failure.cause == "rate_limit"
                self._refused(
                    failure._replace(retry_at=self._outcome.retry_at or failure.retry_at) if waits else failure
                )
        return super().conclude(exit_code, stderr)

    def _settle(self, result: Data) -> None:
        """Correct the cost by claude's own, which includes requests that the stream omits, such as compactions."""
        estimated = bool(self.prices.stand_ins and self._response)
        if any(model["costBasis"].text == "unknown" for model in result["modelUsage"].items):  # it made up a price
            self.cost = None if estimated else self.cost
            return
        if result["model_usage_since_last_result"]:
            own = sum(model["costUSD"].number for model in result["model_usage_since_last_result"].items)
        else:  # after a resume the total includes earlier jobs, though not one that was killed outright
            own = result["total_cost_usd"].number - (self._request.resume.cost if self._request.resume else 0)
        if own > (0 if estimated else self.cost or 0):
            self.cost = own


def earlier_releases(model: str) -> list[str]:
    """Return the earlier models of the same family and generation, newest first.

    Their prices stand in, since `sonnet` often means a model that is newer than the price list.
    """
    if not (found := re.search(r"(claude-[a-z]+-[0-9]+)-([0-9]{1,2})\b", model)):
        return []
    return [*(f"{found[1]}-{minor}" for minor in range(int(found[2]) - 1, 0, -1)), found[1]]
