"""File and web tools for an agent whose CLI lacks them, served over MCP on stdin and stdout.

It runs beside the agent, by path, with the standard library alone. Its one argument is a JSON file that
says which tools to offer and which paths they may read and write.
"""

import fnmatch
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

ANSWER_LIMIT = 40_000  # characters
FILE_LIMIT = 20_000_000  # of one line of a file, or of one page
SKIPPED = {".git", ".venv", "node_modules", "__pycache__"}


class Tools:
    """Each public method is a tool: its docstring and its signature are what the model sees."""

    def __init__(self, readable: list[str], writable: list[str]) -> None:
        self._writable = [Path(path).resolve() for path in writable]
        self._readable = [Path(path).resolve() for path in readable] + self._writable

    def read_file(self, path: str, first_line: int = 1, line_count: int = 2000) -> str:
        """Read a text file. Each line comes with its number."""
        start = max(first_line, 1) - 1
        lines = islice(_lines(self._file(path)), start, start + line_count)
        return _bounded(f"{number}\t{line}" for number, line in lines) or "(no lines)"

    def list_files(self, path: str = ".", glob: str = "*") -> str:
        """List the files below a folder whose name or relative path matches a glob, such as `*.py`."""
        return _bounded(map(str, self._walk(path, glob))) or "(no files)"

    def search_files(self, pattern: str, path: str = ".", glob: str = "*") -> str:
        """Find the lines that match a regular expression, in a file or in the files below a folder."""
        return _bounded(self._matches(re.compile(pattern), path, glob)) or "(no matches)"

    def write_file(self, path: str, content: str) -> str:
        """Create or replace a file, and the folders above it."""
        file, data = _within(path, self._writable, "write"), content.encode()
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
        return f"Wrote {path}"

    def edit_file(self, path: str, old: str, new: str) -> str:
        """Replace the one place in a file where the text `old` stands."""
        content = self._file(path).read_bytes().decode()
        if content.count(old) != 1:
            raise ValueError(f"`old` must occur once in {path}, but occurs {content.count(old)} times")
        return self.write_file(path, content.replace(old, new))

    def fetch_url(self, url: str, offset: int = 0) -> str:
        """Fetch an http or https URL, and return its text from a character offset."""
        import html
        import urllib.request

        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("only http and https URLs can be fetched")
        request = urllib.request.Request(url, headers={"User-Agent": "Mozilla/5.0 (compatible; fleet)"})
        with urllib.request.urlopen(request, timeout=30) as response:
            text: str = response.read(FILE_LIMIT).decode(response.headers.get_content_charset("utf-8"), "replace")
            if response.headers.get_content_type() == "text/html":
                text = re.sub(r"(?is)<(script|style|svg)\b.*?(</\1>|\Z)", "", text)
                text = re.sub(r"""(?i)<a\s[^<>]*?href=["']([^"'<>]*)[^<>]*>""", r" [\1] ", text)
                text = re.sub(r"\n\s*\n", "\n\n", html.unescape(re.sub(r"<[^<>]*>", "", text)))
        end = offset + ANSWER_LIMIT
        return text[offset:end] + (f"\n(more from offset {end})" if len(text) > end else "")

    def _file(self, path: str) -> Path:
        file = _within(path, self._readable, "read")
        if not file.is_file():
            raise ValueError(f"{path} is not a file")
        return file

    def _walk(self, path: str, glob: str) -> Iterator[Path]:
        if not _within(path, self._readable, "read").is_dir():
            self._file(path)
            yield Path(path)
        patterns = (glob, f"*/{glob}", glob.replace("**/", ""))
        for parent, folders, names in os.walk(path):
            folders[:] = sorted(set(folders) - SKIPPED)
            for file in (Path(parent, name) for name in sorted(names)):
                if any(fnmatch.fnmatchcase(str(file.relative_to(path)), pattern) for pattern in patterns):
                    yield file

    def _matches(self, pattern: re.Pattern[str], path: str, glob: str) -> Iterator[str]:
        for file in self._walk(path, glob):
            try:
                for number, line in _lines(self._file(str(file))):
                    if pattern.search(line):
                        yield f"{file}:{number}:{line[:300]}"
            except (OSError, ValueError):
                continue  # binary, unreadable, or a link that leads out


def _within(path: str, roots: list[Path], verb: str) -> Path:
    real = Path(os.path.realpath(path))
    if not any(real.is_relative_to(root) for root in roots):
        raise ValueError(f"this worker may {verb} only in: {', '.join(map(str, roots)) or 'no folder'}")
    return real


def _lines(file: Path) -> Iterator[tuple[int, str]]:
    with file.open(encoding="utf-8", errors="replace") as stream:
        for number, line in enumerate(iter(lambda: stream.readline(FILE_LIMIT), ""), 1):
            if "\0" in line:
                raise ValueError(f"{file} is not text")
            yield number, line.removesuffix("\n")


def _bounded(lines: Iterable[str]) -> str:
    text = ""
    for line in lines:
        text += line + "\n"
        if len(text) > ANSWER_LIMIT:
            return text[:ANSWER_LIMIT] + "\n(cut here; ask for less, or for later lines)"
    return text


def describe(name: str) -> dict[str, object]:
    """Return a tool's MCP description, made from its method's signature and docstring."""
    method = getattr(Tools, name)
    kinds = {key: kind for key, kind in method.__annotations__.items() if key != "return"}
    properties = {key: {"type": "integer" if kind is int else "string"} for key, kind in kinds.items()}
    required = list(kinds)[: len(kinds) - len(method.__defaults__ or ())]
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": method.__doc__, "inputSchema": schema}


def answer(method: str, params: dict[str, Any], tools: Tools, offered: list[str]) -> dict[str, object]:
    """Return the JSON-RPC result or error for one MCP request."""
    if method == "initialize":
        server = {"serverInfo": {"name": "fleet", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": {"protocolVersion": params["protocolVersion"], **server}}
    if method == "ping":
        return {"result": {}}
    if method == "tools/list":
        return {"result": {"tools": [describe(name) for name in offered]}}
    if method != "tools/call" or params.get("name") not in offered:
        return {"error": {"code": -32601, "message": "There is no such method or tool."}}
    try:
        text, failed = getattr(tools, params["name"])(**params.get("arguments", {})), False
    except Exception as error:  # whatever the model got wrong, it is told, and may try again
        text, failed = str(error), True
    return {"result": {"content": [{"type": "text", "text": text}], "isError": failed}}


def main() -> None:
    settings = json.loads(Path(sys.argv[1]).read_bytes())
    tools = Tools(settings["readable"], settings["writable"])
    offered = [tool["name"] for tool in settings["tools"]]
    os.chdir(settings["cwd"])
    for line in sys.stdin.buffer:
        message = json.loads(line)
        if "id" in message:
            reply = answer(message.get("method"), message.get("params") or {}, tools, offered)
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
