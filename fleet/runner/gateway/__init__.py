"""The model gateway: it keeps a job's key outside its sandbox, counts its cost at the wire, and holds it to its cap."""

import contextlib
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from http import HTTPStatus

import h11

from fleet.agents.api_errors import is_final
from fleet.agents.provider import Conclusion, Reader, Request, Route
from fleet.base.errors import FleetError
from fleet.runner.companions import Companion
from fleet.runner.gateway import certificates
from fleet.runner.gateway.bill import Bill
from fleet.runner.gateway.endpoint import Connections, Endpoint, RealLogin
from fleet.runner.gateway.exchange import Exchange, Shared, refuse
from fleet.runner.gateway.requests import Refusal
from fleet.runner.secrets import Secrets
from fleet.sandbox.network.exit import MOST_CONNECTIONS
from fleet.sandbox.network.policy import LOCALHOST, NetworkPolicy, Refused, Target
from fleet.sandbox.network.proxy import Peer
from fleet.sandbox.rights import Connection, Interceptor, Network, Process, Program, Rights, Sandbox, Start

_OWN_PORT = 61079  # in a job's own network, just below its proxy's
_GRACE_SECONDS, _FINISH_SECONDS = 1.0, 600.0  # for requests in flight when a job ends; and when it ends at its cap
_HANDSHAKE_SECONDS = 60.0


