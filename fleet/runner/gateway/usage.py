"""Reads what a response cost from its bytes as they go by, in each of the four wire formats."""

from collections.abc import Iterable
from typing import NamedTuple

from fleet.agents.data import Data
from fleet.agents.prices import Usage
from fleet.agents.stream import anthropic_usage
from fleet.runner.gateway.requests import WireFormat

LARGEST_EVENT = 16 * 2**20  # a larger one is passed on unread
BYTES_PER_TOKEN = 4  # for an estimate
_TEXT = ("text", "thinking", "partial_json", "content", "reasoning", "reasoning_content", "arguments")


class Served(NamedTuple):
    """What one response held."""

    model: str = ""
    usage: Usage = Usage()
    searches: int = 0
    others: tuple[tuple[str, Usage], ...] = ()  # the parts of `usage` that other models served, such as an advisor
    is_estimate: bool = False
    lacks_usage: bool = False  # the model finished, and the vendor said nothing of it

    @property
    def own_usage(self) -> Usage:
        """The part of `usage` that the response's own model served."""
        others = _sum(usage for _, usage in self.others)
        return Usage(*(max(whole - part, 0) for whole, part in zip(self.usage, others, strict=True)))


class EventSplitter:
    """Splits a body into JSON texts, in bounded memory: one for each server-sent event, or else the whole body."""

    def __init__(self) -> None:
        self.skipped = 0  # bytes of events that were too large
        self._is_stream: bool | None = None  # known from the first byte, since some servers name no content type
        self._rest = bytearray()  # a line that has not ended
        self._data: list[bytes] = []  # the lines of an event that has not ended
        self._size = 0  # of all that has come of this event, kept or not
        self._line_is_empty = True

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._is_stream is None and (start := chunk.lstrip()):
            self._is_stream = start[:1] not in b"{["
        if not self._is_stream:
            self._keep(chunk)
            return []
        events = []
        *lines, last = chunk.split(b"\n")
        for line in lines:
            self._keep(line)
            if self._line_is_empty:
                events += self.finish()
            else:
                self._end_line()
        self._keep(last)
        return events

    def finish(self) -> list[bytes]:
        """Return the event that has begun, if any."""
        if self._is_stream:
            self._end_line()
        text = b"\n".join(self._data) if self._is_stream else bytes(self._rest)
        is_whole = self._size <= LARGEST_EVENT
        self.skipped += 0 if is_whole else self._size
        self._rest, self._data, self._size = bytearray(), [], 0
        return [text] if text and is_whole else []

    def _keep(self, piece: bytes) -> None:
        self._size += len(piece)
        self._line_is_empty &= not piece.strip()
        if self._size <= LARGEST_EVENT:
            self._rest += piece

    def _end_line(self) -> None:
        if (line := self._rest.strip()).startswith(b"data:"):
            self._data.append(bytes(line[5:]))
        self._rest, self._line_is_empty = bytearray(), True


