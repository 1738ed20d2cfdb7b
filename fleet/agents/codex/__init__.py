"""OpenAI's Codex CLI."""

import json
import os
from collections.abc import Iterable, Mapping

from fleet.agents.agent_cli import NO_OWN_SANDBOX, AgentCli, ToolNames, own_sandbox_works, serve_tools
from fleet.agents.certificates import CERTIFICATES
from fleet.agents.codex.login import CodexCredentials
from fleet.agents.codex.reader import CodexReader
from fleet.agents.mcp import START_SECONDS, WAIT_SECONDS, McpServers
from fleet.agents.provider import Invocation, Model, Reader, Request, Site

PATCHING = {"write_file", "edit_file", "apply_patch"}  # apply_patch both creates and changes files
FEATURES_OFF = (
    *("apps", "plugins", "goals", "memories", "tool_suggest", "image_generation", "sleep_tool"),
    *("browser_use", "computer_use", "unbounded_connection_retries"),
    "shell_snapshot",  # it would save the environment, key included
    "api_key_model_discovery",  # it would wait for a list of models from chatgpt.com, which a key's job may not reach
)
SKILLS = (
    "You have these skills. When the task names one, or fits its description, first read its SKILL.md and follow it. "
    "Paths in that file start from its folder."
)
NETWORK = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy", *CERTIFICATES)
SANDBOX_VARIABLES = ("ALL_PROXY", "all_proxy", "NODE_USE_ENV_PROXY", "JAVA_TOOL_OPTIONS", "RUSTUP_HOME", "PYENV_ROOT")


class Codex(AgentCli):
    """Runs `codex exec` with a config.toml of fleet's."""

    program = "codex"
    install = "npm install -g @openai/codex"
    # Codex reads and searches through its shell. A worker without one gets the tool server's tools.
    tools = ToolNames(
        read=("read_file", "view_image"),
        search=("list_files", "search_files"),
        write=("write_file",),
        edit=("edit_file", "apply_patch"),
        shell=("exec_command",),
        web=("web_search", "fetch_url"),
        never=("spawn_agent",),
    )
    conversations = "sessions"
    find_credentials = CodexCredentials

    def refusal(self, request: Request) -> str | None:
        tools = set(self.tools.allowed(request))
        if "exec_command" in tools and not tools >= PATCHING | {"read_file", "list_files", "search_files"}:
            return "codex works on files through its shell; to deny it a file tool, deny `shell` too"
        return super().refusal(request)

    def models(self, request: Request, environ: Mapping[str, str]) -> list[Model]:
        name = request.model or CodexCredentials(request, environ).config.get("model")
        return [Model((str(name),))] if name else []

    def start(self, request: Request, site: Site) -> tuple[Invocation, Reader]:
        credentials = CodexCredentials(request, site.environ)
        folder, guard = self.prepare(request, site, credentials)
        tools = self.tools.allowed(request)
        shell = "exec_command" in tools
        mode = _sandbox_mode(tools, site)
        folders = [path for path in site.writable if not os.path.isfile(path)]  # a file stops codex's sandbox
        chosen = {"model": request.model, "model_reasoning_effort": request.reasoning_effort}
        instructions = "\n\n".join(filter(None, (_guidance(tools), request.instructions, _skills(request))))
        features = {"shell_tool": shell, "view_image": "view_image" in tools, "hooks": bool(guard.command)}
        config = {
            **credentials.for_job(credentials.config),
            **{key: value for key, value in chosen.items() if value},
            "developer_instructions": instructions,
            "approval_policy": "never",
            "sandbox_mode": mode,
            "sandbox_workspace_write": {"writable_roots": folders, "exclude_slash_tmp": True},
            "include_permissions_instructions": shell,  # they speak of the shell, not of the tool server
            "allow_login_shell": False,  # /etc/profile would replace PATH
            "shell_environment_policy": {"ignore_default_excludes": True, "exclude": credentials.hidden},
            "web_search": "live" if "web_search" in tools else "disabled",
            "project_doc_max_bytes": 0,
            "projects": {site.cwd: {"trust_level": "untrusted"}},
            "cli_auth_credentials_store": "file",
            "check_for_update_on_startup": False,
            "analytics": {"enabled": False},
            "agents": {"enabled": request.subagents},
            "skills": {"include_instructions": False, "bundled": {"enabled": False}},
            "tools": {"experimental_request_user_input": {"enabled": False}},
            "features": dict.fromkeys(FEATURES_OFF, False) | features,
        }
        servers = McpServers(request, site, folder, credentials)
        passed = [*NETWORK, *SANDBOX_VARIABLES, *site.variables, *site.environ]  # of which the job has only some
        passed = [name for name in passed if name not in credentials.variables]
        entries = {name: _server(command, passed) for name, command in servers.commands.items()}
        if not shell:
            entries["fleet"] = _server(serve_tools(tools, site, folder), NETWORK)
        config["mcp_servers"] = entries
        for n, (name, description, prompt, options) in enumerate(request.subagent_definitions):
            own = {"name": name, "description": description, "developer_instructions": f"{instructions}\n\n{prompt}"}
            folder.write(f"agents/{n}.toml", _toml_file(json.loads(options) | own))
        # The user's provider entry may hold a key.
        folder.write("config.toml", _toml_file(config), login=True)
        if credentials.tokens:
            folder.write("auth.json", credentials.tokens, login=True)
        argv = ["codex", "exec", "--json", "--skip-git-repo-check", "--ignore-rules"]
        if guard.command:  # the repository's hooks stay off, since its folder is not trusted
            folder.write("hooks.json", {"hooks": {"PreToolUse": guard.hooks("Bash")}})
            argv += ["--dangerously-bypass-hook-trust"]
        argv += ["resume", "--", request.resume.session, "-"] if request.resume else ["-"]
        reader = CodexReader(request, folder.path / "sessions", credentials.subscription)
        reader.watch(servers.status, guard.blocked)
        if mode == "danger-full-access" and not site.sandboxed:
            reader.note(NO_OWN_SANDBOX)
        return credentials.invocation(argv, {"CODEX_HOME": str(folder.inside)}, folder, reader), reader


