"""The opencode agent."""

import json
from collections.abc import Mapping
from pathlib import Path

from fleet.agents.agent_cli import (
    UNCONFINED_SHELL,
    SelfPricedCli,
    ToolNames,
    flags,
    installed,
    serve_tools,
    write_nested_instructions,
)
from fleet.agents.data import Data
from fleet.agents.mcp import WAIT_SECONDS, McpServers
from fleet.agents.opencode.login import OpencodeCredentials
from fleet.agents.opencode.reader import OpencodeReader
from fleet.agents.provider import Invocation, Reader, Request, Site

EDITING = {"write", "edit", "apply_patch"}  # opencode has one switch for all three
SWITCHED_OFF = (
    *("AUTOUPDATE", "MODELS_FETCH", "LSP_DOWNLOAD", "PROJECT_CONFIG", "CLAUDE_CODE", "EXTERNAL_SKILLS"),
    "FFF",  # an index of the files, for its terminal interface
)
PLUGIN = Path(__file__).with_name("plugin.js")


class Opencode(SelfPricedCli):
    """Runs `opencode run` with settings of fleet's, and with plugin.js, which confines its tools."""

    program = "opencode"
    install = "npm install -g opencode-ai"
    tools = ToolNames(
        read=("read",),
        search=("grep", "glob"),
        write=("write",),
        edit=("edit", "apply_patch"),
        shell=("bash",),
        web=("webfetch", "websearch"),
        never=("task", "skill", "todowrite", "question", "lsp"),
    )
    conversations = "data"
    find_credentials = OpencodeCredentials

    def start(self, request: Request, site: Site) -> tuple[Invocation, Reader]:
        credentials = OpencodeCredentials(request, site.environ)
        folder, guard = self.prepare(request, site, credentials)
        tools = self.tools.allowed(request)
        stand_ins = _stand_ins(tools, site.environ)
        server = serve_tools(stand_ins.values(), site, folder)
        allowed = [f"fleet_{stand_ins[name]}" if name in stand_ins else name for name in tools if name != "apply_patch"]
        allowed += ["skill"] * bool(request.skills) + ["task"] * request.subagents
        env = {f"XDG_{kind.upper()}_HOME": str(folder.inside / kind) for kind in ("config", "data", "state", "cache")}
        env["npm_config_offline"] = "true"  # for the plugins that the repository names
        servers = McpServers(request, site, folder, credentials, env)
        commands = servers.commands | ({"fleet": server} if stand_ins else {})
        allowed += [f"{name}_*" for name in servers.commands]
        config = {
            **credentials.for_job(credentials.config),
            # The last rule that matches wins. The plugin looks after the paths.
            "permission": {"*": "deny", **dict.fromkeys((*allowed, "external_directory", "doom_loop"), "allow")},
            "plugin": [PLUGIN.as_uri()],
            "mcp": {
                name: {"type": "local", "command": command, "timeout": WAIT_SECONDS * 1000}
                for name, command in commands.items()
            },
            "skills": {"paths": [skill.folder for skill in request.skills]},
            "instructions": [folder.write("instructions.md", request.instructions)] if request.instructions else [],
            "share": "disabled",
            **dict.fromkeys(("snapshot", "lsp", "formatter"), False),
        }
        folder.write("config/opencode/opencode.json", config, login=True)  # the user's entry may hold a key
        if catalogue := credentials.catalogue():
            folder.copy("cache/opencode/models.json", catalogue)
        # Opencode downloads this package at every start, unless it seems to be installed.
        lock = {"packages": {"": {"dependencies": {"@opencode-ai/plugin": "*"}}}}
        folder.write("config/opencode/package-lock.json", lock)
        (folder.path / "config/opencode/node_modules").mkdir()
        argv = ["opencode", "run", "--format=json", "--title=fleet"]  # with no title, it asks the model for one
        argv += flags({"variant": request.reasoning_effort, "session": request.resume and request.resume.session})
        argv += [f"--model={credentials.provider}/{credentials.model}"] if credentials.model else []
        plugin = {"paths": server[-1], "nested": write_nested_instructions(request, site, folder)}
        plugin["agents"] = folder.write("agents.json", _subagents(request))
        unset = [*credentials.hidden, *env, "FLEET_PLUGIN"]
        env["FLEET_PLUGIN"] = json.dumps({**plugin, "shell": "bash" in tools, "guard": guard.command, "unset": unset})
        env |= {f"OPENCODE_DISABLE_{name}": "1" for name in SWITCHED_OFF}
        env["OPENCODE_TEST_HOME"] = str(folder.inside)  # or it would load ~/.opencode, where it may be installed
        env["OPENCODE_ENABLE_EXA"] = str(int("websearch" in tools))
        reader = OpencodeReader(request, credentials.priced, credentials.subscription)
        reader.watch(servers.status, guard.blocked)
        if "bash" in tools and not site.sandboxed:
            reader.note(UNCONFINED_SHELL.format(self.program))
        return credentials.invocation(argv, env, folder, reader), reader


def _subagents(request: Request) -> dict[str, object]:
    """Return the definitions, which the plugin adds: in a settings file, opencode would expand `{env:...}`.

    A definition's rules overrule the worker's, so only those that deny are kept.
    """
    definitions: dict[str, object] = {}
    for name, description, prompt, options in request.subagent_definitions:
        fields = json.loads(options)
        tools, rules = Data(fields.pop("tools", None)).table, Data(fields.pop("permission", None)).table
        denied = [tool for tool, value in (tools | rules).items() if value in (False, "deny") and tool != "*"]
        if EDITING & {*denied}:
            denied += ["edit", "fleet_write_file", "fleet_edit_file"]
        own = {"description": description, "prompt": prompt, "permission": dict.fromkeys(denied, "deny")}
        definitions[name] = fields | own | {"mode": "subagent"}
    return {name: fields for name, fields in definitions.items() if name != "build"}  # that is the worker itself


def _stand_ins(tools: list[str], environ: Mapping[str, str]) -> dict[str, str]:
    """Return the tool server's tool for each one that opencode cannot offer alone, or without a download."""
    names = {} if EDITING.issubset(tools) else {"write": "write_file", "edit": "edit_file"}
    names |= {} if installed(("rg",), environ) else {"grep": "search_files", "glob": "list_files"}
    return {name: names[name] for name in tools if name in names}
