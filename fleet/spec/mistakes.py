"""What to say about a mistake in fleet.json: a key that its section lacks, or a value that pydantic refused."""

from typing import Any

from fleet.spec.diagnostics import BadValue, closest
from fleet.spec.keys import SECTIONS
from fleet.spec.values import describe

_SYNONYMS = {
    "prompt": "task",
    "needs": "depends_on",
    "after": "depends_on",
    "deps": "depends_on",
    "dependencies": "depends_on",
    "agents": "workers",
    "tasks": "workers",
    "timeout": "timeout_seconds",
    "budget": "max_budget_usd",
    "files": "target_files",
    "reviewers": "review",
    "if": "when",
    "equals": "is",
    "mcpServers": "mcp",
    "mcp_servers": "mcp",
}


def fix_for_unknown(key: str, known: list[str]) -> str:
    """Return what to do about a key that is not among the `known` ones of its section."""
    homes = [home for home, model in SECTIONS.items() if key in model.names()]
    meant = (_SYNONYMS.get(key), "id" if key == "name" else None, "fleet_name" if key == "name" else None)
    if "instructions" in known and key in ("task", "prompt"):
        return 'did you mean "instructions"?'
    if homes:
        return f"move it: it belongs {' or '.join(homes)}"
    if "key" in key.lower() or "token" in key.lower().split("_"):
        return "remove it: fleet takes logins from the shell that launches it, and from each CLI's own login"
    if guess := next((word for word in meant if word in known), None) or closest(key, known):
        return f'did you mean "{guess}"?'
    return 'remove it, or start it with "_" to keep it as a note; `fleet schema` lists the keys'


def explain(error: dict[str, Any]) -> tuple[str, str]:
    """Turn one of pydantic's errors into a message and a fix."""
    kind, context, found = error["type"], error.get("ctx", {}), describe(error["input"])
    if isinstance(bad := context.get("error"), BadValue):
        return bad.message, bad.fix
    if kind == "missing":
        return "this key is required", "add it"
    if kind == "greater_than_equal":
        return f"{found} is too small", f"write {context['ge']:,.0f} or more"
    if kind == "less_than_equal":
        return f"{found} is too large", f"write {context['le']:,.0f} or less"
    if kind.startswith("int_"):
        return f"expected a whole number, found {found}", "write digits only, such as 3"
    if kind == "tuple_type":
        return f"expected a list, found {found}", 'write ["a", "b"]'
    if kind.startswith("bool_"):
        return f"expected true or false, found {found}", "write true or false"
    return f"expected a number, found {found}", "write a number such as 1.5, with no unit and no separators"
