"""Prints a line for each command, argument and flag. It imports only fleet and Typer, so a release's Python runs it."""

import typer.main

from fleet.cli.main import build_app


def lines(command, path):
    yield path
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    flags = [each for each in command.params if each.param_type_name == "option"]
    for count in range(sum(argument.required for argument in arguments), len(arguments) + 1):
        yield " ".join([path, "takes", *([argument.name.upper() for argument in arguments[:count]] or ["no argument"])])
    if any(argument.nargs == -1 for argument in arguments):
        yield f"{path} takes any number of arguments"
    if not any(flag.required for flag in flags):
        yield f"{path} needs no flag"
    for flag in flags:
        for name in (*flag.opts, *flag.secondary_opts):
            meaning = "" if name.startswith("--") else f" is {max(flag.opts, key=len)}"
            yield f"{path} {name}{'' if flag.is_flag else ' VALUE'}{meaning}"
    yield from (f"{path} {name}" for name in command.context_settings.get("help_option_names", ()))
    for name, inner in getattr(command, "commands", {}).items():
        yield from lines(inner, f"{path} {name}")


if __name__ == "__main__":
    print(*lines(typer.main.get_command(build_app()), "fleet"), sep="\n")
