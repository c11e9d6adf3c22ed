"""A TCP relay on loopback that counts bytes, and can cut connections as a bad network does."""

import socket
import socketserver
import threading
from contextlib import suppress
from math import inf
from urllib.parse import urlsplit


class Relay(socketserver.ThreadingTCPServer):
    """A context manager. `cut_after` cuts one connection once so many bytes have passed."""

    daemon_threads = True

    def __init__(self, target):
        super().__init__(("127.0.0.1", 0), None)
        self._target = ("127.0.0.1", urlsplit(target).port)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.passed, self.cut_after, self.is_down = 0, inf, False
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def finish_request(self, near, _):
        with suppress(OSError), socket.create_connection(self._target) as far:
            back = threading.Thread(target=self._copy, args=(far, near), daemon=True)
            back.start()
            self._copy(near, far)
            back.join()

    def _copy(self, source, target):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 18)) and self._lets_through(len(data)):
                target.sendall(data)
        for each in (source, target):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _lets_through(self, size):
        with self._lock:
            self.passed += size
            if self.passed > self.cut_after:
                self.cut_after = inf
                return False
        return not self.is_down
