"""Writing and parsing commit messages. Fleet reads its decisions back from trailers, so no agent may write one."""

import re
from collections.abc import Iterable, Mapping

from fleet.base.github_text import inert
from fleet.base.text import one_line, visible
from fleet.spec.plan import Worker

# What git takes, at the start of a line, for a trailer, a comment or the end of the message. Such a line is indented,
# and so is one that would pass for that, so that `parse` can undo it.
_MEANINGFUL = re.compile(r"(?:  )*+(?:[\w-]+\s*:|---|#|\(cherry picked|.* >8 )")
_MEANINGFUL_SUBJECT = re.compile(r"fleet-[\w-]*\s*:|---|#|.* >8 ", re.IGNORECASE)
_WORKERS_SIGN_OFF = re.compile(r"^Signed-off-by: fleet worker <worker@fleet\.localhost>\n", re.MULTILINE)
_TRAILER = re.compile(r"([A-Za-z0-9-]+): ?(.*)")

# The footers of git and of Conventional Commits. Of single words only the known ones count, or "Note: ..." would.
_FOOTER = re.compile(
    r"(?!fleet-)(?:BREAKING CHANGE|[a-z0-9]+(?:-[a-z0-9]+)+|refs?|see|link|cc|bug|issue|ticket|changelog): \S"
    r"|(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?|refs?)(?:: \S| [\w./-]*#\u200b?\d| https://)",
    re.IGNORECASE | re.ASCII,
)  # U+200B is what `inert` adds


def message(subject: str, body: str, trailers: Mapping[str, str]) -> str:
    """Build a commit message in which nothing in `subject` or `body` can pass for a trailer."""
    subject = one_line(subject, 100) or "No description"
    if _MEANINGFUL_SUBJECT.match(subject):
        subject = f'"{subject}"'
    lines = (line.rstrip() for line in visible(body).strip().split("\n"))
    paragraphs = (
        subject,
        "\n".join(f"  {line}" if _MEANINGFUL.match(line) else line for line in lines),
        "\n".join(_lines_of(trailers)),
    )
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def attempt_message(
    name: str, worker: Worker | None, messages: list[str], report: str, earlier: Iterable[str] = ()
) -> str:
    """Describe an attempt's work: by the agent's own subject if it made one commit, else by its task or its report.

    The footers of the agent's commits are kept, as are those in `earlier`: the body of the commit that this replaces.
    """
    task = worker.task.strip() if worker else ""
    if worker and worker.shows_item and isinstance(worker.item, str):  # all of its list share that task
        task = worker.item
    choices = (messages[0] if len(messages) == 1 else "", task, report.strip(), f"Work of {name}")
    subject = next(filter(None, choices)).partition("\n")[0]
    own = [text.partition("\n\n") for text in messages]
    steps = "\n".join(f"- {line}" for line, _, _ in own) if len(own) > 1 else ""
    parts = [split_footers(text) for _, _, text in own]
    body = "\n\n".join(filter(None, (report[:4000].strip(), steps, *(prose for prose, _ in parts))))
    footers = [line for _, found in (*map(split_footers, earlier), *parts) for line in found]
    trailers = {"Fleet-Worker": name, **(worker.label_trailer if worker else {})}
    if worker and worker.untrusted:
        subject, body, footers = inert(subject), inert(body), list(map(inert, footers))
    return message_with_footers(subject, body, [*footers, *_lines_of(trailers)])


def with_sign_off_of(author: str, text: str) -> str:
    """Return a message in which what `git commit -s` wrote in a sandbox names the commit's author, as the DCO asks."""
    signed = f"Signed-off-by: {one_line(author, 1000)}\n"
    return _WORKERS_SIGN_OFF.sub(lambda _: "" if f"\n{signed}" in text else signed, text)  # a revision's has it already


def _lines_of(trailers: Mapping[str, str]) -> list[str]:
    return [f"{key}: {one_line(value, 1000)}" for key, value in trailers.items()]


def split_footers(body: str) -> tuple[str, list[str]]:
    """Split an agent's text into its prose and the footers that end its paragraphs. None is one of fleet's."""
    prose, footers = list[str](), list[str]()
    for paragraph in visible(body).split("\n\n"):
        lines, found = paragraph.strip("\n").split("\n"), list[str]()
        block = [one_line(each, 1000) for each in re.split(r"\n(?![ \t])", "\n".join(lines))]  # unfolded
        if any(map(_FOOTER.match, block)) and all(_FOOTER.match(each) or _TRAILER.match(each) for each in block):
            prose.append("\n".join(each for each in block if not _is_agents_footer(each)))
            footers += filter(_is_agents_footer, block)
            continue
        for n in reversed(range(len(lines))):
            wraps = lines[n].startswith(("BREAKING CHANGE: ", "BREAKING-CHANGE: "))
            if _FOOTER.match(lines[n]) and (wraps or n == len(lines) - 1):
                found.insert(0, one_line(" ".join(lines[n:]), 1000))
                del lines[n:]
        prose.append("\n".join(lines))
        footers += found
    return "\n\n".join(filter(None, prose)), footers


def _is_agents_footer(line: str) -> bool:
    """Whether a line that stands among footers is one too. An address, such as https://..., is not."""
    return bool(_FOOTER.match(line) or re.match(r"(?!fleet-)[a-z0-9-]+: \S", line, re.IGNORECASE | re.ASCII))


def message_with_footers(subject: str, body: str, footers: Iterable[str]) -> str:
    """Build a commit message that ends in footers. Those that git cannot read come first, or it would read none."""
    lines = dict.fromkeys(footers)
    others = "\n".join(line for line in lines if not _TRAILER.fullmatch(line))
    trailers = "\n".join(filter(_TRAILER.fullmatch, lines))
    return "\n\n".join(filter(None, (message(subject, body, {}).rstrip("\n"), others, trailers))) + "\n"


def parse(text: str) -> tuple[str, str, dict[str, str]]:
    """Split a commit message into its subject, its body and fleet's trailers. This is the inverse of `message`.

    Other trailers, which may repeat, are the body's last paragraph.
    """
    subject, _, rest = text.partition("\n")
    rest = rest.strip("\n")
    body, _, last = rest.rpartition("\n\n")
    lines = last.split("\n")
    trailers = [(found[1], found[2]) for line in lines if (found := _TRAILER.fullmatch(line))]
    if len(trailers) != len(lines):
        body, trailers = rest, []
    elif others := [line for line in lines if not line.startswith("Fleet-")]:
        body = "\n\n".join(filter(None, (body, "\n".join(others))))
        trailers = [each for each in trailers if each[0].startswith("Fleet-")]
    restored = (line.removeprefix("  ") if _MEANINGFUL.match(line) else line for line in body.split("\n"))
    return subject, "\n".join(restored), dict(trailers)
