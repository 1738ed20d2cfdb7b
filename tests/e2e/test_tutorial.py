"""docs/tutorial.md, run from its practice project to its end, with the real claude against a scripted model."""

import re
import shlex
import subprocess

from tests.support.agents import AGENTS
from tests.support.fleets import TOP
from tests.support.model_server import ModelServer

CLAUDE = AGENTS["claude"]
BLOCKS = re.findall(r"(?ms)^```(\w+)\n(.*?)^```", (TOP / "docs/tutorial.md").read_text().partition("## Make a")[2])
DISCOUNT = "def total(prices, discount=0):\n{}    return sum(prices) * (100 - discount) / 100\n"
REFUSAL = '    if discount > 100:\n        raise ValueError("discount is over 100")\n'


def script(server):
    def edits(command, message):
        return CLAUDE.shell(command).using(9000, 400), CLAUDE.say(message).using(9500, 60)

    def writes(text, message):
        return edits(f"printf %s {shlex.quote(text)} > cart.py", message)

    first = writes(DISCOUNT.format(""), "total now takes a discount.")
    steps = {"work": (*first, *writes(DISCOUNT.format(REFUSAL), "A discount over 100 now raises ValueError."))}
    for name in ("cart", "receipt"):
        steps[f"doc-{name}-py"] = edits(f"""sed -i '1a\\    "The {name}."' {name}.py""", "Added a docstring.")
    steps["readme"] = edits("echo '# Shop' > README.md", "Wrote the README.")
    for id, each in steps.items():
        server.script(*each, marker=f"You are the worker `{id}`")


def steady(text):
    """The lines, less what differs from run to run: hashes, times, and the spaces that align them."""
    text = re.sub(r"\b[0-9a-f]{7,40}\b|\d\d:\d\d:\d\d|\b[\d.]+s\b", "#", text)
    return {" ".join(line.split()) for line in text.splitlines()} - {"", "…"}


def test_each_command_prints_what_the_tutorial_shows(fleet):
    shop, ran = fleet.home / "shop", []

    def run(command, cwd):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(["sh", "-ec", command], cwd=cwd, env=fleet.env, text=True, **streams)
        assert done.returncode == 0, done.stdout
        return done.stdout.replace(str(fleet.home), "/home/you")

    (fleet.home / ".gitconfig").write_text("[user]\nname = You\nemail = you@example.invalid\n")
    with ModelServer() as server:
        fleet.env |= CLAUDE.set_up(fleet.home, server)
        script(server)
        for language, text in BLOCKS:
            if language == "sh":
                run(text, fleet.home)
            elif language == "json":
                (shop / ".fleets/docs").mkdir()
                (shop / ".fleets/docs/fleet.json").write_text(text)
            for command, shown in re.findall(r"(?m)^\$ (.*)\n((?:[^$\n].*\n|\n)*)", text):
                assert steady(shown) - steady(run(command, shop)) == set(), command
                ran.append(command)
    assert len(ran) > 10 and (shop / "README.md").exists() and REFUSAL in (shop / "cart.py").read_text()
