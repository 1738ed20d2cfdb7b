"""The first program inside srt's sandbox. It asks the caller for the job, and becomes it.

    python -I -S entry.py CHANNEL

So the job's variables are on no command line and in no file, and nothing outside the sandbox runs with them.
"""

import marshal
import os
import signal
import sys


def main(channel: int) -> None:
    os.write(channel, b".")
    with open(channel, "rb") as file:
        message = file.read()
    if not message:  # the caller has died
        sys.exit(125)
    argv, environment, cwd, links = marshal.loads(message)
    for link, source in links.items():  # made here, since an earlier job may have shaped this home
        try:
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(source, link)
        except OSError:
            continue  # the job has something of its own there
    os.chdir(cwd)
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execve(argv[0], argv, environment)


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]))
    except OSError as error:
        sys.exit(f"fleet: the job could not start: {error}")
