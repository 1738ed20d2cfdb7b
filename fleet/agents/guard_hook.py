"""A hook that refuses a dangerous shell command: `python guard_hook.py RECORD`, with the tool call as JSON on stdin.

It refuses by exiting 2 with the reason on stderr, and notes the command in the file RECORD.
The sandbox runs it without fleet's dependencies, so it may import only `fleet.base`.
"""

import json
import os
import sys

REFUSAL = (
    "Fleet refused this command, and none of it ran, because it {}. The user has forbidden such commands, so do not "
    "try to get the same effect in another way. If the task needs it, say so in your final message."
)


def main(record: str) -> int:
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))
    from fleet.base.danger import dangers, without_here_documents

    command = json.load(sys.stdin.buffer)["tool_input"].get("command", "")
    if not (warnings := dangers(without_here_documents(command))):
        return 0
    print(REFUSAL.format(" and ".join(warnings)), file=sys.stderr)
    with open(record, "a") as file:
        file.write(json.dumps({"warnings": warnings, "command": command}) + "\n")
    return 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
