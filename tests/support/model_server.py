"""A scripted model on loopback, for driving the real agent CLIs. It speaks the Anthropic Messages API,
OpenAI's Responses and Chat Completions APIs, and the Gemini API.

    with ModelServer() as server:
        server.script(Step(tools=[Call("Bash", {"command": "ls"})]), Step("Done."), marker="worker-a")
        ...
        assert "Bash" in server.requests("worker-a")[0].tools

Each request takes the next step of its script, and the last step repeats. A function in a step's place chooses
the step from the request.

It can also pose as the vendors, over TLS, behind what looks like the user's proxy:

    environ |= server.pose_as("api.anthropic.com", folder=home)
"""

import contextlib
import itertools
import json
import threading
from collections.abc import Mapping, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from fleet.runner.gateway import certificates

ERRORS = {400: "invalid_request_error", 401: "authentication_error", 403: "permission_error"}
ERRORS |= {404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"}
IDS = itertools.count(1)


class Call(NamedTuple):
    name: str
    input: dict | str  # a string is the input of a free-form tool of the Responses API
    namespace: str | None = None


class Usage(NamedTuple):
    input: int = 100  # without the cached tokens
    output: int = 20
    cache_read: int = 0


class Step(NamedTuple):
    """One response: text, tool calls or both; or, with `status`, an HTTP error whose message is the text."""

    text: str | None = None
    tools: Sequence[Call] = ()
    usage: Usage = Usage()
    status: int = 200
    headers: Mapping[str, str] = {}
    error: Mapping[str, object] = {}  # more fields for the error object
    wait: threading.Event | None = None  # answer only once this is set

    def using(self, input=100, output=20, cache_read=0):
        return self._replace(usage=Usage(input, output, cache_read))


def hang():
    """A step that never answers."""
    return Step("Too late.", wait=threading.Event())


class Received(NamedTuple):
    marker: str | None  # of the script that answered
    path: str
    headers: dict[str, str]  # names in lower case
    body: dict

    @property
    def text(self):
        """All the text in the request: instructions, prompt and tool results."""
        return "\n".join(_strings(self.body))

    @property
    def key(self):
        key = self.headers.get("x-api-key") or self.headers.get("x-goog-api-key")
        return key or self.headers.get("authorization", "").removeprefix("Bearer ")

    @property
    def tools(self):
        """The names of the tools on offer."""
        extra = [tool for item in self.body.get("input", []) for tool in item.get("tools", [])]
        return set(_tool_names([*self.body.get("tools", []), *extra]))


def _tool_names(tools):
    for tool in tools:
        if tool.get("type") == "namespace":
            yield from _tool_names(tool["tools"])
        elif "functionDeclarations" in tool:
            yield from _tool_names(tool["functionDeclarations"])
        else:
            yield tool.get("function", tool).get("name") or tool["type"]


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _messages(step, model):
    blocks = [] if step.text is None else [({"type": "text", "text": ""}, {"type": "text_delta", "text": step.text})]
    for call in step.tools:
        start = {"type": "tool_use", "id": f"toolu_{next(IDS)}", "name": call.name, "input": {}}
        blocks.append((start, {"type": "input_json_delta", "partial_json": json.dumps(call.input)}))
    # As in the real API, the first event holds a placeholder for the output count.
    usage = {"input_tokens": step.usage.input, "cache_read_input_tokens": step.usage.cache_read}
    usage |= {"cache_creation_input_tokens": 0, "output_tokens": 1}
    message = {"id": f"msg_{next(IDS)}", "type": "message", "role": "assistant", "model": model}
    yield {
        "type": "message_start",
        "message": {**message, "content": [], "stop_reason": None, "usage": usage},
    }
    for index, (start, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    delta = {"stop_reason": "tool_use" if step.tools else "end_turn", "stop_sequence": None}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": step.usage.output}}
    yield {"type": "message_stop"}


def _responses(step, model):
    items = []
    if step.text is not None:
        content = [{"type": "output_text", "text": step.text, "annotations": []}]
        items.append({"type": "message", "id": f"msg_{next(IDS)}", "role": "assistant", "content": content})
    for call in step.tools:
        item = {"id": f"fc_{next(IDS)}", "call_id": f"call_{next(IDS)}", "name": call.name}
        if call.namespace:
            item["namespace"] = call.namespace
        if isinstance(call.input, str):
            items.append({**item, "type": "custom_tool_call", "input": call.input})
        else:
            items.append({**item, "type": "function_call", "arguments": json.dumps(call.input)})
    response = {"id": f"resp_{next(IDS)}", "model": model}
    yield {"type": "response.created", "response": response}
    for index, item in enumerate(items):
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    sent = step.usage.input + step.usage.cache_read
    usage = {"input_tokens": sent, "input_tokens_details": {"cached_tokens": step.usage.cache_read}}
    usage |= {"output_tokens": step.usage.output, "total_tokens": sent + step.usage.output}
    response = {**response, "status": "completed", "output": items, "usage": usage}
    yield {"type": "response.completed", "response": response}


def _chat(step, model):
    chunk = {"id": f"chatcmpl-{next(IDS)}", "object": "chat.completion.chunk", "model": model}
    delta = {"role": "assistant", "content": step.text or "", "tool_calls": []}
    for index, call in enumerate(step.tools):
        function = {"name": call.name, "arguments": json.dumps(call.input)}
        delta["tool_calls"].append({"index": index, "id": f"call_{next(IDS)}", "function": function})
    yield {**chunk, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    end = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if step.tools else "stop"}
    usage = {"prompt_tokens": step.usage.input + step.usage.cache_read, "completion_tokens": step.usage.output}
    usage |= {"prompt_tokens_details": {"cached_tokens": step.usage.cache_read}, "total_tokens": sum(step.usage)}
    yield {**chunk, "choices": [end], "usage": usage}


def _gemini(step, model):
    parts = [{"text": piece} for piece in (step.text[:2], step.text[2:])] if step.text else []
    parts += [{"functionCall": {"name": call.name, "args": call.input}} for call in step.tools]
    for part in parts[:-1]:
        yield {"candidates": [{"content": {"role": "model", "parts": [part]}}]}
    usage = {"promptTokenCount": step.usage.input + step.usage.cache_read, "candidatesTokenCount": step.usage.output}
    usage |= {"cachedContentTokenCount": step.usage.cache_read, "totalTokenCount": sum(step.usage)}
    last = {"content": {"role": "model", "parts": parts[-1:]}, "finishReason": "STOP"}
    yield {"candidates": [last], "usageMetadata": usage}


DIALECTS = {"messages": _messages, "responses": _responses, "completions": _chat}
DIALECTS |= dict.fromkeys(("streamGenerateContent", "generateContent"), _gemini)


def whole_answer(dialect, step, model):
    """A response that is not streamed."""
    first, *_, last = 2 * list(dialect(step, model))
    if dialect is _messages:
        content = [{"type": "text", "text": step.text}] * (step.text is not None)
        content += [
            {"type": "tool_use", "id": f"toolu_{next(IDS)}", "name": call.name, "input": call.input}
            for call in step.tools
        ]
        usage = first["message"]["usage"] | {"output_tokens": step.usage.output}
        stop = "tool_use" if step.tools else "end_turn"
        return first["message"] | {"content": content, "stop_reason": stop, "usage": usage}
    if dialect is _responses:
        return last["response"]
    if dialect is _chat:
        message = first["choices"][0]["delta"]
        message["tool_calls"] = [call | {"type": "function"} for call in message["tool_calls"]] or None
        choice = {"index": 0, "message": message, "finish_reason": last["choices"][0]["finish_reason"]}
        return last | {"object": "chat.completion", "created": 1, "choices": [choice]}
    last["candidates"][0]["content"]["parts"] = [
        part for event in dialect(step, model) for part in event["candidates"][0]["content"]["parts"]
    ]
    return last


def event_stream(events):
    return "".join(
        (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}\n\n" for event in events
    )


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    @property
    def protocol_version(self):
        return self.server.protocol

    def log_message(self, *args):
        pass

    def reply(self, status, kind, text, headers=None):
        with contextlib.suppress(OSError):  # the agent was stopped
            self.send_response(status)
            for name, value in {"content-type": kind, **(headers or {})}.items():
                self.send_header(name, value)
            self.send_header("content-length", str(len(text.encode())))
            self.end_headers()
            self.wfile.write(text.encode())

    def do_CONNECT(self):
        """Be the user's proxy, and then the vendor behind it."""
        self.server.tunnels.append(self.path)
        self.close_connection = True
        self.send_response(200 if self.path.rpartition(":")[0] in self.server.hosts else 403)
        self.end_headers()
        with contextlib.suppress(OSError), self.server.tls.wrap_socket(self.connection.dup(), server_side=True) as sock:
            _Handler(sock, self.client_address, self.server)

    def do_GET(self):
        page = self.server.pages.get(self.path)
        self.reply(404 if page is None else 200, "text/html", page or "")

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("content-length", 0)))
        dialect = DIALECTS.get(self.path.partition("?")[0].replace(":", "/").rpartition("/")[2])
        if dialect is None:
            return self.reply(404, "application/json", "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = json.loads(data)
        step = self.server.take(Received(None, self.path, headers, body))
        while step.wait and not step.wait.wait(0.05):
            if self.server.closing:
                return None
        if step.status != 200:
            kind = ERRORS.get(step.status, "api_error")
            error = {"type": "error", "error": {"type": kind, "message": step.text or kind, **step.error}}
            return self.reply(step.status, "application/json", json.dumps(error), step.headers)
        self.server.served.append(step)
        if not (body.get("stream") or ":stream" in self.path):
            answer = whole_answer(dialect, step, body.get("model"))
            return self.reply(200, "application/json", json.dumps(answer), step.headers)
        return self.reply(200, "text/event-stream", event_stream(dialect(step, body.get("model"))), step.headers)


class ModelServer(ThreadingHTTPServer):
    """Serves while it is open as a context manager."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages = {}  # path -> HTML, for GET requests
        self.served = []  # the steps that were answered with a 200
        self.tunnels = []  # each host:port that it was asked for as a proxy
        self.protocol = "HTTP/1.0"  # with 1.1, it keeps connections open
        self.hosts, self.tls = (), None
        self.closing = False
        self._scripts = {}
        self._received = []
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.closing = True
        self.shutdown()
        self._thread.join()
        self.server_close()

    def pose_as(self, *hosts, folder):
        """Answer for these hosts over TLS. Return the launcher's variables that lead there, and name its CA."""
        authority, self.tls = certificates.issue(hosts)
        self.hosts = hosts
        (folder / "vendor-ca.pem").write_text(authority)
        return {"HTTPS_PROXY": self.url, "NODE_EXTRA_CA_CERTS": str(folder / "vendor-ca.pem")}

    def script(self, *steps, marker=""):
        """Set the steps for requests that hold `marker`; with none, for all others.

        Of several markers in a request the earliest wins, so a hand-off may quote another worker's.
        """
        with self._changed:
            self._scripts[marker] = list(steps)

    def requests(self, marker=None):
        """The model requests so far: all, or those that one script answered."""
        with self._changed:
            return [request for request in self._received if marker in (None, request.marker)]

    def wait_for(self, count, marker=None):
        """Block until `count` requests have arrived."""
        with self._changed:
            arrived = self._changed.wait_for(lambda: len(self.requests(marker)) >= count, timeout=120)
        assert arrived, f"{len(self.requests(marker))} requests arrived, not {count}"

    def take(self, request):
        text = request.text
        with self._changed:
            found = [marker for marker in self._scripts if marker and marker in text]
            marker = min(found, key=lambda marker: (text.index(marker), -len(marker)), default="")
            self._received.append(request._replace(marker=marker))
            self._changed.notify_all()
            steps = self._scripts.get(marker) or [Step("No script matches this request.", status=400)]
            step = steps.pop(0) if len(steps) > 1 else steps[0]
        return step(request) if callable(step) else step
