"""The proxy between socket pairs: the test is the job at one end and every server at the other."""

import contextlib
import queue
import socket
import threading

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fleet.sandbox.network.policy import NetworkPolicy
from fleet.sandbox.network.proxy import Proxy
from fleet.sandbox.rights import Network

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


class Wires(contextlib.ExitStack):
    def __init__(self, network, launcher=None, resolve=None):
        super().__init__()
        self.connections, self.dialled = [], queue.SimpleQueue()
        proxy = Proxy(NetworkPolicy(network, resolve), launcher or {}, self.connections.append, self._dial)
        self.job, theirs = socket.socketpair()
        self.enter_context(self.job)

        def serve():
            with theirs:
                proxy.serve(theirs)

        threading.Thread(target=serve, daemon=True).start()

    def _dial(self, target):
        server, theirs = socket.socketpair()
        self.dialled.put((target, self.enter_context(server)))
        return theirs


def read_until(sock, end=b"\r\n\r\n"):
    data = b""
    while not data.endswith(end):
        byte = sock.recv(1)
        assert byte, data
        data += byte
    return data


def test_a_public_host_is_resolved_once_and_that_address_is_used():
    answers = iter([["8.8.8.8"], ["127.0.0.1"]])
    with Wires(Network(public=True), resolve=lambda host: next(answers)) as wires:
        wires.job.sendall(b"CONNECT Site.Test.:443 HTTP/1.1\r\nHost: x\r\n\r\nearly")
        target, server = wires.dialled.get()
        assert target == ("8.8.8.8", 443) and read_until(server, b"early") == b"early"
        assert read_until(wires.job).startswith(b"HTTP/1.1 200")
        wires.job.shutdown(socket.SHUT_WR)
        assert server.recv(1) == b""
        server.sendall(b"late")
        assert read_until(wires.job, b"late") == b"late"
        assert wires.connections == [("site.test", 443, None)]


def test_bodies_stream_both_ways():
    with Wires(Network(hosts=("a.test",))) as wires:
        wires.job.sendall(
            b"POST http://a.test/p?q HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: x\r\n"
            b"Expect: 100-continue\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n"
        )
        _, server = wires.dialled.get()
        head = b"POST /p?q HTTP/1.1\r\nHost: a.test\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n"
        assert read_until(server) == head
        assert read_until(wires.job).startswith(b"HTTP/1.1 100")
        wires.job.sendall(b"3\r\none\r\n")
        read_until(server, b"one\r\n")
        wires.job.sendall(b"0\r\n\r\n")
        read_until(server)
        server.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nfirst\r\n")
        read_until(wires.job, b"first\r\n")
        server.sendall(b"0\r\n\r\n")
        assert read_until(wires.job) == b"0\r\n\r\n" and wires.job.recv(1) == b""


def test_a_second_request_cannot_ride_on_the_first():
    with Wires(Network(hosts=("a.test",)), {"HTTP_PROXY": "http://me:p%40ss@proxy.test:3128"}) as wires:
        wires.job.sendall(b"".join(b"GET http://%b.test/ HTTP/1.1\r\nHost: x\r\n\r\n" % h for h in (b"a", b"b")))
        target, server = wires.dialled.get()
        head = read_until(server)
        assert target == ("proxy.test", 3128)
        assert head.startswith(b"GET http://a.test/ ") and b"Basic bWU6cEBzcw==" in head
        server.sendall(OK)
        assert b"Connection: close" in read_until(wires.job, b"ok") and server.recv(1) == b""


@pytest.mark.parametrize(("status", "answer"), [(b"200", b"HTTP/1.1 200"), (b"407", b"HTTP/1.1 502")])
def test_the_launchers_proxy_is_asked_for_the_vetted_address(status, answer):
    with Wires(Network(public=True), {"https_proxy": "proxy.test:1"}, lambda host: ["8.8.8.8"]) as wires:
        wires.job.sendall(b"CONNECT a.test:443 HTTP/1.0\r\n\r\n")
        _, server = wires.dialled.get()
        assert read_until(server).startswith(b"CONNECT 8.8.8.8:443 ")
        server.sendall(b"HTTP/1.1 %b X\r\n\r\ngreeting" % status)
        assert read_until(wires.job).startswith(answer)
        read_until(wires.job, b"greeting" if status == b"200" else b"said 407\n")


def test_an_endless_head_is_cut_short():
    with Wires(Network(hosts=("a.test",))) as wires:
        wires.job.sendall(b"GET http://a.test/ HTTP/1.1\r\nX: " + b"x" * 200_000)
        assert read_until(wires.job).startswith(b"HTTP/1.1 400") and wires.dialled.empty()


PIECES = [
    b"http://",
    b"a.test",
    b"b.test",
    b"[",
    b"]",
    b"::1",
    b":",
    b"80",
    b"99999",
    b"@",
    b"/",
    b".",
    b"#",
    b"\\",
]
TARGETS = st.lists(st.sampled_from(PIECES) | st.binary(max_size=2), max_size=6).map(b"".join)
REQUESTS = st.builds(
    lambda *parts: b"%b%b HTTP/1.1\r\nHost: a.test\r\n%b\r\n\r\n" % parts,
    st.sampled_from([b"CONNECT ", b"CONNECT a.test", b"GET ", b"HEAD http://", b"POST http://a.test"]),
    TARGETS,
    st.sampled_from([b"X: y", b"Content-Length: 9", b"Transfer-Encoding: chunked"]) | st.binary(max_size=20),
)


@given(REQUESTS | st.binary(max_size=200))
@example(b"GET http://a.test:80@b.test/ HTTP/1.0\r\n\r\n")
@example(b"CONNECT " + b"a" * 60_000 + b"!:1 HTTP/1.0\r\n\r\n")
@example(b"CONNECT a.test:80 HTTP/1.0\r\n\r\n")
def test_any_request_gets_an_answer_and_reaches_only_what_is_allowed(data):
    dialled, connections = [], []

    def dial(target):
        dialled.append(target)
        raise ConnectionRefusedError

    job, theirs = socket.socketpair()
    with job, theirs:
        job.sendall(data)
        job.shutdown(socket.SHUT_WR)
        Proxy(NetworkPolicy(Network(hosts=("a.test:80",)), None), {}, connections.append, dial).serve(theirs)
        theirs.close()
        answer = job.recv(12)
    assert dialled == [(host, port) for host, port, refusal in connections if not refusal]
    assert dialled in ([], [("a.test", 80)])
    if data:
        assert answer == b"HTTP/1.1 " + (b"502" if dialled else b"403" if connections else b"400")
