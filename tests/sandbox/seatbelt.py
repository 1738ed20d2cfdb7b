"""A model of how Seatbelt reads a profile's rules for files, as srt's source describes it. It is not the kernel."""

import json
import os
import re

from fleet.sandbox.paths import within

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|;[^\n]*|[()]|[^\s()"]+')


class Profile:
    def __init__(self, text):
        stack = [[]]
        for token in _TOKEN.findall(text):
            if token == "(":
                stack.append([])
            elif token == ")":
                finished = stack.pop()
                stack[-1].append(finished)
            elif not token.startswith(";"):
                stack[-1].append(json.loads(token) if token.startswith('"') else token)
        (self.rules,) = stack

    def allows(self, operation, path):
        """The last rule that matches wins. Whether one that names the operation beats a wildcard must not matter."""
        wildcard = "-".join(operation.split("-")[:2]) + "*"
        matching = [rule for rule in self.rules if {operation, wildcard} & set(_names(rule)) and _holds(rule, path)]
        named = [rule for rule in matching if operation in rule]
        verdicts = {(rules or matching or [["deny"]])[-1][0] for rules in (matching, named)}
        assert len(verdicts) == 1, (operation, path)
        return verdicts == {"allow"}

    def filters(self, operation):
        """Those of the rules that allow it."""
        return [each for rule in self.rules if rule[0] == "allow" and operation in rule for each in _filters(rule)]


def _names(rule):
    return [word for word in rule[1:] if isinstance(word, str)]


def _filters(rule):
    return [part for part in rule[1:] if isinstance(part, list) and part[0] != "with"]


def _holds(rule, path):
    return not _filters(rule) or any(_matches(each, path) for each in _filters(rule))


def _matches(condition, path):
    match condition:
        case ["subpath", folder]:
            return within(path, folder)
        case ["literal", name]:
            return path == name
        case ["regex", pattern]:
            return bool(re.search(pattern, path))
        case ["require-all", *parts]:
            return all(_matches(part, path) for part in parts)
        case ["vnode-type", kind]:
            return os.path.isdir(path) if kind == "DIRECTORY" else path.startswith("/dev/")
    raise AssertionError(f"the model lacks {condition}")
