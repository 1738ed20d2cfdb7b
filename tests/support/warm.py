"""Runs `fleet` in a fork of a process that has imported it already, which saves half a second a command.

`python warm.py SOCKET` is that process, and ends with its input. warm_call.py asks it to run a command.
"""

import atexit
import contextlib
import gc
import importlib
import marshal
import os
import select
import socket
import sys

_LIBRARIES = ("git", "libtmux", "markdown_it", "pathspec", "psutil", "yaml")
_MODULES = (
    *("cli.main", "cli.starting", "cli.following", "cli.status", "cli.adjusting", "lifecycle.reset"),
    *("tasks.land", "tasks.review_loop", "tasks.search", "tasks.final_review", "views.table", "views.work"),
    *("sandbox.bubblewrap", "sandbox.hints", "sandbox.network.exit", "agents.claude", "agents.command"),
    *("agents.price_cache", "views.approval", "views.audit", "views.report.page", "views.report.markdown"),
)


def serve(address):
    exit_code = []
    atexit.register(_leave, exit_code)  # first, so that it is called last
    main = _import_fleet()
    listener, running = socket.create_server(address, family=socket.AF_UNIX), {}
    print("ready", flush=True)
    while sys.stdin not in (ready := select.select([sys.stdin, listener, *running], [], [])[0]):
        for ended in running.keys() & ready:
            _report(*running.pop(ended))
            os.close(ended)
        if listener in ready:
            client, _ = listener.accept()
            if child := os.fork():
                running[os.pidfd_open(child)] = child, client
                continue
            listener.close()
            for descriptor, (_, other) in running.items():
                os.close(descriptor)
                other.close()
            _become_the_command(client)
            try:
                main()
            except SystemExit as end:
                exit_code.append(end.code)
                raise
            return


def _import_fleet():
    import typer

    from fleet.cli.main import build_app, main
    from fleet.spec import keys

    for name in (*_LIBRARIES, *(f"fleet.{name}" for name in _MODULES)):
        importlib.import_module(name)
    typer.main.get_command(build_app())
    for model in (*keys.SECTIONS.values(), *keys.NESTED_SECTIONS):
        model.model_rebuild()
    gc.freeze()
    return main


def _become_the_command(client):
    _, descriptors, _, _ = socket.recv_fds(client, 1, 3)
    with client, client.makefile("rb") as request:
        arguments, folder, environment = marshal.loads(request.read())
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environb.update(environment)
    sys.argv = ["fleet", *arguments]


def _leave(exit_code):
    """Exit without taking Python apart, for which a fork would copy nearly all of its memory."""
    if exit_code and isinstance(exit_code[0], int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_code[0])


def _report(child, client):
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    with client, contextlib.suppress(BrokenPipeError):
        client.sendall(str(code if code >= 0 else 128 - code).encode())


if __name__ == "__main__":
    serve(sys.argv[1])
