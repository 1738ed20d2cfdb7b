"""A stand-in for the `claude` program, for behaviour that the real one cannot be made to show on demand."""

import json
import os
import shlex

import psutil

MODEL = "claude-sonnet-4-5"


def fake_claude(fleet, script):
    """Put a `claude` on the fleet's PATH that reads its prompt into $PROMPT and then runs this shell script."""
    program = fleet.home.parent / "fake/bin/claude"
    program.parent.mkdir(parents=True, exist_ok=True)
    program.write_text(f"#!/bin/sh\nPROMPT=$(cat)\n{script}\n")
    program.chmod(0o755)
    fleet.env |= {"PATH": f"{program.parent}:{os.environ['PATH']}", "ANTHROPIC_API_KEY": "dummy-key-for-tests"}


def emit(**event):
    return f"printf '%s\\n' {shlex.quote(json.dumps(event))}"


def response(tokens=1000):
    """Shell that prints a model response which costs money. To price it, the runner starts a process."""
    said = {"id": "m0", "model": MODEL, "content": [], "usage": {"input_tokens": tokens, "output_tokens": tokens}}
    return emit(type="assistant", message=said)


def answer(text="done", cost=0.1, **more):
    """Shell that prints a successful result."""
    result = {"subtype": "success", "is_error": False, "num_turns": 1, "result": text, "total_cost_usd": cost}
    said = {"id": "m1", "model": MODEL, "content": [{"type": "text", "text": text}]}
    return f"{emit(type='assistant', message=said)}; {emit(type='result', **result | more)}"


def processes_naming(text):
    """Living processes with this in their command line."""
    listed = psutil.process_iter(["cmdline", "status"])
    return [p for p in listed if p.info["status"] != "zombie" and text in " ".join(p.info["cmdline"] or ())]
