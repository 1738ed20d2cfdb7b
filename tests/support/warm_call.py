"""`python -I -S warm_call.py SOCKET ARGUMENTS...` has warm.py run a command, and exits as that does.

It hands over its own descriptors, folder and environment, and passes on no signal. It imports only what is written
in C, since `os` and `socket` would double its time.
"""

import _socket
import marshal
import posix
import sys

address, *arguments = sys.argv[1:]
server = _socket.socket(_socket.AF_UNIX)
server.connect(address)
descriptors = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
server.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptors)])
server.sendall(marshal.dumps((arguments, posix.getcwd(), posix.environ)))
server.shutdown(_socket.SHUT_WR)
posix._exit(int(server.recv(16)))
