"""A relay on loopback in front of the test server, which counts round trips and can lose an answer."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class _Session(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        self.losing, self.answered = False, True
        with socket.create_connection(("127.0.0.1", relay.upstream)) as upstream, suppress(OSError):
            for end in (client, upstream):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._answer, args=(upstream, client), daemon=True).start()
            while data := client.recv(2**16):
                relay.trips += self.answered
                self.answered = False
                if relay.lose_request and relay.lose_request in data:
                    relay.lose_request = None
                    break
                if relay.lose_answer and relay.lose_answer in data:
                    relay.lose_answer, self.losing = None, True
                upstream.sendall(data)
            upstream.shutdown(socket.SHUT_RDWR)

    def _answer(self, upstream, client):
        with suppress(OSError):
            while (data := upstream.recv(2**16)) and not self.losing:
                self.answered = True
                client.sendall(data)
            if self.losing:
                self.server.meanwhile()
            client.shutdown(socket.SHUT_RDWR)


class Relay(socketserver.ThreadingTCPServer):
    """The connection is cut, once, at the request that holds the bytes `lose_request` or `lose_answer`.

    `meanwhile` runs when the server has answered and the client is still waiting.
    """

    daemon_threads = True
    trips, lose_request, lose_answer = 0, None, None

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Session)
        self.upstream, self.meanwhile = upstream, lambda: None

    def through(self, url):
        return url.replace(f":{self.upstream}/", f":{self.server_address[1]}/")


@contextmanager
def relaying(server):
    with Relay(server.port) as relay:
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
