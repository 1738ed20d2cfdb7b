"""Which of a job's requests may reach its model's endpoint. Decisions only: nothing here opens a connection."""

import functools
import json
import re
import zlib
from collections.abc import Iterator
from http import HTTPStatus
from typing import Literal, NamedTuple

from fleet.agents.data import Data

WireFormat = Literal["messages", "responses", "chat", "gemini"]
Table = dict[str, object]

LARGEST_BODY = 64 * 2**20  # above every vendor's own limit
_LARGEST_FILE = 6400  # bytes of text that cost about as much as an image, however large that is


class Refusal(Exception):
    """A request that the gateway answers itself. The message is a sentence or two that say what was refused."""

    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status  # no CLI retries a 400


class Operation(NamedTuple):
    """What a known path does."""

    format: WireFormat | None = None
    is_billed: bool = False
    needs_web: bool = False


class ModelRequest(NamedTuple):
    """What the gateway needs to know of a request to a model."""

    model: str
    streams: bool
    size: int  # in bytes, uncompressed, and with little for an image or a file in it


# A vendor's own prefix is words and then a version, as in /api/paas/v4. So it can hold no id of a stored object.
_PREFIX = r"/?(?:/[a-z]+){0,4}(?:/v\d[a-z\d]*(?:/openai)?)?"
_GEMINI_MODEL = r"/models/(?P<model>\w[\w.@:-]*(?:/\w[\w.@:-]*)*)"
_PATHS = {
    re.compile(f"{method} {_PREFIX}{path}", re.ASCII): operation
    for method, path, operation in (
        ("POST", "/messages", Operation("messages", is_billed=True)),
        ("POST", "/messages/count_tokens", Operation("messages")),
        ("POST", "/responses(?:/compact)?", Operation("responses", is_billed=True)),
        ("POST", "/responses/input_tokens", Operation("responses")),
        ("POST", "/alpha/search", Operation("responses", needs_web=True)),
        ("POST", "/chat/completions", Operation("chat", is_billed=True)),
        ("POST", _GEMINI_MODEL + ":(?:generate|(?P<streams>streamGenerate))Content", Operation("gemini", True)),
        ("POST", _GEMINI_MODEL + ":countTokens", Operation("gemini")),
        ("GET", r"/models(?:/\w[\w.-]*)?", Operation()),
        ("GET", "/api/claude_code/(?:settings|policy_limits)", Operation("messages")),
        ("GET", "/api/web/domain_info", Operation("messages", needs_web=True)),
        ("(?:GET|HEAD)", "/api/hello", Operation("messages")),
    )
}

# Names are compared in lower case and without `_`, since Google takes both googleSearch and google_search.
_WEB_TOOL = re.compile("web|(?<!tool)search|fetch|brows|urlcontext|retrieval|maps|mcp")
_WEB_OPTIONS = ("websearchoptions", "searchparameters", "enablesearch", "mcpservers", "plugins")
_WEB_MODEL = re.compile("-search|deep-research|:online|sonar|compound")
_ADDRESSES = ("url", "imageurl", "audiourl", "videourl", "fileurl", "fileuri", "filedata")
_FREE_FORM = ("parameters", "args", "response", "metadata", "citations", "annotations", "inputexamples")  # and schemas
_HOLDERS_OF_FILES = ("source", "imageurl", "audiourl", "videourl", "file", "filedata", "inlinedata", "inputaudio")
_TYPES_OF_FILES = ("image_url", "input_image", "input_audio", "input_file", "computer_screenshot")


def operation_of(method: str, path: str) -> Operation | None:
    """Return what a request does, if its path below the endpoint's base URL is a known one."""
    return next((each for pattern, each in _PATHS.items() if pattern.fullmatch(f"{method} {path}")), None)


