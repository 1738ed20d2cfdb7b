"""The `mcp` key: from names in .mcp.json, or an object in its form, to the servers that a worker gets."""

import re
from collections.abc import Mapping
from typing import Any

from fleet.agents.provider import McpServer
from fleet.runner.mcp_variables import filled, required
from fleet.sandbox.network.policy import LOCALHOST, NetworkPolicy, Refused, url_target
from fleet.sandbox.rights import Network
from fleet.spec import reader
from fleet.spec.agent_files import MCP_FILE, AgentFiles
from fleet.spec.context import Context
from fleet.spec.diagnostics import BadValue, Diagnostics, closest, quoted, within
from fleet.spec.keys import ServerKeys
from fleet.spec.plan import Access
from fleet.spec.sections import read_section

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}")  # it becomes part of each tool's name, which vendors limit
_TOP_FOLDER = ("CLAUDE_PROJECT_DIR", "PWD", "workspaceFolder")  # the launcher's value would lead out of the job


def servers_for(
    wanted: tuple[str, ...] | Mapping[str, ServerKeys], place: str, context: Context
) -> tuple[McpServer, ...]:
    written = wanted if isinstance(wanted, Mapping) else _from_file(wanted, place, context)
    servers: list[McpServer] = []
    for name, keys in written.items():
        with context.diagnostics.at(within(place, name)):
            if twin := next((s.name for s in servers if s.name.replace("-", "_") == name.replace("-", "_")), None):
                raise BadValue(f"some CLIs cannot tell its tools from those of {twin}", "rename one of the two")
            servers.append(_server(name, keys))
    return tuple(servers)


def listed_in(files: AgentFiles, diagnostics: Diagnostics) -> dict[str, Any]:
    """Return the entries of .mcp.json, unchecked. Raises BadValue if there is no such file, or it is unreadable."""
    if files.mcp_file is None:
        raise BadValue(f"{files.source} has no {MCP_FILE}", "commit one, or write the servers here as an object")
    with reader.naming(MCP_FILE):
        data = reader.parse(reader.decode(files.mcp_file), diagnostics, MCP_FILE)
    if not isinstance(servers := data.get("mcpServers", data) if isinstance(data, dict) else None, dict):
        raise BadValue(f"{MCP_FILE} lists no servers", 'write {"mcpServers": {"NAME": {"command": ...}}}')
    return servers


def as_granted(server: McpServer, access: Access) -> McpServer:
    """Return the server as the user agrees to it: with the values of `env`, and only the names of `pass_env`."""
    return filled(server, {**{name: f"${{{name}}}" for name in access.pass_env}, **access.env})


def check_access(server: McpServer, access: Access) -> None:
    """Raise BadValue unless a worker with this access can fill in the server's variables and reach its URL."""
    for name in required(server):
        if name not in access.env and name not in access.pass_env:
            fix = f'set it in env, or for a secret add "{name}" to pass_env'
            if name in _TOP_FOLDER:
                fix = f"write ${{{name}:-.}} in its place: a server starts in the repository's top folder"
            raise BadValue(f"the server {server.name} uses ${{{name}}}, which the plan does not give", fix)
    if not server.url:
        return
    try:
        target = url_target(as_granted(server, access).url)
    except ValueError:  # the URL is not shown: it may hold a password
        fix = "write it as https://host/path. A variable in its host must come from env"
        raise BadValue(f"the server {server.name} has no usable URL", fix) from None
    if target.host in LOCALHOST and any(service.port in (None, target.port) for service in access.services):
        return
    try:
        NetworkPolicy(Network(False, access.allow_hosts, access.allow_ports), lambda host: ()).vet(target)
    except Refused:
        fix = f"add {target.port} to allow_ports" if target.host in LOCALHOST else f'add "{target.host}" to allow_hosts'
        raise BadValue(f"the server {server.name} is at {target}, which the worker may not reach", fix) from None


def _from_file(names: tuple[str, ...], place: str, context: Context) -> dict[str, ServerKeys]:
    """Read the named servers from .mcp.json. What is wrong with its other servers does not count."""
    of_file, diagnostics, found = Diagnostics(), context.diagnostics, {}
    try:
        listed = listed_in(context.agent_files, of_file) if names else {}
    except BadValue as bad:
        diagnostics.refuse(place, bad.message, bad.fix)
        return {}
    for name in names:
        if name not in listed:
            guess = closest(name, listed)
            fix = f'did you mean "{guess}"?' if guess else f"write one of: {', '.join(listed) or '(it has none)'}"
            diagnostics.refuse(place, f"{MCP_FILE} has no server {quoted(name)}", fix)
            continue
        entry, where = listed[name], f"{MCP_FILE}.mcpServers.{name}"
        for problem in (each for each in of_file.problems if f"{each.place}.".startswith(f"{where}.")):
            diagnostics.drop(*problem)
        if isinstance(entry, dict) and (others := sorted(entry.keys() - {*ServerKeys.names(), "description"})):
            diagnostics.warn(where, f"fleet ignores {', '.join(others)}")
            entry = {key: value for key, value in entry.items() if key not in others}
        if keys := read_section(ServerKeys, entry, where, diagnostics):
            found[name] = keys
    return found


def _server(name: str, keys: ServerKeys) -> McpServer:
    if not _NAME.fullmatch(name):
        raise BadValue(f"{quoted(name)} is not a usable name for a server", "use at most 40 letters, digits, _ and -")
    transport = keys.type or ("http" if keys.url else "stdio")
    needed, unused = ("command", ("url", "headers")) if transport == "stdio" else ("url", ("command", "args", "env"))
    if not getattr(keys, needed):
        raise BadValue(f'a server of type {transport} needs "{needed}"', "add it")
    if extra := [key for key in unused if getattr(keys, key)]:
        raise BadValue(f'"{extra[0]}" does nothing for a server of type {transport}', "remove it")
    command = (keys.command, *keys.args) if keys.command else ()
    return McpServer(name, transport, command, tuple(keys.env.items()), keys.url or "", tuple(keys.headers.items()))
