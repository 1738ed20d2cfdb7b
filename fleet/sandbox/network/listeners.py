"""A program that opens listening sockets in a job's network namespace and hands them to the caller.

    python -I -S listeners.py CHANNEL PID PORT...

With a PID of 0 it runs inside the sandbox, before the job. Otherwise it runs outside and enters that
process's network, as the owner of which it may bind the ports below 1024 that a job may not.
It imports as little as it can, because it delays every job that has a network.
"""

import _socket
import sys

_NS_GET_USERNS = 0xB701


def enter_network(pid: int) -> None:
    import ctypes
    import fcntl

    libc = ctypes.CDLL(None, use_errno=True)
    with open(f"/proc/{pid}/ns/net", "rb") as network:
        for namespace in (fcntl.ioctl(network, _NS_GET_USERNS), network.fileno()):
            if libc.setns(namespace, 0) != 0:
                raise OSError(ctypes.get_errno(), "cannot enter the sandbox's network")


def hand_over(channel: _socket.socket, family: int, address: str, port: int) -> None:
    listener = _socket.socket(family)
    listener.bind((address, port))
    listener.listen(512)
    descriptor = listener.fileno().to_bytes(4, sys.byteorder)
    channel.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])
    listener.close()


def main(descriptor: int, pid: int, *ports: int) -> int:
    channel = _socket.socket(fileno=descriptor)
    if pid:
        enter_network(pid)
    for port in ports:
        hand_over(channel, _socket.AF_INET, "127.0.0.1", port)
        try:
            hand_over(channel, _socket.AF_INET6, "::1", port)
        except OSError:
            continue  # this machine has no IPv6
    channel.send(b".")
    return 0 if pid or channel.recv(1) else 1  # the job waits until the caller is serving


if __name__ == "__main__":
    try:
        sys.exit(main(*map(int, sys.argv[1:])))
    except OSError as error:
        sys.exit(f"fleet: the job's network exit could not be opened: {error}")