class Gateway(Companion, Interceptor):
    """One job's gateway.

    An agent CLI keeps its vendor's URL, and the job's network exit hands those connections over. Another program
    gets a plain URL on its loopback, since it may know neither proxies nor certificate files.
    """

    def __init__(
        self,
        route: Route,
        request: Request,
        reader: Reader,
        sandbox: Sandbox,
        launcher: Mapping[str, str],
        secrets: Secrets,
        log: Callable[[str, str], None],
        on_change: Callable[[], None],
    ) -> None:
        self.bill = Bill(request, reader, on_change)
        self._last_error: Conclusion | None = None  # if that is how the model's latest request ended
        self._route, self._sandbox, self._launcher, self._secrets, self._log = route, sandbox, launcher, secrets, log
        self._connections = Connections(route.authorities, launcher)
        self._shared = Shared(
            RealLogin(route),
            self._connections,
            self.bill,
            reader.prices,
            secrets,
            "web" in request.tools,
            self._is_granted,
            self._note_answer,
        )
        try:
            self._endpoints = [Endpoint.at(url) for url in route.urls]
        except ValueError:
            raise FleetError("the model's endpoint is not a URL. Write it as https://host/path") from None
        self._fronts: dict[Target, list[Endpoint]] = {}  # where the job connects, and what stands behind that
        self._prefix = ""  # of every path, where other users can reach the gateway
        self._tls: ssl.SSLContext | None = None
        self._grants = Network()
        self._report: Callable[[Connection], None] = lambda connection: None
        self._is_stopped: Callable[[], bool] = lambda: False
        self._held = contextlib.ExitStack()

    def around(self, start: Start, is_stopped: Callable[[], bool]) -> Start:
        self._is_stopped = is_stopped
        return lambda program, rights: self._start(start, program, rights)

    def close(self) -> list[str]:
        """Let the requests in flight finish, cut those that do not, and count them. It is safe to call twice."""
        at_cap = self.bill.limit_reached() == "budget"
        deadline = time.monotonic() + (_FINISH_SECONDS if at_cap else _GRACE_SECONDS)
        while not (self._is_stopped() or time.monotonic() > deadline or self.bill.wait_until_idle(0.1)):
            pass
        self._connections.close()
        self.bill.wait_until_idle(_HANDSHAKE_SECONDS)
        self._held.close()
        return []

    def correct(self, own: Conclusion) -> Conclusion:
        """Return why the job ended: its `own` account, corrected by what the gateway saw.

        A CLI's final answer stands even if a side request was refused. Another program's exit code says too little.
        Some CLIs drop or replace the words of an error, and its Retry-After, so those come from here.
        """
        is_cli, error = self.bill.has_cli, self._last_error
        if (limit := self.bill.refused_for) and not (is_cli and own.cause == "ok"):
            return Conclusion(limit, self.bill.reason(limit))
        if error and error.cause == "rate_limit" and is_final(own.reason):
            return error
        if not error or own.cause != ("rate_limit" if is_cli else "failed"):
            return own
        says_more = is_final(error.reason) or error.cause != "failed"
        return error._replace(retry_at=error.retry_at or own.retry_at) if says_more else own

    def takes(self, host: str, port: int) -> bool:
        return _front(host, port) in self._fronts

    def serve(self, sock: socket.socket, host: str, port: int, received: bytes = b"") -> None:
        endpoints = self._fronts[_front(host, port)]
        self._report(Connection(*_front(*endpoints[0].target), None))
        with contextlib.suppress(OSError, h11.ProtocolError), contextlib.ExitStack() as stack:
            if self._tls and endpoints[0].is_secure and not received:
                self._connections.prepare(endpoints[0])
                sock = stack.enter_context(self._handshake(self._tls, sock, host))
            client = Peer(sock, h11.SERVER)
            if received:
                client.http.receive_data(received)
            while isinstance(head := client.receive(), h11.Request) and self._answer(client, head, endpoints):
                client.http.start_next_cycle()

    def _start(self, start: Start, program: Program, rights: Rights) -> Process:
        self._grants = Network(hosts=rights.network.hosts, ports=rights.network.ports)
        self._report = program.on_connection
        if any(each.is_secure for each in self._endpoints):  # now, or the first request would wait for it
            threading.Thread(target=lambda: self._connections.tls, daemon=True).start()
        if not self._route.url_variables:
            self._stand_in_for_the_endpoints()
            return start(program._replace(interceptor=self), rights)
        port = self._listen() if self._sandbox.shares_loopback else _OWN_PORT
        self._fronts[Target("localhost", port)] = self._endpoints
        url = f"http://127.0.0.1:{port}{self._prefix}{self._endpoints[0].path}"
        env = {**program.env, **{name: url + path for name, path in self._route.url_variables}}
        if not self._sandbox.confines:  # the job has the user's proxy, which cannot reach this machine's loopback
            theirs = {**self._launcher, **program.env}
            env |= {
                name: f"{theirs.get(name) or theirs.get(name.swapcase(), '')},127.0.0.1".lstrip(",")
                for name in ("NO_PROXY", "no_proxy")
            }
        network = rights.network._replace(endpoints=(url,))
        program = program._replace(env=env, interceptor=self, on_connection=self._note_connection)
        return start(program, rights._replace(network=network))

    def _note_connection(self, connection: Connection) -> None:
        """Report a connection of a program's. If it went for the vendor itself, `allow_hosts` is the wrong advice."""
        if connection.refusal and connection.host == self._endpoints[0].target.host and self._endpoints[0].is_secure:
            variable = self._route.url_variables[0][0]
            why = f"{connection.host} is reached only through the gateway. Have the program use ${variable}."
            connection = connection._replace(refusal=why)
        self._report(connection)

    def _stand_in_for_the_endpoints(self) -> None:
        for endpoint in self._endpoints:
            self._fronts.setdefault(_front(*endpoint.target), []).append(endpoint)
        if hosts := {each.target.host for each in self._endpoints if each.is_secure}:
            authority, self._tls = certificates.issue(sorted(hosts))
            for path in self._route.trust_files:
                with path.open("a") as file:
                    file.write(f"\n{authority}")

    def _listen(self) -> int:
        """Serve on this machine's loopback, for a job that shares it. Only the job knows the paths' prefix."""
        listener = self._held.enter_context(socket.create_server(("127.0.0.1", 0), backlog=MOST_CONNECTIONS))
        port: int = listener.getsockname()[1]
        self._prefix = f"/{os.urandom(16).hex()}"

        def serve(sock: socket.socket) -> None:
            with sock:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.serve(sock, "localhost", port)

        def accept() -> None:
            with contextlib.suppress(OSError):
                while True:
                    threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return port

    def _handshake(self, tls: ssl.SSLContext, sock: socket.socket, host: str) -> ssl.SSLSocket:
        own = sock.dup()  # the network exit keeps the original, to cut it when the job ends
        own.settimeout(_HANDSHAKE_SECONDS)
        try:
            secure = tls.wrap_socket(own, server_side=True)
        except ssl.SSLError as error:
            if "ALERT" in (error.reason or ""):
                why = f"A program did not trust the gateway's certificate for {host}. Point it at $SSL_CERT_FILE."
                self._log("refused", self._explained(why))
            raise
        secure.settimeout(None)
        return secure

    def _answer(self, client: Peer, head: h11.Request, endpoints: list[Endpoint]) -> bool:
        """Answer one request, and return whether its connection can take another."""
        try:
            url = head.target.decode()
            if not url.startswith(f"{self._prefix}/"):
                raise Refusal("The gateway refused a request outside the base URL that the job was given.")
            Exchange(self._shared, client, head, endpoints, url.removeprefix(self._prefix)).run()
        except Refusal as refusal:
            message = self._explained(str(refusal))
            if refusal.status != HTTPStatus.UPGRADE_REQUIRED and not self._connections.is_closed:
                self._log("refused" if refusal.status == HTTPStatus.BAD_REQUEST else "error", message)
            refuse(client, refusal.status, f"fleet: {message}")
            return False
        return client.is_done

    def _explained(self, refusal: str) -> str:
        besides = ", and pass_env and allow_hosts in place of model_api" if self._route.url_variables else ""
        return self._secrets.redact_text(f'{refusal} The way round the gateway is "gateway": false in config{besides}.')

    def _is_granted(self, endpoint: Endpoint) -> bool:
        try:
            NetworkPolicy(self._grants, lambda host: ()).vet(endpoint.target)
        except Refused:
            return False
        return True

    def _note_answer(self, error: Conclusion | None) -> None:
        self._last_error = error


def _front(host: str, port: int) -> Target:
    """Return a target with one spelling for loopback, as a forwarded port has."""
    return Target("localhost" if host in LOCALHOST else host, port)
