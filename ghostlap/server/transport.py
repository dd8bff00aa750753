"""Everything that touches eventlet or the internals of python-socketio. See docs/simulator.md.

The standard library is not monkey-patched. Each workaround has a test in tests/test_transport.py.
"""

import errno
import socket
import warnings
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from ghostlap.errors import GhostlapError

with warnings.catch_warnings():
    # eventlet announces its maintenance mode on import.
    warnings.simplefilter("ignore")
    import eventlet
    import eventlet.queue
    import eventlet.wsgi

import engineio.packet
import socketio
from engineio.async_drivers.eventlet import WebSocketWSGI

MAX_MESSAGE_BYTES = 1_000_000
MAX_CONNECTIONS = 64
# The simulator may register its handlers after it connects, and then waits for the server to speak.
_NUDGE_AFTER_S = (1, 2, 4, 8, 16)
_SOCKETIO_JOIN, _SOCKETIO_EVENT = "0", "2"
_RECEIVE_BYTES = 1 << 16

sleep: Callable[[float], None] = eventlet.sleep
spawn = eventlet.spawn
Queue = eventlet.queue.LightQueue
Empty = eventlet.queue.Empty
Reply = Callable[[str, dict[str, str]], None]


class Peer(Protocol):
    def receive(self, telemetry: object) -> None: ...
    def close(self) -> None: ...


def listen(host: str, port: int) -> Any:
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM))
        # By default eventlet would share the port, and a second server would get half the connections.
        return eventlet.listen(address, family, reuse_port=False)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise GhostlapError(
                f"Port {port} is already in use, probably by another drive.py. Stop that one, or use --port."
            ) from error
        raise GhostlapError(f"Cannot listen on {host}, port {port}: {error}. Check --host and --port.") from error


def serve(listener: Any, app: Any) -> Any:
    """Serve in the background of the calling thread, for as long as that thread sleeps through `sleep`."""
    return spawn(eventlet.wsgi.server, listener, app, log=_NoLog(), debug=False, max_size=MAX_CONNECTIONS)


class SimulatorGateway:
    """Socket.IO for standard clients and for the simulator's older dialect. One `Peer` for each client."""

    def __init__(self, new_peer: Callable[[Reply], Peer]) -> None:
        self._new_peer = new_peer
        self._peers: dict[str, Peer] = {}
        # Origins are checked for the whole application, in `ghostlap.server.origins`.
        self._sio = socketio.Server(
            async_mode="eventlet",
            async_handlers=False,
            max_http_buffer_size=MAX_MESSAGE_BYTES,
            cors_allowed_origins=[],
        )
        self._eio = self._sio.eio
        self._eio._async = self._eio._async | {"websocket": _QuickWebSocketWSGI}
        self._standard_connect = self._eio.handlers["connect"]
        self._standard_message = self._eio.handlers["message"]
        self._eio.on("connect", self._on_transport_open)
        self._eio.on("message", self._on_transport_message)
        self._sio.on("telemetry", self._on_telemetry)
        self._sio.on("disconnect", self._on_disconnect)

    def wrap(self, web_app: Any) -> Any:
        return socketio.WSGIApp(self._sio, web_app)

    def close(self) -> None:
        for client in list(self._eio.sockets.values()):
            client.close(wait=False)

    def _joined_as(self, transport_id: str) -> str | None:
        return self._sio.manager.sid_from_eio_sid(transport_id, "/")

    def _on_transport_open(self, transport_id: str, environ: dict[str, Any]) -> Any:
        client = self._eio.sockets[transport_id]
        standard_receive = client.receive

        def receive(packet: Any) -> None:
            # In the simulator's dialect it is the client that pings.
            if packet.packet_type == engineio.packet.PING:
                client.send(engineio.packet.Packet(engineio.packet.PONG))
            else:
                standard_receive(packet)

        client.receive = receive
        spawn(self._nudge_until_heard, transport_id, client)
        return self._standard_connect(transport_id, environ)

    def _nudge_until_heard(self, transport_id: str, client: Any) -> None:
        for wait_s in _NUDGE_AFTER_S:
            sleep(wait_s)
            if client.closed or self._joined_as(transport_id):
                return
            self._eio.send(transport_id, _SOCKETIO_EVENT + '["manual",{}]')

    def _on_transport_message(self, transport_id: str, data: Any) -> None:
        is_event = isinstance(data, str) and data.startswith(_SOCKETIO_EVENT)
        # The simulator never joins the namespace. Joining every client on arrival would lock out those that do.
        if is_event and not self._joined_as(transport_id):
            self._standard_message(transport_id, _SOCKETIO_JOIN)
        try:
            self._standard_message(transport_id, data)
        except (ValueError, TypeError, LookupError, RecursionError):
            # Telemetry that is not even JSON still has to be answered.
            if is_event and '"telemetry"' in data[:32] and (client_id := self._joined_as(transport_id)):
                self._on_telemetry(client_id, "unreadable")

    def _on_telemetry(self, client_id: str, telemetry: object = None, *_extra: object) -> None:
        if client_id not in self._peers:
            self._peers[client_id] = self._new_peer(lambda event, data: self._sio.emit(event, data, to=client_id))
        self._peers[client_id].receive(telemetry)

    def _on_disconnect(self, client_id: str, _reason: object) -> None:
        if peer := self._peers.pop(client_id, None):
            peer.close()


def unmask(data: bytes, mask: tuple[int, ...], length: int | None = None, offset: int = 0) -> bytes:
    """Stands in for eventlet's byte-by-byte loop, which takes 5 ms a frame."""
    start = offset % 4
    key = (bytes(mask) * (len(data) // 4 + 2))[start : start + len(data)]
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(key, np.uint8)).tobytes()


class QuickSocket:
    """Reads a frame's twenty fragments in a few system calls, and acknowledges them at once."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        self._buffer = b""
        self._position = 0
        self.message_bytes = 0
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def recv(self, size: int) -> bytes:
        if self._position >= len(self._buffer):
            # eventlet limits each fragment, but not how many make a message.
            if self.message_bytes > MAX_MESSAGE_BYTES + 2 * _RECEIVE_BYTES:
                return b""
            self._buffer, self._position = self._connection.recv(_RECEIVE_BYTES), 0
            self.message_bytes += len(self._buffer)
            # The simulator leaves Nagle's algorithm on, so a delayed ACK holds the rest of the frame for
            # 40 ms. Only Linux has this option, and forgets it after each use.
            if hasattr(socket, "TCP_QUICKACK"):
                self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        start = self._position
        self._position += size
        return self._buffer[start : self._position]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)


class _QuickWebSocketWSGI(WebSocketWSGI):
    def __init__(self, handler: Callable[[Any], Any], server: Any) -> None:
        def handle_quickly(websocket: Any) -> Any:
            quick = websocket.socket = QuickSocket(websocket.socket)
            websocket._apply_mask = unmask
            standard_wait = websocket.wait

            def wait() -> Any:
                quick.message_bytes = 0
                return standard_wait()

            websocket.wait = wait
            return handler(websocket)

        super().__init__(handle_quickly, server)


class _NoLog:
    def write(self, _text: str) -> None:
        pass
