#!/usr/bin/env python3
"""Relay a loopback port to another, adding a delay to each round trip: relay.py FROM TO MS"""

import contextlib
import queue
import socket
import sys
import threading
import time

HOST = "127.0.0.1"


def forward_with_delay(source: socket.socket, target: socket.socket, delay_seconds: float) -> None:
    """Copy `source` to `target`, delaying each chunk by `delay_seconds` without blocking reads."""
    in_flight: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def deliver_chunks() -> None:
        with contextlib.suppress(OSError):
            for delivery_time, data in iter(in_flight.get, (0, b"")):
                time.sleep(max(0, delivery_time - time.monotonic()))
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    threading.Thread(target=deliver_chunks).start()
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            in_flight.put((time.monotonic() + delay_seconds, data))
    in_flight.put((0, b""))


def main() -> None:
    listen_port, target_port = int(sys.argv[1]), int(sys.argv[2])
    one_way_seconds = float(sys.argv[3]) / 1000 / 2
    with socket.create_server((HOST, listen_port)) as listener:
        while True:
            client, _ = listener.accept()
            with contextlib.suppress(ConnectionRefusedError):  # the server may still be starting
                server = socket.create_connection((HOST, target_port))
                for sockets in ((client, server), (server, client)):
                    threading.Thread(
                        target=forward_with_delay, args=(*sockets, one_way_seconds)
                    ).start()


if __name__ == "__main__":
    main()
