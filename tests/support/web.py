"""A web server on loopback, for jobs to reach or to be kept from."""

import contextlib
import http.server
import threading


class _Echo(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.requestline, self.headers))
        self._send(b"hello")

    def do_POST(self):
        self.server.requests.append((self.requestline, self.headers))
        self._send(self.rfile.read(int(self.headers["Content-Length"])))

    def do_CONNECT(self):
        """As a company's proxy would, except that it answers the tunnelled request itself."""
        self.server.requests.append((self.requestline, self.headers))
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = False

    def _send(self, body):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def web_server(address="127.0.0.1"):
    """It says hello, echoes what is posted, and keeps each request's head."""
    with http.server.ThreadingHTTPServer((address, 0), _Echo) as server:
        server.requests, server.port = [], server.server_address[1]
        server.url = f"http://{address}:{server.port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
