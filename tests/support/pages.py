"""Finds the plans, commands and links in a Markdown page. CONTRIBUTING.md states the conventions."""

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import typer.main
from markdown_it import MarkdownIt

from fleet.cli.main import build_app
from fleet.spec import reader
from fleet.spec.diagnostics import Diagnostics
from fleet.spec.inputs import GivenInputs
from fleet.spec.load import load
from tests.support.fleets import TOP

APP = typer.main.get_command(build_app())
_SCRIPTS = ("sh", "bash", "shell", "zsh", "yaml")
_COMMAND = re.compile(r"(?:^|[;&|(]|\brun:)\s*(?:\w+=\S*\s+)*(?:\S*bin/)?fleet +([^;&|()\n]*)", re.MULTILINE)


def _tokens(page):
    for token in MarkdownIt().enable("table").parse(page):
        yield token
        yield from token.children or ()


def _language(token):
    return (token.info.split() or [""])[0] if token.type == "fence" else None


def commands_in_page(page):
    for token in _tokens(page):
        if token.type == "code_inline" or _language(token) in _SCRIPTS:
            yield from commands_in_script(re.sub(r"(?m)^\$ ", "", token.content))
        elif token.type == "fence":
            yield from commands_in_script("\n".join(re.findall(r"(?m)^\$ (.*)", token.content)))


def commands_in_script(script):
    """The words after each `fleet`, with quoted text blanked."""
    bare = re.sub(r""""[^"\n]*"|'[^'\n]*'""", "TEXT", script.replace("\\\n", " "))
    bare = re.sub(r"(?m)(^|\s)#.*", "", bare)
    return [re.sub(r"[\[\]]", " ", found).split() for found in _COMMAND.findall(bare)]


def command_fault(words):
    command, path = APP, "fleet"
    for word in words:
        if re.fullmatch(r"--?[a-zA-Z][\w-]*", flag := word.partition("=")[0]):
            known = {"-h", "--help", *(name for each in command.params for name in (*each.opts, *each.secondary_opts))}
            if flag not in known:
                return f"`{path}` has no flag {flag}"
        elif hasattr(command, "commands"):
            if not re.fullmatch("[a-z][a-z-]*", word):
                return None  # a placeholder
            if word not in command.commands:
                return f"there is no command `{path} {word}`"
            command, path = command.commands[word], f"{path} {word}"
    return None


def plans_in_page(page):
    """Raises on a block that looks like a whole plan and is not JSON."""
    for token in _tokens(page):
        text = token.content.strip()
        if _language(token) not in ("json", "jsonc") or not text.startswith("{"):
            continue
        if not re.search(r'"(workers|problem)"\s*:', text) or re.search(r"\.\.\.|…", re.sub(r'"[^"\n]*"', "", text)):
            continue
        plan = reader.parse(text, Diagnostics(), "")
        if plan.keys() & {"workers", "problem"} and "fleet" not in plan:  # that key marks a command's output
            yield plan


def recipes():
    """The code blocks of each recipe, by its name and then by their language."""
    sections = (TOP / "docs/recipes.md").read_text().split("\n## ")[1:]
    blocks = (dict(re.findall(r"(?ms)^```(\w+)\n(.*?)^```", section)) for section in sections)
    return {each["sh"].split()[3]: each for each in blocks}


def load_with_its_paths(plan, scratch):
    """Load the plan from a folder two deep in a repository, after making whatever it names below `scratch`."""
    top = scratch / "some/where/project"
    root = top / "fleets/example"
    plan = json.loads(json.dumps(plan))

    def place(text, base=root):
        path = scratch / "outside" / text.lstrip("~/") if text.startswith(("/", "~")) else base / text
        path = Path(os.path.normpath(path))
        assert path.is_relative_to(scratch)
        return path

    def folder(text):
        if not place(text).is_file():
            place(text).mkdir(parents=True, exist_ok=True)
        return str(place(text))

    def file(path, text="Some text.\n"):
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.write_text(text)

    root.mkdir(parents=True)
    if "repo" in plan:
        plan["repo"] = folder(plan["repo"])
    repository = Path(plan.get("repo", top))
    (repository / ".git").mkdir(exist_ok=True)
    if problem := plan.get("problem"):
        workdir = Path(folder(problem.get("workdir") or "."))
        problem |= {"workdir": str(workdir)} if problem.get("workdir") else {}
        file(place(problem.get("program_md", "program.md")))
        file(workdir / "candidate.py")
    for worker in plan.get("workers", ()):
        if "task" not in worker:
            file(root / "workers" / worker["id"] / "prompt.md")
        if isinstance(schema := worker.get("output_schema"), str):
            file(place(schema), "{}")
            worker["output_schema"] = str(place(schema))
        each = worker.get("for_each")
        if isinstance(each, dict) and "checklist" in each:
            file(place(each["checklist"]), "- [ ] An entry\n")
        if isinstance(each, dict) and "glob" in each:
            name = re.sub(r"\*+", "one", re.sub(r"\{([^,}]*)[^}]*\}", r"\1", each["glob"]))
            for base in (root, repository):
                place(name, base).mkdir(parents=True, exist_ok=True)
    for section in (plan.get("config", {}), *plan.get("workers", ())):
        for key in section.keys() & {"read", "write"}:
            section[key] = [
                folder(text) for text in ([section[key]] if isinstance(section[key], str) else section[key])
            ]
    (root / "fleet.json").write_text(json.dumps(plan))
    required = {name: "Some text." for name, keys in plan.get("inputs", {}).items() if "default" not in keys}
    return load(root, cwd=top, inputs=GivenInputs(required))


def broken_links(path):
    page = path.read_text()
    targets = [token.attrs.get("href") or token.attrs.get("src") for token in _tokens(page)]
    for token in _tokens(page):
        if token.type.startswith("html"):
            targets += re.findall(r'(?:src|href|srcset)="([^"]+)"', token.content)
    for target in filter(None, targets):
        link = urlsplit(target)
        file = path.parent / unquote(link.path) if link.path else path
        if link.scheme or link.netloc:
            continue
        if not file.exists() or (link.fragment and file.suffix == ".md" and link.fragment not in _anchors(file)):
            yield target


def _anchors(path):
    tokens = MarkdownIt().parse(path.read_text())
    titles = (tokens[n + 1].content for n, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}
