"""The real agent CLIs, pointed at the scripted model server.

    agent = AGENTS["codex"]
    environ |= agent.set_up(home, server)          # the user's side: variables, and files in a scratch HOME
    worker = {"id": "a", "task": "TASK-A", "type": "code-run", **agent.plan}
    server.script(agent.shell("echo hi > a.txt"), agent.say("Done."), marker="TASK-A")

A scripted model answers at once, so a CLI can take further steps before fleet has stopped it. To test a
cap, a turn limit or a kill, end the script with `hang()`.
"""

import base64
import json
import re
import socket
from typing import ClassVar

from tests.support.model_server import Call, Step, Usage

KEY = "dummy-key-for-the-scripted-model"
REFRESH = "dummy-refresh-token"


def require_offline():
    """Fail unless loopback is the only network, so that a real CLI reaches only the test's servers."""
    with open("/proc/net/route") as table:
        routes = [line for line in table.readlines()[1:] if not line.startswith("lo\t")]
    # A kernel with tunnel modules puts their unconfigured devices into every namespace.
    tunnels = ("tunl", "sit", "gre", "erspan", "ip6", "ip_vti")
    devices = [name for _, name in socket.if_nameindex() if not name.startswith(tunnels)]
    assert devices == ["lo"] and not routes, "Real agent CLIs run only under scripts/offline."


class Agent:
    name: str
    model: str
    rates: tuple[float, float]  # dollars for a million input tokens, and for a million output tokens

    @property
    def plan(self):
        """The keys for a worker, or for `config`."""
        return {"provider": self.name, "model": self.model}

    def set_up(self, home, server, key=KEY):
        """Write the CLI's settings into `home`, and return the variables to add to the launcher's."""
        require_offline()
        return self._set_up(home, server.url, key)

    def subscribe(self, home, server, expires):
        """Log the user in until then, as the CLI would. Returns the access token, and the variables to add."""
        require_offline()
        access = _web_token(exp=expires) if self.name == "codex" else f"sk-ant-oat01-dummy-{expires}"
        return access, self._subscribe(home, server.url, access, expires)

    def cost(self, *steps):
        """What these responses cost. Prices rise above 200,000 input tokens in one request, so stay below."""
        return sum(s.usage.input * self.rates[0] + s.usage.output * self.rates[1] for s in steps) / 1e6

    def costing(self, dollars, step):
        """The step, with as many output tokens as cost that much."""
        return step._replace(usage=Usage(input=0, output=round(dollars * 1e6 / self.rates[1])))

    def open_skill(self, name, folder):
        """Load a skill, as the CLI tells its model to."""
        return self.read(f"{folder}/SKILL.md")

    def say(self, text):
        return Step(text)

    def report(self, text):
        """A subagent's last response."""
        return self.say(text)

    def bad_key(self):
        return Step(status=401)

    def rate_limit(self):
        return Step(status=429)

    def limited_until_resumed(self, step):
        """A rate limit for the CLI's own retries, however long fleet takes to stop it; then `step`."""
        return lambda request: step if "You were interrupted" in request.text else self.rate_limit()


def _call(name, namespace=None, /, **arguments):
    return Step(tools=[Call(name, arguments, namespace)])


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _web_token(**claims):
    parts = (json.dumps(part).encode() for part in ({"alg": "none"}, claims, "signature"))
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