class UsageReader:
    """Follows one successful response. No input makes it raise, or grow without bound."""

    def __init__(self, format: WireFormat) -> None:
        self.served = Served()  # as far as the vendor has said
        self.has_ended = False  # a client may ask again as soon as it has seen that
        readers = {"messages": self._messages, "responses": self._responses, "chat": self._chat, "gemini": self._gemini}
        self._read = readers[format]
        self._events = EventSplitter()
        self._is_complete = False  # the model has stopped, so a usage that is reported is the final one
        self._failed = False
        self._written = 0  # characters that the model has been seen to write
        self._unread = 0  # bytes, until an event has been understood

    def feed(self, chunk: bytes, is_last: bool) -> None:
        """Take the next bytes of the body."""
        self._unread += len(chunk) if self._unread >= 0 else 0
        self.has_ended |= is_last
        for text in self._events.feed(chunk) + (self._events.finish() if is_last else []):
            self.has_ended |= text.strip() == b"[DONE]"
            whole = Data.parse(text)
            for event in whole.items if isinstance(whole.value, list) else [whole] * bool(whole.table):
                self._unread = -1
                self._failed |= bool(event["error"] or event["response"]["error"]) or event["type"].text == "error"
                self._read(event)

    def total(self, sent: Usage) -> Served:
        """Return what the ended response cost. Where the vendor did not say, estimate it, with `sent` as its input."""
        reported = self.served.usage
        if self._is_complete and any(reported):
            return self.served
        if self._failed and not self._written:
            return self.served
        written = self._written + self._events.skipped + max(self._unread, 0) * (not self._events.skipped)
        output = max(reported.output, written // BYTES_PER_TOKEN)
        usage = (reported if reported.sent else sent)._replace(output=output)
        return self.served._replace(usage=usage, is_estimate=True, lacks_usage=self._is_complete)

    def _report(self, model: Data, usage: Usage, searches: int = 0) -> None:
        """Take in a report. Its counts are totals so far, and it may leave some out."""
        before = self.served
        self.served = Served(model.text or before.model, usage if any(usage) else before.usage, searches, before.others)

    def _messages(self, event: Data) -> None:
        message = event["message"] or event
        usage, before = message["usage"], self.served.usage
        if usage:
            # The figures at the top leave out the vendor's compactions and advisors, which `iterations` lists.
            parts = [(part["model"].text, anthropic_usage(part)) for part in usage["iterations"].items]
            now = Usage(*map(max, anthropic_usage(usage, before), _sum(part for _, part in parts)))
            searches = max(usage["server_tool_use"]["web_search_requests"].count, self.served.searches)
            self._report(message["model"], now, searches)
            if others := tuple(part for part in parts if part[0] not in ("", self.served.model)):
                self.served = self.served._replace(others=others)
        self._is_complete |= bool(usage) and event["type"].text != "message_start"
        self._written += _written_in(event["delta"], *event["content"].items)

    def _responses(self, event: Data) -> None:
        response = event["response"] or event
        usage = response["usage"]
        self._report(response["model"], _openai_usage(usage, "input", "output"))
        self._is_complete |= bool(usage)
        self._written += len(event["delta"].text)

    def _chat(self, event: Data) -> None:
        choices = event["choices"].items
        usage = next(filter(None, (part["usage"] for part in (event, event["x_groq"], *choices))), Data())
        self._report(event["model"], _openai_usage(usage, "prompt", "completion"))
        self._is_complete |= any(choice["finish_reason"] for choice in choices) or (bool(usage) and not choices)
        for said in (choice["delta"] or choice["message"] for choice in choices):
            self._written += _written_in(said, *(call["function"] for call in said["tool_calls"].items))

    def _gemini(self, event: Data) -> None:
        usage, candidates = event["usageMetadata"], event["candidates"].items
        cached = usage["cachedContentTokenCount"].count
        fresh = max(usage["promptTokenCount"].count - cached, 0) + usage["toolUsePromptTokenCount"].count
        output = usage["candidatesTokenCount"].count + usage["thoughtsTokenCount"].count
        self._report(event["modelVersion"], Usage(fresh, output, cached))
        self._is_complete |= any(each["finishReason"] for each in candidates) or bool(
            event["promptFeedback"]["blockReason"]
        )
        self._written += _written_in(*(part for each in candidates for part in each["content"]["parts"].items))


def _openai_usage(usage: Data, sent: str, written: str) -> Usage:
    """Return the usage in one of OpenAI's two APIs, which have different words for what was sent and written."""
    total, details = usage[f"{sent}_tokens"].count, usage[f"{sent}_tokens_details"]
    read, cached = details["cached_tokens"].count, details["cache_write_tokens"].count
    # Some vendors leave reasoning out of the output, and not out of the total.
    output = max(usage[f"{written}_tokens"].count, usage["total_tokens"].count - total)
    return Usage(max(total - read - cached, 0), output, read, cached)


def _sum(parts: Iterable[Usage]) -> Usage:
    return Usage(*map(sum, zip(*parts, strict=True)))


def _written_in(*parts: Data) -> int:
    return sum(len(part[key].text) for part in parts for key in _TEXT)
