"""Claude Code."""

import itertools
import json
import re
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from fleet.agents.agent_cli import (
    NO_OWN_SANDBOX,
    AgentCli,
    ToolNames,
    fallback,
    flags,
    installed,
    own_sandbox_works,
    write_nested_instructions,
)
from fleet.agents.claude import nested_hook
from fleet.agents.claude.login import DEFAULT_MODEL, ClaudeCredentials
from fleet.agents.claude.reader import ClaudeReader, earlier_releases
from fleet.agents.data import Data
from fleet.agents.home import AgentFolder
from fleet.agents.mcp import WAIT_SECONDS, McpServers
from fleet.agents.prices import Prices
from fleet.agents.provider import Invocation, Model, Reader, Request, Site
from fleet.agents.tails import FileTail
from fleet.agents.versions import Version, installed_version, parse

ACCOUNT_SWITCH_SINCE = (2, 1, 341)  # earlier releases reject --allow-account-switch, and resume without it
RULE = re.compile(r"(\w+)\(.+\)")  # denies some uses of a tool, as in Bash(git push *)
ALIAS = re.compile(r"(sonnet|opus|haiku|opusplan|best|default)(?:\[1m\])?", re.IGNORECASE)  # claude prices these
HINTS = {  # a subagent's fields that limit no tool, and the JSON that each may hold
    "model": r'".+"',
    "effort": r'"(low|medium|high|xhigh|max)"|\d+',
    "maxTurns": r"[1-9]\d*",
}
MOST_HOOKS = 8  # after one tool call; what does not fit into them comes after the next
QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS": "1",
}


class Claude(AgentCli):
    """Runs `claude -p` with settings of fleet's, and none of the user's or the repository's."""

    program = "claude"
    install = "npm install -g @anthropic-ai/claude-code"
    tools = ToolNames(
        read=("Read",),
        search=("Grep", "Glob"),
        write=("Write",),
        edit=("Edit", "NotebookEdit"),
        shell=("Bash",),
        web=("WebFetch", "WebSearch"),
        never=("Agent", "Task", "Workflow", "Skill", "Monitor", "MultiEdit", "TodoWrite", "EnterWorktree"),
    )
    conversations = "projects"
    find_credentials = ClaudeCredentials

    def refusal(self, request: Request) -> str | None:
        names = [rule[1] if (rule := RULE.fullmatch(name)) else name for name in request.deny_tools]
        for name in request.deny_tools:
            if (rule := RULE.fullmatch(name)) and rule[1] in self.tools.names:
                return f"a rule takes claude's own name for a tool, as in Bash(git push *), not {name!r}"
        return super().refusal(request._replace(deny_tools=tuple(names)))

    def models(self, request: Request, environ: Mapping[str, str]) -> list[Model]:
        env, names = ClaudeCredentials(request, environ).env, []
        for name in filter(None, (request.model or DEFAULT_MODEL, fallback(request))):
            alias = ALIAS.fullmatch(name)
            names.append(env.get(f"ANTHROPIC_DEFAULT_{alias[1].upper()}_MODEL") if alias else name)
        without_price = "so claude may guess one, and then the worker can spend more than its cap"
        return [Model((name, *earlier_releases(name)), without_price) for name in names if name]

    def start(self, request: Request, site: Site) -> tuple[Invocation, Reader]:
        credentials = ClaudeCredentials(request, site.environ)
        folder, guard = self.prepare(request, site, credentials)
        request = request._replace(model=request.model or DEFAULT_MODEL)
        servers = McpServers(request, site, folder, credentials)
        tools = self.tools.allowed(request) + ["Skill"] * bool(request.skills) + ["Agent"] * request.subagents
        confine_shell = "Bash" in tools and not site.sandboxed
        has_relay = sys.platform == "darwin" or installed(("socat",), site.environ)  # its sandbox needs socat on Linux
        own_sandbox = confine_shell and has_relay and own_sandbox_works()
        # Claude's sandbox lets the shell write wherever the file tools may read, unless that is denied.
        only_readable = [path for path in site.readable if not any(Path(w).is_relative_to(path) for w in site.writable)]
        settings = {
            **credentials.settings,
            # The only hooks, since no other settings are loaded.
            "hooks": {"PreToolUse": guard.hooks("Bash"), **_nested_hooks(request, site, folder)},
            "disableBundledSkills": True,
            "disableSkillShellExecution": True,
            "permissions": _permissions(request, tools, site, folder),
            "sandbox": {
                "enabled": own_sandbox,
                "failIfUnavailable": own_sandbox,  # or after one failure to start it, commands run without it
                "allowUnsandboxedCommands": False,
                "filesystem": {"allowWrite": site.writable, "denyWrite": only_readable},
                "network": {"allowedDomains": []},
            },
        }
        argv = ["claude", "-p", "--output-format=stream-json", "--verbose", "--include-partial-messages"]
        argv += ["--setting-sources=", "--strict-mcp-config", *_skills(request, folder)]
        if request.mcp:
            entries = {
                name: {"command": command[0], "args": command[1:], "alwaysLoad": True}  # so that claude waits for it
                for name, command in servers.commands.items()
            }
            argv += ["--mcp-config", folder.write("servers.json", {"mcpServers": entries})]
        if request.subagent_definitions:
            argv += ["--agents", folder.write("agents.json", _subagents(request))]
        argv += ["--settings", folder.write("fleet.json", settings), f"--tools={','.join(tools)}"]
        if site.sandboxed:  # any other mode refuses ordinary work, such as a change to .husky/ or .vscode/
            argv += ["--permission-mode=bypassPermissions"]
        else:
            argv += ["--permission-mode=dontAsk", "--restricted"]
        argv += [f"--add-dir={path}" for path in dict.fromkeys((*site.readable, *site.writable))]
        if request.instructions:
            path = folder.write("instructions.md", request.instructions)
            argv += ["--append-system-prompt-file", path]
            argv += ["--append-subagent-system-prompt-file", path] if request.subagents else []
        reader = ClaudeReader(request, credentials.subscription, folder.path / "projects")
        guesses = any(
            _guesses_price(model.names[0], request, reader.prices) for model in self.models(request, site.environ)
        )
        chosen = {
            "model": request.model,
            "fallback-model": fallback(request),
            "effort": "low" if request.reasoning_effort in ("none", "minimal") else request.reasoning_effort,
            "max-budget-usd": not guesses and request.cap,  # it also sees side requests, which the stream omits
            "max-turns": request.max_turns,
            "resume": request.resume and request.resume.session,
        }
        argv += flags(chosen)
        if request.resume and (_version(site, folder) or ACCOUNT_SWITCH_SINCE) >= ACCOUNT_SWITCH_SINCE:
            argv += ["--allow-account-switch"]  # the login may have been renewed
        env = {
            "CLAUDE_CONFIG_DIR": str(folder.inside),
            "CLAUDE_ENV_FILE": folder.write("shell.sh", credentials.unset),
        }
        if request.mcp:
            env |= dict.fromkeys(("MCP_TIMEOUT", "MCP_CONNECT_TIMEOUT_MS"), str(WAIT_SECONDS * 1000))
        reader.watch(servers.status, guard.blocked)
        if confine_shell and not own_sandbox:
            reader.note(NO_OWN_SANDBOX)
        return credentials.invocation(argv, QUIET | env, folder, reader), reader


