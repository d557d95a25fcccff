"""Messages between the main process and a worker, each with its length in front."""

import socket

Failure = tuple[str, str, bool]  # The cause, the traceback, and whether it was expected.


def send(connection: socket.socket, message: bytes) -> None:
    for part in (len(message).to_bytes(8), message):
        connection.sendall(part, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> bytes:
    return _read(connection, int.from_bytes(_read(connection, 8)))


def _read(connection: socket.socket, length: int) -> bytes:
    """In one call as a rule. Reading a pipe takes a hundred, and each has to wait for the GIL."""
    parts = []
    while length:
        if not (part := connection.recv(length, socket.MSG_WAITALL)):
            raise EOFError
        parts.append(part)
        length -= len(part)
    return b"".join(parts)