def read_model_request(path: str, body: bytes, encoding: str, *, web: bool) -> ModelRequest:
    """Read a POST to a known path. Raises Refusal if it could not be counted, or would use the web without `web`."""
    text = _decompressed(body, encoding)
    try:
        fields = Data(json.loads(text, object_pairs_hook=_without_duplicates))
    except (ValueError, RecursionError):
        fields = Data()
    if not isinstance(fields.value, dict):
        raise Refusal("The gateway refused a request whose body is not a JSON object with each key once.")
    if fields["background"]:
        raise Refusal("The gateway refused a request to run in the background, whose cost it could not see.")
    in_path = re.search(_GEMINI_MODEL + r":(\w+)$", path)
    model = in_path["model"] if in_path else fields["model"].text
    objects = _objects_in(fields.table)
    files = [table for name, table in objects if name in _HOLDERS_OF_FILES or table.get("type") in _TYPES_OF_FILES]
    if not web and (use := next(_uses_of_the_web(fields.table, model, objects, files), None)):
        raise needs_research(use)
    streams = in_path[2].startswith("stream") if in_path else fields["stream"].value is True
    return ModelRequest(model[:200], streams, len(text) - sum(map(_excess_of, files)))


def needs_research(use: str) -> Refusal:
    return Refusal(f"The gateway refused {use}: only a `research` worker may have the vendor use the web.")


def _decompressed(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    stream = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)  # gzip or deflate
    try:
        text = stream.decompress(body, LARGEST_BODY)
    except zlib.error:
        text = b""
    if not stream.eof or stream.unused_data:
        raise Refusal(f"The gateway refused a request whose body it cannot read: its encoding is {encoding[:40]!r}.")
    return text


def _without_duplicates(pairs: list[tuple[str, object]]) -> Table:
    """Build an object, unless a key repeats: the vendor might take the value that the gateway did not."""
    table = dict(pairs)
    if len(table) < len(pairs):
        raise ValueError
    return table


def _uses_of_the_web(fields: Table, model: str, objects: list[tuple[str, Table]], files: list[Table]) -> Iterator[str]:
    """Yield each thing in a request that has the vendor search, fetch or connect on the job's behalf."""
    if _WEB_MODEL.search(model):
        yield f"the model {model[:100]!r}, which searches"
    yield from (f"the option {key!r}" for key, value in fields.items() if _plain(key) in _WEB_OPTIONS and _is_on(value))
    for name, table in objects:
        if name == "tools":
            kinds = (Data(value).text for key, value in table.items() if _plain(key) == "type")
            yield from (f"the tool {tool[:100]!r}" for tool in (*kinds, *table) if _WEB_TOOL.search(_plain(tool)))
        elif name == "networkpolicy" and table.get("type") != "disabled":
            yield "a container with a network"
    if any(map(_has_address, files)):
        yield "a file or an image that is given by its URL"


def _objects_in(fields: Table) -> list[tuple[str, Table]]:
    """Return each object that the vendor gives a meaning to, with the plain name that it or its list stands under."""
    objects, plain_name = [("", fields)], functools.cache(_name_to_follow)
    for name, table in objects:  # which grows
        for key, value in table.items():
            if type(value) is str or (key == "input" and name == "content"):  # the latter are a call's arguments
                continue
            if (plain := plain_name(key)) is not None:
                items = value if type(value) is list else [value]
                for item in items:
                    if type(item) is dict:
                        objects.append((plain, item))
                    elif type(item) is list:
                        objects.append((name, {key: item}))
    return objects


def _name_to_follow(key: str) -> str | None:
    plain = _plain(key)
    return None if plain in _FREE_FORM or plain.endswith("schema") else plain


def _plain(name: str) -> str:
    return name.lower().replace("_", "")


def _is_on(option: object) -> bool:
    return option not in (None, False, [])


def _excess_of(file: Table) -> int:
    """Return by how many bytes an image or a file that is given as data overstates its cost."""
    texts = ((_plain(key), Data(value).text) for key, value in file.items() if file.get("type") != "text")
    return sum(max(len(text) - _LARGEST_FILE, 0) for key, text in texts if key == "data" or key in _ADDRESSES)


def _has_address(content: Table) -> bool:
    """Return whether an image or a file is named by an address, and not given as data."""
    starts = (Data(value).text.lstrip()[:100] for key, value in content.items() if _plain(key) in _ADDRESSES)
    return any(":" in start and not start.startswith("data:") for start in starts)
