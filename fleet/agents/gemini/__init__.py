"""Google's Gemini CLI."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from fleet.agents.agent_cli import UNCONFINED_SHELL, AgentCli, ToolNames, flags, serve_tools, write_nested_instructions
from fleet.agents.gemini.login import GeminiCredentials
from fleet.agents.gemini.reader import GeminiReader
from fleet.agents.home import AgentFolder
from fleet.agents.mcp import WAIT_SECONDS, McpServers
from fleet.agents.provider import Invocation, Model, Reader, Request, Site

# For each reasoning effort: the thinking level of Gemini 3 and later, and the thinking budget of Gemini 2.5.
THINKING = {
    **dict.fromkeys(("none", "minimal", "low"), ("LOW", 1024)),
    "medium": ("MEDIUM", 8192),
    **dict.fromkeys(("high", "xhigh", "max"), ("HIGH", 24576)),
}
ALIAS = re.compile(r"auto(?:-gemini-[\d.]+)?|pro|flash|flash-lite")  # each request names the model that it stands for
HERE = Path(__file__).parent
USAGE = "usage.json"


class Gemini(AgentCli):
    """Runs `gemini` with settings of fleet's, and with preload.mjs for what settings cannot express."""

    program = "gemini"
    install = "npm install -g @google/gemini-cli"
    tools = ToolNames(
        read=("read_file",),
        search=("grep_search", "glob", "list_directory"),
        write=("write_file",),
        edit=("replace",),
        shell=("run_shell_command",),
        web=("google_web_search", "fetch_url"),  # its own web_fetch needs DNS, which a sandbox lacks
        never=("invoke_agent", "activate_skill", "write_todos", "ask_user"),
    )
    conversations = ".gemini/tmp"
    find_credentials = GeminiCredentials

    def models(self, request: Request, environ: Mapping[str, str]) -> list[Model]:
        name = request.model or GeminiCredentials(request, environ).model
        return [Model((name,))] if name and not ALIAS.fullmatch(name) else []

    def start(self, request: Request, site: Site) -> tuple[Invocation, Reader]:
        credentials = GeminiCredentials(request, site.environ)
        folder, guard = self.prepare(request, site, credentials)
        tools = self.tools.allowed(request)
        shell = "run_shell_command" in tools
        settings = _settings(request, tools, credentials.shell, site, folder) | _thinking(request.reasoning_effort)
        # `useExternal` skips a check of the login that would load the repository's .env files.
        settings["security"] = {"auth": {"selectedType": credentials.method, "useExternal": True}}
        program, *args = serve_tools({"fetch_url"} & {*tools}, site, folder)
        servers = McpServers(request, site, folder, credentials, ["BASH_ENV"])
        common = {"env": credentials.certificates, "trust": True}  # gemini would take those variables for secrets
        entries = {
            name: {"command": command[0], "args": command[1:], **common, "timeout": WAIT_SECONDS * 1000}
            for name, command in servers.commands.items()
        }
        settings["mcpServers"] = entries
        if "fetch_url" in tools:
            entries["fleet"] = {"command": program, "args": args, **common}
        hooks = guard.hooks("run_shell_command")
        if not site.sandboxed and not shell:
            script = shlex.join(["node", str(HERE / "write_hook.mjs"), args[-1]])
            hooks.append({"matcher": "write_file|replace", "hooks": [{"type": "command", "command": script}]})
        settings["hooks"] = {"BeforeTool": hooks}
        folder.write(".gemini/settings.json", settings)
        if request.instructions:
            folder.write(".gemini/GEMINI.md", _without_imports(request.instructions))
        nested = tuple(each._replace(text=_without_imports(each.text)) for each in request.nested_instructions)
        write_nested_instructions(request._replace(nested_instructions=nested), site, folder)
        folder.link_skills(".gemini/skills", request.skills)
        for n, (name, description, prompt, options) in enumerate(request.subagent_definitions):
            fields = json.loads(options) | {"name": name, "description": description}
            folder.write(f".gemini/agents/{n}.md", f"---\n{json.dumps(fields)}\n---\n{prompt}")
        # In a folder that it does not trust, gemini refuses git and many other commands. It reads its settings
        # before --skip-trust takes effect, and so ignores the repository's, unless it restarts itself.
        argv = ["gemini", "--output-format=stream-json", "--skip-trust", "--approval-mode=yolo", "--extensions=none"]
        argv += flags({"model": credentials.model, "resume": request.resume and request.resume.session})
        env = {
            "GEMINI_CLI_HOME": str(folder.inside),
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "GEMINI_FORCE_FILE_STORAGE": "true",  # not the user's keychain
            "NODE_OPTIONS": f"--import={(HERE / 'preload.mjs').as_uri()} {site.environ.get('NODE_OPTIONS', '')}",
            "BASH_ENV": folder.write("shell.sh", credentials.unset),
        }
        reader = GeminiReader(request, folder.path / USAGE, credentials.subscription)
        reader.watch(servers.status, guard.blocked)
        if shell and not site.sandboxed:
            reader.note(UNCONFINED_SHELL.format(self.program))
        return credentials.invocation(argv, env, folder, reader), reader


def _without_imports(text: str) -> str:
    """Escape each `@path` outside code. Fleet has made the imports, and gemini would take them from elsewhere."""
    return re.sub(r"(`+).*?\1|(?<!\S)@(?=[./A-Za-z])", lambda found: found[0] if found[1] else "\\@", text, flags=re.S)


def _settings(
    request: Request, tools: list[str], shell: Mapping[str, object], site: Site, folder: AgentFolder
) -> dict[str, object]:
    offered = [f"mcp_fleet_{name}" if name == "fetch_url" else name for name in tools]
    offered += [f"mcp_{server.name}_*" for server in request.mcp]
    offered += ["activate_skill"] * bool(request.skills) + ["invoke_agent", "complete_task"] * request.subagents
    return {
        "tools": {"core": offered, "shell": {**shell, "enableInteractiveShell": False}},
        "context": {
            "includeDirectories": [
                path for path in dict.fromkeys((*site.readable, *site.writable)) if path != site.cwd
            ],
            # Its tools would refuse to read an ignored file, such as another worker's output.
            "fileFiltering": {"respectGitIgnore": False, "respectGeminiIgnore": False},
        },
        "general": {"enableAutoUpdate": False, "topicUpdateNarration": False, "plan": {"enabled": False}},
        "advanced": {"ignoreLocalEnv": True},
        "experimental": {"enableAgents": request.subagents},
        "skills": {"enabled": bool(request.skills)},
        "privacy": {"usageStatisticsEnabled": False},
        # Only into this file: it is the one record of every request, side requests and refused ones included.
        "telemetry": {"enabled": True, "target": "local", "outfile": str(folder.inside / USAGE), "logPrompts": False},
    }


def _thinking(effort: str | None) -> dict[str, object]:
    if not effort:
        return {}
    level, budget = THINKING[effort]
    aliases = {
        name: {"extends": "chat-base", "modelConfig": {"generateContentConfig": {"thinkingConfig": thinking}}}
        for name, thinking in (("chat-base-3", {"thinkingLevel": level}), ("chat-base-2.5", {"thinkingBudget": budget}))
    }
    return {"modelConfigs": {"customAliases": aliases}}
