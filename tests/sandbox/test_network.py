"""Real jobs and real clients against loopback servers. 127.0.0.2 plays a host that is elsewhere."""

import socket
import subprocess
import sys

from fleet.sandbox.network.exit import MOST_CONNECTIONS
from fleet.sandbox.rights import Network
from tests.support.users import as_user

CURL = "curl -fsS"


def test_every_connection_is_reported_and_a_refusal_names_the_key(machine, serve):
    port = serve().port
    said = machine.output(f"curl -s localhost:{port} http://mirror.invalid", network=Network(ports=(port,)))
    allowed, refused = machine.connections
    assert allowed == ("localhost", port, None) and refused[:2] == ("mirror.invalid", 80)
    assert "mirror.invalid" in refused.refusal and "allow_hosts" in refused.refusal
    assert said == f"hellofleet: {refused.refusal}"


def test_large_bodies_arrive_whole(machine, serve):
    url = f"http://127.0.0.2:{serve('127.0.0.2').port}"
    post = f"--data-binary @big {url} | cmp - big"
    script = f"head -c 5000000 /dev/urandom > big && {CURL} {post} && {CURL} --proxytunnel {post}"
    assert machine.run(script, network=Network(endpoints=(url,))) == (0, "", "")


def test_the_launchers_proxy_is_used_and_its_password_stays_outside(machine, serve):
    company = serve()
    url = f"http://me:canary@127.0.0.1:{company.port}"
    machine.launcher |= {"HTTP_PROXY": url, "HTTPS_PROXY": url}
    machine.check(
        allowed=[f"{CURL} http://a.invalid/x", f"{CURL} --proxytunnel http://a.invalid:443/y"],
        refused=[f"{CURL} http://b.invalid/", "env | grep canary"],
        network=Network(hosts=("a.invalid",)),
    )
    assert [(line.rsplit(" ", 1)[0], head["Proxy-Authorization"]) for line, head in company.requests] == [
        ("GET http://a.invalid/x", "Basic bWU6Y2FuYXJ5"),
        ("CONNECT a.invalid:443", "Basic bWU6Y2FuYXJ5"),
        ("GET /y", None),
    ]


def test_a_jobs_own_server_works(machine):
    code = (
        "import socket, subprocess; s = socket.create_server(('127.0.0.1', 8000));"
        "p = subprocess.Popen(['curl', '-s', 'localhost:8000']); c = s.accept()[0]; c.recv(999);"
        "c.sendall(b'HTTP/1.0 200 OK\\n\\nmine'); c.close(); p.wait()"
    )
    assert machine.output([sys.executable, "-c", code], network=Network(public=True)) == "mine"
    assert machine.connections == []


def test_a_low_port_is_forwarded_too(anyone):
    """In a network of its own, where the test may listen on port 80."""
    server = (
        "import fcntl, socket, struct, subprocess, sys, threading\n"
        "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 1))\n"  # bring loopback up
        "s = socket.create_server(('127.0.0.1', 80))\n"
        "threading.Thread(target=lambda: s.accept()[0].sendall(b'low'), daemon=True).start()\n"
        "sys.exit(subprocess.call(sys.argv[1:]))"
    )
    caller = anyone.caller(["bash", "-c", "cat </dev/tcp/127.0.0.1/80"], network=Network(ports=(80,)))
    argv = as_user("root", ["unshare", "--net", sys.executable, "-c", server, *caller])
    assert subprocess.check_output(argv, env=anyone.launcher) == b"low"


def test_connections_beyond_the_bound_wait_their_turn(machine):
    code = f"""
import os, select, socket
proxy = "127.0.0.1", int(os.environ["HTTP_PROXY"].rpartition(":")[2])
*idle, last = [socket.create_connection(proxy) for _ in range({MOST_CONNECTIONS + 1})]
last.sendall(b"CONNECT b.invalid:1 HTTP/1.0\\r\\n\\r\\n")
print(select.select([last], [], [], 0.5)[0])
idle[0].close()
print(last.recv(12).decode())
"""
    said = machine.output([sys.executable, "-c", code], network=Network(hosts=("a.invalid",)))
    assert said == "[]\nHTTP/1.1 403"


def test_the_end_of_a_job_cuts_its_connections(machine):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1]
        job = machine.start(
            ["bash", "-c", f"exec 3</dev/tcp/127.0.0.1/{port}; read <&3"], 1, network=Network(ports=(port,))
        )
        with silent.accept()[0] as connection:
            job.kill()
            assert job.wait() == 137 and connection.recv(1) == b""
