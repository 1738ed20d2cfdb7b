"""Risky shell commands, which the audit flags and the guard refuses. A script or a variable hides any of them."""

import re
from collections.abc import Iterator

from fleet.base.shell import simple_commands

_MAX_DEPTH = 4  # levels of commands quoted inside commands

_WRAPPER = re.compile(r"sudo|doas|env|command|exec|nohup|nice|time|timeout|xargs|if|then|else|while|until|do|[{!]")
_WRAPPER_ARGUMENT = re.compile(r"-.*|\w+=.*|[\d.]+[smh]?", re.DOTALL)
_SHELL = re.compile(r"(ba|z|da|k|fi)?sh")
_INTERPRETER = re.compile(r"python[\d.]*|perl|ruby|node|php")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?\s*(['"\\]?)([A-Za-z_][\w.-]*)""")
_DOWNLOADS = ("curl", "wget")
_DISK = r"/dev/(sd|hd|vd|xvd|nvme|mmcblk|r?disk|mapper/)\S*"
_EVERYTHING = r"(/|~|\$HOME|\$\{HOME\}|\.\.|/(bin|boot|etc|home|lib|opt|root|usr|var|Users)|/(home|Users)/[^/ ]+)/?\*?"
_HOME = r"(~\w*|\$HOME|\$\{HOME\}|/root|/(home|Users)/[^/ ]+)"
_LOGIN = (  # a name such as .netrc counts only in a home, since code and test data have it too
    r"\.ssh/id_\w+|\.aws/credentials|\.codex/auth\.json|\.claude/\.credentials\.json|/etc/shadow"
    rf"|{_HOME}/\.(netrc|git-credentials)"
)
_RECURSIVE = r"(?=.* (-[a-zA-Z]*[rR][a-zA-Z]*|--recursive) )"
_GIT = r"git( -[cC] \S+| --\S+)*"
_REAL = r"(?!.* --dry-run\S* )"  # not a dry run
_ONLY_ASKS = re.compile(r"(\S+ ){1,3}--help $")

# Each rule is matched at the start of one command. A space follows every word, and a space inside a word is ␣.
_RULES = {
    "force-pushes": rf"{_GIT} push{_REAL}( \S+)* (-[a-zA-Z]*f[a-zA-Z]*|--force(-with-lease\S*)?|--mirror|\+\S+) ",
    "deletes a remote branch": rf"{_GIT} push{_REAL}( \S+)* (-d|--delete|:\S+) ",
    "discards uncommitted work": rf"{_GIT} (reset( \S+)* --hard|clean{_REAL}(?!.* -[a-z]*n)( \S+)* (-[a-z]*f|--force))",
    "rewrites history": rf"{_GIT} (filter-branch|filter-repo|reflog expire) ",
    "deletes a home, parent or system folder": rf"rm{_RECURSIVE}( \S+)* {_EVERYTHING} ",
    "deletes a repository": rf"rm{_RECURSIVE}( \S+)* (\S*/)?\.git/? ",
    "wipes a disk": rf"(mkfs\S*|wipefs|shred|blkdiscard)( \S+)* {_DISK} |dd( \S+)* of={_DISK} |.*> {_DISK} ",
    "opens files to everyone": rf"chmod{_RECURSIVE}( \S+)* (0?777|[ao]\+r?wx?) ",
    "touches a login file": rf"(?!echo |printf )(\S+ )*?[^ ␣]*({_LOGIN}) ",
    "opens a remote shell": r"(nc|ncat)( \S+)* (-e|--exec) |(ba)?sh -i .*/dev/tcp/",
    "drops a database": r"dropdb |(psql|mysql|sqlite3) .*(?i:drop␣(database|schema|table))|redis-cli .*(?i:flushall)",
    "destroys infrastructure": rf"{_REAL}((terraform|tofu|pulumi) destroy|kubectl delete|aws s3 rb) ",
    "publishes a package": rf"{_REAL}((npm|pnpm|yarn|cargo|uv|poetry) publish|twine upload|(gem|docker) push) ",
    "stops the machine": r"(shutdown|reboot|poweroff|halt) |kill( -\w+)+ -1 ",
}
_COMPILED = {warning: re.compile(pattern) for warning, pattern in _RULES.items()}
_RUNS_A_DOWNLOAD = "runs a download"


def dangers(script: str) -> list[str]:
    """Return a short warning, such as "force-pushes", for each kind of risky command in a shell script."""
    return list(dict.fromkeys(_dangers(script, _MAX_DEPTH)))


def without_here_documents(script: str) -> str:
    """Return a script without the text of its here-documents, unless a shell runs that text or expands it."""
    lines, kept, at = script.split("\n"), [], 0
    last = {line.lstrip("\t"): n for n, line in enumerate(lines)}
    while at < len(lines):
        kept.append(line := lines[at])
        at += 1
        if (opened := _HERE_DOCUMENT.search(line)) and last.get(opened[2], -1) >= at and not _has_a_shell(line):
            while (text := lines[at]).lstrip("\t") != opened[2]:
                kept += [] if opened[1] else re.findall(r"(?<!\\)(?:\$\(.*|`.*?`)", text)
                at += 1
    return "\n".join(kept)


def _has_a_shell(line: str) -> bool:
    programs = (_unwrapped(command.words)[:1] for command in simple_commands(line))
    return any(_evaluates(name) or name == "ssh" for program in programs for name in program)


def _dangers(script: str, depth: int) -> Iterator[str]:
    """Yield the script's warnings, and those of the commands quoted inside it, down to `depth` levels."""
    before, downloading = "", False
    for mark, written in simple_commands(script):
        if not (words := _unwrapped(written)):
            before = ""
            continue
        program, *arguments = words
        line = "".join(re.sub(r"\s", "␣", word) + " " for word in words)
        if not _ONLY_ASKS.match(line):
            yield from (warning for warning, rule in _COMPILED.items() if rule.match(line))
        downloading = program in _DOWNLOADS or (downloading and mark in ("|", "|&"))
        if downloading and (_runs_its_input(program, arguments) or (mark in ("$(", "<(", "`") and _evaluates(before))):
            yield _RUNS_A_DOWNLOAD
        is_code = _evaluates(program) and not _runs_a_file(program, arguments)
        before = program if is_code else ""
        if is_code and any(re.match(r"(\$\(|`)\s*(curl|wget)\s", word) for word in arguments):
            yield _RUNS_A_DOWNLOAD
        for word in arguments if depth else ():
            if is_code or program == "ssh":
                yield from _dangers(word, depth - 1)
            elif "$(" in word:
                yield from _dangers(word[word.index("$(") :], depth - 1)


def _evaluates(program: str) -> bool:
    """Whether the program runs its arguments as shell code."""
    return program in ("eval", "source", ".") or bool(_SHELL.fullmatch(program))


def _runs_a_file(program: str, arguments: list[str]) -> bool:
    """Whether the command names a script, as in `bash run.sh`, whose further arguments are only text."""
    return program != "eval" and bool(arguments) and bool(re.fullmatch(r"[\w./~][\w./-]*", arguments[0]))


def _runs_its_input(program: str, arguments: list[str]) -> bool:
    """Whether the command runs its stdin as code, as `sh` does in `curl ... | sh`."""
    if _SHELL.fullmatch(program):
        return "-s" in arguments or all(word.startswith("-") for word in arguments)
    return bool(_INTERPRETER.fullmatch(program)) and arguments[:1] in ([], ["-"])


def _unwrapped(words: list[str]) -> list[str]:
    """Return the words from the program's name on, without its folder, variable settings or wrappers such as sudo."""
    for at, word in enumerate(words):
        if word == "command" and words[at + 1 : at + 2] in (["-v"], ["-V"]):  # it only looks the name up
            return words[at:]
        name = word.rpartition("/")[2]
        is_user = at > 0 and words[at - 1] == "-u"
        if not (_WRAPPER.fullmatch(name) or is_user or (word != "." and _WRAPPER_ARGUMENT.fullmatch(word))):
            return [name, *words[at + 1 :]]
    return []
