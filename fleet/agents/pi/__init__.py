"""The pi coding agent."""

import json
from pathlib import Path

from fleet.agents.agent_cli import UNCONFINED_SHELL, SelfPricedCli, ToolNames, installed, serve_tools
from fleet.agents.home import AgentFolder
from fleet.agents.mcp import WAIT_SECONDS, McpServers
from fleet.agents.pi.login import PiCredentials
from fleet.agents.pi.reader import PiReader
from fleet.agents.provider import Invocation, Reader, Request, Site

# The programs that a tool needs one of, and the tool server's stand-in for when there is none.
NEEDS = {"grep": (("rg",), "search_files"), "find": (("fd", "fdfind"), "list_files")}
EXTENSION = Path(__file__).with_name("extension.js")


class Pi(SelfPricedCli):
    """Runs `pi -p` with settings of fleet's, and with extension.js, which confines its tools."""

    program = "pi"
    install = "npm install -g @earendil-works/pi-coding-agent (it needs Node 22.19 or later)"
    tools = ToolNames(
        read=("read",),
        search=("grep", "find", "ls"),
        write=("write",),
        edit=("edit",),
        shell=("bash",),
        web=("fetch_url",),  # the tool server's
        never=("powershell", "codemode"),
    )
    conversations = "sessions"
    find_credentials = PiCredentials

    def refusal(self, request: Request) -> str | None:
        if request.subagents:
            return "pi has no subagents; set `subagents` to false here, or choose another `provider`"
        return super().refusal(request)

    def start(self, request: Request, site: Site) -> tuple[Invocation, Reader]:
        credentials = PiCredentials(request, site.environ)
        folder, guard = self.prepare(request, site, credentials)
        stand_ins = {tool: other for tool, (needs, other) in NEEDS.items() if not installed(needs, site.environ)}
        tools = [stand_ins.get(name, name) for name in self.tools.allowed(request)]
        # Cache warming sends requests that the event stream does not show.
        own = {"shellCommandPrefix": credentials.unset, "cacheWarming": "off"}
        folder.write("settings.json", credentials.settings | own)
        for name, content in credentials.for_job(credentials.files).items():
            folder.write(name, content, login=True)
        argv = ["pi", "-p", "--mode", "json", "--offline", "--no-approve", "--no-extensions"]
        argv += ["--no-skills", "--no-prompt-templates", "--no-themes", "--no-context-files"]
        argv += ["--extension", str(EXTENSION), "--session-dir", str(folder.inside / "sessions")]
        argv += ["--extension", "builtin:mcp"] if request.mcp else ["--no-mcp"]
        argv += [word for skill in request.skills for word in ("--skill", skill.folder)]
        servers = McpServers(request, site, folder, credentials)
        entries = {
            name: {"command": command[0], "args": command[1:], "exposure": "direct", "timeout": WAIT_SECONDS}
            for name, command in servers.commands.items()
        }
        folder.write("mcp.json", {"mcpServers": entries})
        offered = [*tools, *(f"mcp__{name.replace('-', '_')}__*" for name in entries)]
        argv += ["--tools", ",".join(offered)] if offered else ["--no-tools"]
        if credentials.model:
            argv += ["--model", f"{credentials.provider}/{credentials.model}".lstrip("/")]
        if effort := request.reasoning_effort:
            argv += ["--thinking", "off" if effort == "none" else effort]
        if request.instructions:
            argv += ["--append-system-prompt", folder.write("instructions.md", request.instructions)]
        if request.resume:
            argv += ["--session", _conversation(folder, request.resume.session)]
        env = {
            "PI_CODING_AGENT_DIR": str(folder.inside),
            "FLEET_TOOLS": json.dumps(serve_tools(tools, site, folder)),
            "FLEET_GUARD": json.dumps(guard.command),
            "FLEET_SERVERS": json.dumps(servers.status_files),
        }
        reader = PiReader(request, credentials.priced, credentials.subscription)
        reader.watch(servers.status, guard.blocked)
        if "bash" in tools and not site.sandboxed:
            reader.note(UNCONFINED_SHELL.format(self.program))
        return credentials.invocation(argv, env, folder, reader), reader


def _conversation(folder: AgentFolder, session: str) -> str:
    """Return the path of a session's file. Given an id from another working directory, pi would stop and ask."""
    files = (path.name for path in folder.path.glob("sessions/*.jsonl") if path.stem.endswith(session))
    return next((str(folder.inside / "sessions" / name) for name in files), session)
