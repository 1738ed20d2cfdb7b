"""Runs `fleet` in a fork of a process that has imported it already, which saves half a second a command.

`python warm.py serve SOCKET` is that process, and ends with its input. `python warm.py call SOCKET ARGUMENTS...`
hands it its own descriptors, folder and environment, and exits as the command does. It passes on no signal.
"""

import marshal
import os
import socket
import sys

_MODULES = (
    *("cli.main", "cli.starting", "cli.following", "cli.status", "cli.adjusting", "lifecycle.reset"),
    *("tasks.land", "tasks.review_loop", "tasks.search", "tasks.final_review", "views.table", "views.work"),
    *("sandbox.bubblewrap", "sandbox.hints", "sandbox.network.exit", "agents.claude", "agents.command"),
)


def call(address, arguments):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"\0"], [0, 1, 2])
        server.sendall(marshal.dumps((arguments, os.getcwd(), dict(os.environ))))
        server.shutdown(socket.SHUT_WR)
        return int(server.recv(16))


def serve(address):
    import gc
    import importlib
    import select
    import signal

    import git  # noqa: F401
    import typer

    from fleet.cli.main import build_app, main
    from fleet.spec import keys

    for name in _MODULES:
        importlib.import_module(f"fleet.{name}")
    typer.main.get_command(build_app())
    for model in (*keys.SECTIONS.values(), *keys.NESTED_SECTIONS):
        model.model_rebuild()
    gc.freeze()
    listener = socket.create_server(address, family=socket.AF_UNIX)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    print("ready", flush=True)
    while listener in select.select([listener, sys.stdin], [], [])[0]:
        client, _ = listener.accept()
        if os.fork() == 0:
            listener.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _become_the_command(client)
            return main()
        client.close()
    return 0


def _become_the_command(client):
    """Returns in a child, while this process stays to report how that ends."""
    _, descriptors, _, _ = socket.recv_fds(client, 1, 3)
    with client.makefile("rb") as request:
        arguments, folder, environment = marshal.loads(request.read())
    if child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        client.sendall(str(code if code >= 0 else 128 - code).encode())
        os._exit(0)
    client.close()
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["fleet", *arguments]


if __name__ == "__main__":
    role, address, *arguments = sys.argv[1:]
    sys.exit(serve(address) if role == "serve" else call(address, arguments))