def _version(site: Site, folder: AgentFolder) -> Version | None:
    """Return claude's version. Behind a shim, its files name none, but the conversation that it has written does."""
    transcripts = itertools.islice(folder.path.glob("projects/*/*.jsonl"), 1)
    written = (parse(Data.parse(line)["version"].text) for path in transcripts for line in FileTail(path).lines())
    return installed_version("claude", site.environ) or max(filter(None, written), default=None)


def _guesses_price(model: str, request: Request, prices: Prices) -> bool:
    """Return whether fleet has a price for a model where claude would guess one, and so stop at the wrong cost."""
    if "claude" not in model:
        return prices.rates(model) is not None
    return request.price is not None and prices.rates(model) == request.price.rates


def _nested_hooks(request: Request, site: Site, folder: AgentFolder) -> dict[str, object]:
    """Return the hooks that bring a folder's instructions when claude would load them."""
    if not request.nested_instructions:
        return {}
    command = [site.python, "-I", "-S", nested_hook.__file__, write_nested_instructions(request, site, folder)]
    needed = sum(len(each.text) for each in request.nested_instructions) // (nested_hook.LIMIT // 2) + 1
    # Claude runs equal commands only once.
    hooks = [{"type": "command", "command": shlex.join([*command, str(n)])} for n in range(min(needed, MOST_HOOKS))]
    return {
        "PostToolUse": [{"matcher": "Read|Write|Edit|NotebookEdit|Bash", "hooks": hooks}],
        "PreCompact": [{"hooks": hooks[:1]}],
    }


def _skills(request: Request, folder: AgentFolder) -> list[str]:
    """Return the flags for the skills. They come as a plugin, since claude loads none of its settings folders."""
    if not request.skills:
        return ["--disable-slash-commands"]
    folder.write("plugin/.claude-plugin/plugin.json", {"name": "project"})
    folder.link_skills("plugin/skills", request.skills)
    return [f"--plugin-dir={folder.inside / 'plugin'}", f"--add-dir={folder.inside / 'plugin/skills'}"]


def _subagents(request: Request) -> dict[str, object]:
    definitions: dict[str, object] = {}
    for name, description, prompt, options in request.subagent_definitions:
        fields = json.loads(options)
        for key in fields.keys() & {"tools", "disallowedTools", "skills"}:  # a file may list them in one text
            if isinstance(fields[key], str):
                fields[key] = re.findall(r"[^\s,(]+(?:\(.*?\))?", fields[key])
        # Claude passes over a bad field in a file, but here one would keep it from starting.
        fields = {key: value for key, value in fields.items() if re.fullmatch(HINTS.get(key, ".*"), json.dumps(value))}
        definitions[name] = {**fields, "description": description, "prompt": prompt}
    return definitions


def _permissions(request: Request, tools: list[str], site: Site, folder: AgentFolder) -> dict[str, list[str]]:
    deny = [name for name in request.deny_tools if RULE.fullmatch(name)]
    deny += [f"Read({_pattern(str(folder.inside))}/*.json)"]  # where the login is
    # Otherwise --restricted refuses /proc. Claude's sandbox would make this rule a mount for each process on the
    # machine, and fail the command whenever one of those had ended meanwhile.
    deny += ["Read(//proc/**/environ)"] if site.sandboxed else []
    allow = [name for name in tools if name in ("Bash", "WebFetch", "WebSearch", "Skill", "Agent")]
    allow += [f"mcp__{server.name}" for server in request.mcp]
    deny += ["Agent(isolation:*)"] if request.subagents else []  # a worktree of its own, or a machine in the cloud
    allow += [f"Edit({_pattern(path)}{below})" for path in site.writable for below in ("", "/**")]
    return {"allow": allow, "deny": deny}


def _pattern(path: str) -> str:
    """Return a path as a permission rule spells it: with two leading slashes, and escaped as a glob."""
    return "/" + re.sub(r"([*?\[\]\\])", r"\\\1", path)
