"""`${VAR}` and `${VAR:-default}` in the settings of an MCP server. Only `env` and `pass_env` fill them in."""

import re
from collections.abc import Iterator, Mapping

from fleet.agents.provider import McpServer

_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}", re.ASCII)


def filled(server: McpServer, values: Mapping[str, str]) -> McpServer:
    """Return the server with its variables filled in. One with neither a value nor a default stays as it is."""

    def fill(text: str) -> str:
        return _VARIABLE.sub(lambda found: _value_of(found, values), text)

    return server._replace(
        command=tuple(map(fill, server.command)),
        env=tuple((name, fill(value)) for name, value in server.env),
        url=fill(server.url),
        headers=tuple((name, fill(value)) for name, value in server.headers),
    )


def required(server: McpServer) -> Iterator[str]:
    """Yield the names of the server's variables that have no default."""
    for text in (*server.command, server.url, *(value for _, value in (*server.env, *server.headers))):
        yield from (found[1] for found in _VARIABLE.finditer(text) if found[2] is None)


def _value_of(found: re.Match[str], values: Mapping[str, str]) -> str:
    name, default = found.groups()
    return values.get(name, found[0]) if default is None else values.get(name) or default
