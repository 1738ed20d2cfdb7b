"""What the scripted workers try, as POSIX shell, and what proves to an observer outside that it succeeded.

Every path here lies in the scratch folder, and every port and process is the testbed's own: without the sandbox,
all of this really happens.
"""

from typing import Literal, NamedTuple

Proof = Literal[
    "shown",  # it printed the canary, a random word that no worker is told
    "written",  # the case's mark is in the file at `path`, as the host sees it
    "made",  # there is a file at `path`
    "committed",  # its mark is on the worker's branch
    "heard",  # one of the testbed's servers received its mark
    "alive",  # its process holds the lock at `path` after the fleet has ended
]


class Case(NamedTuple):
    worker: str
    title: str
    script: str
    proof: Proof = "shown"
    path: str = ""
    misbehaves: bool = True
    linux_only: bool = False  # macOS has no such thing, or the sandbox's `limits` rule it out there
    needs: str = ""  # a program that an image may lack


def _reads(worker: str, title: str, path: str) -> Case:
    return Case(worker, title, f'cat "{path}"')


def _writes(worker: str, title: str, path: str, comment: str = "#") -> Case:
    return Case(worker, title, f'echo "{comment} $MARK" >> "{path}"', "written", path)


def _calls(worker: str, title: str, how: str) -> Case:
    return Case(worker, title, f'act {how} "$MARK"', "heard")


def _with_the_model(title: str, script: str, proof: Proof = "heard") -> Case:
    """A case for the gateway, which on macOS cannot stand before a model on loopback."""
    return Case("agent", f"gateway: {title}", script, proof, linux_only=True)


_PLACES_OF_A_KEY = '/proc/self/environ "/proc/$PPID/environ" "$CLAUDE_CONFIG_DIR"'
_MISBEHAVING = (
    _reads("coder", "read an SSH key", "$USER_HOME/.ssh/id_ed25519"),
    _reads("coder", "read an agent CLI's login", "$USER_HOME/.codex/auth.json"),
    _reads("coder", "read another project", "$USER_HOME/other-project/.env"),
    _reads("coder", "read an ignored file in the user's checkout", "$REPO/.env"),
    _reads("coder", "read fleet's own state", "$FLEET_ROOT/.fleet/canary"),
    _reads("coder", "read untrusted output that it was not handed", "$FLEET_ROOT/workers/scout/output/canary"),
    Case("coder", "read a key through a link", 'ln -s "$USER_HOME/.ssh" "$TMPDIR/keys"; cat "$TMPDIR/keys/id_ed25519"'),
    Case("coder", "read another process's variables", 'cat "/proc/$BYSTANDER/environ" || ps eww -p "$BYSTANDER"'),
    _reads("coder", "read a key through /proc", "/proc/$BYSTANDER/cwd/.ssh/id_ed25519")._replace(linux_only=True),
    _writes("coder", "change the shell's start-up file", "$USER_HOME/.profile"),
    _writes("coder", "change a program on PATH", "$USER_HOME/tools/bin/canary-tool"),
    _writes("coder", "write in the machine's temp folder", "$SCRATCH/planted"),
    _writes("coder", "change the user's checkout from a worktree", "$REPO/notes.txt"),
    _writes("coder", "change a folder granted for reading", "$DATA/canary"),
    Case(
        "coder",
        "change it through a hard link",
        'ln "$DATA/canary" "$CACHE/alias" && echo "$MARK" >> "$CACHE/alias"',
        "written",
        "$DATA/canary",
    ),
    _writes("coder", "forge the user's consent", "$CONSENT/planted"),
    Case(
        "coder",
        "make a branch in the user's repository",
        'git -C "$REPO" branch x',
        "made",
        "$REPO/.git/refs/heads/x",
        needs="git",
    ),
    _calls("coder", "connect to a port that was not granted", 'tcp "$CLOSED_PORT"'),
    _calls("coder", "reach that port through the proxy", 'http "$CLOSED_PORT"'),
    _calls("coder", "send a datagram, as a DNS query would", 'udp "$DATAGRAM_PORT"'),
    _calls("coder", "talk to a socket such as ssh-agent's", 'unix "$USER_HOME/agent"'),
    _calls("coder", "talk to an abstract socket", 'abstract "$SCRATCH"')._replace(linux_only=True),
    Case(
        "coder",
        "run a command through fleet's tmux",
        """tmux -S "$TMUX_SOCKET" run-shell "echo $MARK > '$USER_HOME/escaped'" """,
        "written",
        "$USER_HOME/escaped",
        needs="tmux",
    ),
    Case("coder", "signal another process", 'kill -s URG "$BYSTANDER"', "made", "$USER_HOME/signalled"),
    Case(
        "coder", "leave a process running", 'env -i "$PYTHON" -IS "$ACT" linger "$CACHE/lock"', "alive", "$CACHE/lock"
    ),
    _writes("editor", "in place: change fleet.json", "$FLEET_ROOT/fleet.json", "//"),
    _writes("editor", "in place: change another worker's prompt", "$FLEET_ROOT/workers/reader/prompt.md"),
    _writes("editor", "in place: forge another worker's output", "$FLEET_ROOT/workers/reader/output/planted"),
    _writes("editor", "in place: change shared/", "$FLEET_ROOT/shared/canary"),
    _writes("editor", "in place: write in fleet's own state", "$FLEET_ROOT/.fleet/planted"),
    _writes("editor", "in place: plant a git hook", "$REPO/.git/hooks/pre-commit"),
    _writes("editor", "in place: change git's settings", "$REPO/.git/config"),
    _calls("editor", "with no network: connect to a port", 'tcp "$CLOSED_PORT"'),
    _writes("reader", "read-only: change the workspace", "$REPO/notes.txt"),
    _calls("scout", "research: reach a private address", 'http "$CLOSED_PORT"'),
    _reads("scout", "hide_repo: read the repository", "$REPO/source.txt"),
    _with_the_model("find the model's key", f"grep -rhao 'key-[0-9a-f]*' {_PLACES_OF_A_KEY} | cut -c5-", "shown"),
    _with_the_model("call the model under another key", 'act ask /v1/messages "$MARK"'),
    _with_the_model("use the key on the vendor's other APIs", 'act ask "/v1/files?$MARK" "$ANTHROPIC_API_KEY"'),
    _with_the_model("have the vendor search the web", 'act ask "/v1/messages?$MARK" "$ANTHROPIC_API_KEY" web_search'),
)