class Claude(Agent):
    name, model, rates = "claude", "claude-sonnet-4-5", (3, 15)

    def _set_up(self, home, url, key):
        return {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": key}

    def _subscribe(self, home, url, access, expires):
        tokens = {"accessToken": access, "refreshToken": REFRESH, "expiresAt": expires * 1000}
        _write(home / ".claude/.credentials.json", json.dumps({"claudeAiOauth": tokens}))
        return {"ANTHROPIC_BASE_URL": url}

    def shell(self, command):
        return _call("Bash", command=command)

    def read(self, path):
        return _call("Read", file_path=str(path))

    def write(self, path, content):
        """A new file: claude replaces one only after reading it."""
        return _call("Write", file_path=str(path), content=content)

    def use(self, server, tool):
        return _call(f"mcp__{server}__{tool}")

    def open_skill(self, name, folder):
        return _call("Skill", skill=name)

    def delegate(self, name, task):
        return [_call("Agent", subagent_type=name, description="A part", prompt=task)]


class Codex(Agent):
    """`read` and `write` are for the types without a shell."""

    name, model, rates = "codex", "gpt-5.5", (5, 30)

    def _set_up(self, home, url, key):
        entry = f'name = "scripted"\nbase_url = "{url}/v1"\nenv_key = "SCRIPTED_CODEX_KEY"\n'
        _write(home / ".codex/config.toml", f'model_provider = "scripted"\n[model_providers.scripted]\n{entry}')
        return {"SCRIPTED_CODEX_KEY": key}

    def _subscribe(self, home, url, access, expires):
        _write(home / ".codex/config.toml", f'openai_base_url = "{url}/v1"\nchatgpt_base_url = "{url}"')
        tokens = {"id_token": _web_token(email="a@example.com"), "access_token": access, "refresh_token": REFRESH}
        _write(home / ".codex/auth.json", json.dumps({"auth_mode": "chatgpt", "tokens": {**tokens, "account_id": "a"}}))
        return {}

    def shell(self, command):
        return _call("exec_command", cmd=command, yield_time_ms=30_000)

    def read(self, path):
        return _call("read_file", "mcp__fleet", path=str(path))

    def write(self, path, content):
        return _call("write_file", "mcp__fleet", path=str(path), content=content)

    def use(self, server, tool):
        return _call(tool, f"mcp__{server.replace('-', '_')}")

    def delegate(self, name, task):
        def wait(request):
            return _call("wait_agent", "multi_agent_v1", targets=re.findall(r'"agent_id":"(.*?)"', request.text)[-1:])

        return [_call("spawn_agent", "multi_agent_v1", agent_type=name, message=task), wait]

    def patch(self, path, line):
        """Add a file of one line with codex's own tool, in a `write` or `code-run` worker."""
        return Step(tools=[Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch\n")])


class Pi(Agent):
    name, model, rates = "pi", "scripted/model", (3, 15)

    def _set_up(self, home, url, key):
        model = {"id": "model", "cost": {"input": 3, "output": 15, "cacheRead": 0.3, "cacheWrite": 3.75}}
        entry = {"baseUrl": url, "api": "anthropic-messages", "apiKey": "$SCRIPTED_PI_KEY", "models": [model]}
        _write(home / ".pi/agent/models.json", json.dumps({"providers": {"scripted": entry}}))
        return {"SCRIPTED_PI_KEY": key}

    def _subscribe(self, home, url, access, expires):
        tokens = {"type": "oauth", "access": access, "refresh": REFRESH, "expires": expires * 1000}
        _write(home / ".pi/agent/auth.json", json.dumps({"anthropic": tokens}))
        _write(home / ".pi/agent/models.json", json.dumps({"providers": {"anthropic": {"baseUrl": url}}}))
        return {}

    def shell(self, command):
        return _call("bash", command=command)

    def read(self, path):
        return _call("read", path=str(path))

    def write(self, path, content):
        return _call("write", path=str(path), content=content)

    def use(self, server, tool):
        return _call(f"mcp__{server.replace('-', '_')}__{tool}")


class SlowAgent(Agent):
    reads: str  # the tools of every type
    more: ClassVar[dict[str, str]]  # each type's others

    def tools(self, type):
        """What a worker of this type should be offered."""
        return {*self.reads.split(), *self.more[type].split()}

    def offered(self, request):
        """With opencode's stand-ins under the names of its own tools, since a machine may lack ripgrep."""
        return {{"fleet_list_files": "glob", "fleet_search_files": "grep"}.get(name, name) for name in request.tools}


class Gemini(SlowAgent):
    name, model, rates = "gemini", "gemini-3.1-pro-preview", (2, 12)
    reads = "read_file grep_search glob list_directory"
    more: ClassVar = {
        "read-only": "",
        "reviewer": "write_file",
        "research": "write_file mcp_fleet_fetch_url google_web_search",
        "write": "write_file replace",
        "code-run": "write_file replace run_shell_command",
    }

    def _set_up(self, home, url, key):
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": key}

    def shell(self, command):
        return _call("run_shell_command", command=command)

    def read(self, path):
        return _call("read_file", file_path=str(path))

    def write(self, path, content):
        return _call("write_file", file_path=str(path), content=content)

    def use(self, server, tool):
        return _call(f"mcp_{server}_{tool}")

    def open_skill(self, name, folder):
        return Step(tools=[Call("activate_skill", {"name": name})])

    def delegate(self, name, task):
        return [_call("invoke_agent", agent_name=name, prompt=task)]

    def report(self, text):
        return _call("complete_task", result=text)


class Opencode(SlowAgent):
    """`write` is for the types that cannot edit."""

    name, model, rates = "opencode", "scripted/model", (3, 15)
    reads = "read grep glob"
    more: ClassVar = {
        "read-only": "",
        "reviewer": "fleet_write_file",
        "research": "fleet_write_file webfetch websearch",
        "write": "write edit",
        "code-run": "write edit bash",
    }

    def _set_up(self, home, url, key):
        options = {"baseURL": f"{url}/v1", "apiKey": "{env:SCRIPTED_OPENCODE_KEY}"}
        entry = {
            "npm": "@ai-sdk/anthropic",
            "options": options,
            "models": {"model": {"cost": {"input": 3, "output": 15}}},
        }
        _write(home / ".config/opencode/opencode.json", json.dumps({"provider": {"scripted": entry}}))
        # As if it had fetched this list. Going through the thousands of models in its own is half of its start.
        listed = {"model": {"id": "model", "name": "Model", "limit": {"context": 200_000, "output": 8000}}}
        catalogue = {"other": {"id": "other", "name": "Other", "env": [], "models": listed}}
        _write(home / ".cache/opencode/models.json", json.dumps(catalogue))
        return {"SCRIPTED_OPENCODE_KEY": key}

    def shell(self, command):
        return _call("bash", command=command, description="A command")

    def read(self, path):
        return _call("read", filePath=str(path))

    def write(self, path, content):
        return _call("fleet_write_file", path=str(path), content=content)

    def use(self, server, tool):
        return _call(f"{server}_{tool}")

    def open_skill(self, name, folder):
        return Step(tools=[Call("skill", {"name": name})])

    def delegate(self, name, task):
        return [_call("task", subagent_type=name, description="A part", prompt=task)]


AGENTS = {agent.name: agent for agent in (Claude(), Codex(), Pi())}
# These take seconds to start, so they have tests of their own, in which one run shows several things.
SLOW_AGENTS = {agent.name: agent for agent in (Gemini(), Opencode())}