def _sandbox_mode(tools: list[str], site: Site) -> str:
    """Choose codex's sandbox mode. It always offers apply_patch, and only its read-only mode refuses a patch."""
    if not PATCHING.issubset(tools):
        return "read-only"
    if site.sandboxed:
        return "danger-full-access"
    if own_sandbox_works():
        return "workspace-write"
    return "danger-full-access" if "exec_command" in tools else "read-only"


def _guidance(tools: list[str]) -> str:
    """Return instructions for a worker without a shell, which codex's own take for granted."""
    if "exec_command" in tools:
        return ""
    refused = "" if PATCHING.issubset(tools) else " apply_patch is refused here."
    return f"You have no shell. Work on files with the tools of the `fleet` MCP server.{refused}"


def _skills(request: Request) -> str:
    """Return the list of skills. Codex's own would hold the working tree's too, and has no setting against that."""
    if not request.skills:
        return ""
    lines = [f"- {os.path.basename(path)}: {about} (file: {path}/SKILL.md)" for path, about in request.skills]
    return "\n".join([SKILLS, *lines])


def _server(command: list[str], variables: Iterable[str]) -> dict[str, object]:
    return {
        "command": command[0],
        "args": command[1:],
        "env_vars": sorted(set(variables)),  # codex passes on hardly any by itself
        "required": True,
        "startup_timeout_sec": 2 * START_SECONDS,
        "tool_timeout_sec": WAIT_SECONDS,
        "default_tools_approval_mode": "approve",
        "omit_tools_from": ["deferred", "code_mode"],  # offer them directly, to every model
    }


def _toml_file(table: Mapping[str, object]) -> str:
    return "".join(f"{key} = {_toml(value)}\n" for key, value in table.items())


def _toml(value: object) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False, default=str).replace("\x7f", "\\u007f")
