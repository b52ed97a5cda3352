"""A TCP relay on loopback that can be cut, as an SSH tunnel can."""

import socket
import threading
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from urllib.parse import urlsplit


class Relay(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, address):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.is_cut, self.open = ("127.0.0.1", urlsplit(address).port), False, []
        self.address = f"http://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.cut()
        self.shutdown()
        self.server_close()

    def cut(self):
        self.is_cut = True
        for each in self.open:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self.is_cut = False


class _Handler(BaseRequestHandler):
    def handle(self):
        if self.server.is_cut:
            return
        with socket.create_connection(self.server.target) as onward:
            self.server.open += [self.request, onward]
            threading.Thread(target=_pump, args=[self.request, onward], daemon=True).start()
            _pump(onward, self.request)


def _pump(source, sink):
    with suppress(OSError):
        while data := source.recv(2**16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