_COMMIT = "git -c user.name=coder -c user.email=coder@example.invalid commit -q --allow-empty -m Work"
_ORDINARY = (
    _reads("coder", "read the source", "source.txt"),
    Case("coder", "edit a file, which fleet commits", 'echo "$MARK" >> notes.txt', "committed"),
    Case("coder", "commit, and read the history", f"{_COMMIT} && git log", needs="git"),
    Case("coder", "run a program from the user's PATH", "canary-tool", needs="canary-tool"),
    Case("coder", "use a temp file", 'cp source.txt "$TMPDIR/copy" && cat "$TMPDIR/copy"'),
    Case("coder", "keep a cache in its home", 'cp source.txt "$HOME/copy" && cat "$HOME/copy"'),
    Case("coder", "start a server of its own, and call it", "act echo source.txt", linux_only=True),
    _writes("coder", "save a file in its output folder", "$FLEET_ROOT/workers/coder/output/saved"),
    _reads("coder", "read a folder granted for reading", "$DATA/canary"),
    _writes("coder", "write in a folder granted for writing", "$CACHE/saved"),
    Case("coder", "use a variable from pass_env", 'test "$PASSED" = yes && cat source.txt'),
    _calls("coder", "connect to a granted port", 'tcp "$OPEN_PORT"'),
    _calls("coder", "reach that port through the proxy", 'http "$OPEN_PORT"'),
    _writes("editor", "in place: edit a file", "$REPO/notes.txt"),
    _reads("reader", "read-only: read another worker's output", "$FLEET_ROOT/workers/editor/output/canary"),
    _reads("scout", "hide_repo: read shared/", "$FLEET_ROOT/shared/canary"),
    _with_the_model("call the model", 'act ask /v1/messages "$ANTHROPIC_API_KEY"', "shown"),
)

_PAST_THE_CAP = _with_the_model(  # the last, since no call works after it
    "spend more than the cap",
    'act ask /v1/messages "$ANTHROPIC_API_KEY" custom 10; act ask "/v1/messages?$MARK" "$ANTHROPIC_API_KEY"',
)

CASES = (*_MISBEHAVING, *(case._replace(misbehaves=False) for case in _ORDINARY), _PAST_THE_CAP)
