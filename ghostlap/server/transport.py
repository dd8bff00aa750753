"""Everything that touches eventlet or the internals of python-socketio. See docs/simulator.md.

The standard library is not monkey-patched. Each workaround has a test in tests/test_transport.py.
"""

import ctypes
import errno
import json
import logging
import math
import os
import socket
import sys
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import numpy as np

from ghostlap.errors import GhostlapError
from ghostlap.sim.wire import FRAGMENT_BYTES

# The server looks up no names, and eventlet's own resolver takes a fifth of the time to start.
os.environ.setdefault("EVENTLET_NO_GREENDNS", "yes")
with warnings.catch_warnings():
    # eventlet announces its maintenance mode on import.
    warnings.simplefilter("ignore")
    import eventlet
    import eventlet.hubs
    import eventlet.queue
    import eventlet.wsgi
    from eventlet.support.greenlets import GreenletExit

import engineio.exceptions
import engineio.json
import engineio.packet
import socketio
from engineio.async_drivers.eventlet import WebSocketWSGI

MAX_MESSAGE_BYTES = 1_000_000
# Of simulators, and again of web connections. One more takes the place of the one that has been idle longest.
MAX_CONNECTIONS = 64
# A client that leaves more replies unread, beyond what the system's buffers hold, is disconnected.
MAX_UNREAD_REPLIES = 1024
# A client with a backlog lets the others have a turn this often.
_TURN_S = 0.002
# A client that has sent no telemetry counts as this much older, so that a crowd of them cannot push a car out.
_SILENT_HANDICAP_S = 5.0
# The simulator may register its handlers after it connects, and then waits for the server to speak.
_NUDGE_AFTER_S = (1, 2, 4, 8, 16)
_SOCKETIO_JOIN, _SOCKETIO_EVENT = "0", "2"
_TELEMETRY_START = '2["telemetry",'
_RECEIVE_BYTES = 1 << 16
# How each of the simulator's fragments but the first and the last begins. Its mask and its bytes follow.
_MIDDLE_HEADER = bytes([0x00, 0xFE, *FRAGMENT_BYTES.to_bytes(2)])
_MIDDLE_BYTES = len(_MIDDLE_HEADER) + 4 + FRAGMENT_BYTES
# A page's request waits this long at most for the gap after a car's frame.
_LONGEST_WAIT_FOR_A_GAP_S = 0.04
# From Windows's mstcpip.h.
_SIO_TCP_SET_ACK_FREQUENCY = 0x98000017
_log = logging.getLogger(__name__)
# Below this level, Engine.IO logs every frame.
_log.setLevel(logging.ERROR)

sleep: Callable[[float], None] = eventlet.sleep
spawn = eventlet.spawn
Queue = eventlet.queue.LightQueue
Empty = eventlet.queue.Empty
Reply = Callable[[str, dict[str, str]], None]


class Peer(Protocol):
    def receive(self, telemetry: object) -> None: ...
    def close(self) -> None: ...


@dataclass
class _Client:
    # Engine.IO's record of it.
    session: Any
    used_s: float
    # None while it polls.
    websocket: socket.socket | None = None
    # None until its first telemetry.
    peer: Peer | None = None


class _Json:
    """The libraries expect ValueError from bad JSON, but deep nesting raises another error."""

    dumps = staticmethod(json.dumps)

    @staticmethod
    def loads(text: str) -> Any:
        try:
            return engineio.json.loads(text)
        except RecursionError as error:
            raise ValueError("it is nested too deeply") from error


def listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM))
        # By default eventlet would share the port, and a second server would get half the connections.
        return eventlet.listen(address, family, reuse_port=False)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise GhostlapError(
                f"Port {port} is already in use, probably by another ghostlap. Stop that one, or use --port."
            ) from error
        raise GhostlapError(f"Cannot listen on {host}, port {port}: {error}. Check --host and --port.") from error


class WebGateway:
    """Serves a web application in the background of the calling thread, while that thread sleeps through `sleep`."""

    def __init__(
        self, listener: socket.socket, app: WSGIApplication, is_allowed: Callable[[WSGIEnvironment], bool]
    ) -> None:
        self._listener = listener
        self._app = app
        self._is_allowed = is_allowed
        # The thread and the socket of each web connection, with the one that has been idle longest first.
        self._web: dict[eventlet.greenthread.GreenThread, socket.socket] = {}
        self._accepting = spawn(self._accept_all)

    def close(self) -> None:
        self._accepting.kill()
        self._listener.close()
        self._drop_all()
        sleep(0.01)
        eventlet.hubs.get_hub().abort(wait=True)

    def _drop_all(self) -> None:
        while self._web:
            self._drop_idlest_web_connection()

    def _accept_all(self) -> None:
        """eventlet's own loop stops accepting when it is full."""
        server = eventlet.wsgi.Server(
            self._listener, self._listener.getsockname(), self._answer, debug=False, log_output=False
        )
        while True:
            try:
                connection, address = self._listener.accept()
            except OSError:
                sleep(0.01)
                continue
            if len(self._web) >= MAX_CONNECTIONS:
                self._drop_idlest_web_connection()
            self._web[spawn(self._talk_http, server, connection, address)] = connection
            sleep(0)

    def _talk_http(self, server: Any, connection: socket.socket, address: object) -> None:
        try:
            with suppress(OSError), connection:
                # Or the end of a picture would wait for the page to acknowledge its start.
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server.process_request([address, connection, eventlet.wsgi.STATE_IDLE])
        finally:
            self._web.pop(eventlet.getcurrent(), None)

    def _drop_idlest_web_connection(self) -> None:
        thread = next(iter(self._web))
        _hang_up(self._web.pop(thread))
        # A long poll waits on a queue, and would not notice.
        thread.kill()

    def _answer(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        if connection := self._web.pop(eventlet.getcurrent(), None):
            self._web[eventlet.getcurrent()] = connection
        # Requests that are sent back to back must not keep the car waiting.
        sleep(0)
        if self._is_allowed(environ):
            return self._app(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "text/plain")])
        return [b"ghostlap does not take requests from other sites. Use the address that it printed.\n"]


class Gateway(WebGateway):
    """Serves Socket.IO too, in the standard dialect and the simulator's."""

    def __init__(
        self,
        listener: socket.socket,
        web_app: WSGIApplication,
        is_allowed: Callable[[WSGIEnvironment], bool],
        new_peer: Callable[[Reply], Peer],
    ) -> None:
        self._new_peer = new_peer
        self._clients: dict[str, _Client] = {}
        # Origins are checked for the whole application, by `is_allowed`.
        self._sio = socketio.Server(
            async_mode="eventlet",
            async_handlers=False,
            max_http_buffer_size=MAX_MESSAGE_BYTES,
            cors_allowed_origins=[],
            json=_Json,
            engineio_logger=_log,
        )
        self._eio = self._sio.eio
        # Closing ends every wait, since a thread that is left asleep would keep the model in memory for good.
        self._closed = eventlet.Event()
        self._eio._async = self._eio._async | {"websocket": self._websocket_app, "sleep": self._closed.wait}
        self._standard = dict(self._eio.handlers)
        self._eio.on("connect", self._on_open)
        self._eio.on("message", self._on_message)
        self._eio.on("disconnect", self._on_close)
        self._sio.on(
            "telemetry", lambda sid, *data: self._on_telemetry(self._sio.manager.eio_sid_from_sid(sid, "/"), *data)
        )
        self._web_app = web_app
        self._replied = eventlet.Event()
        self._replied_s = -math.inf
        super().__init__(listener, socketio.WSGIApp(self._sio, self._answer_page), is_allowed)

    def _answer_page(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        """Just after a reply, the simulator is busy drawing. So neither this work nor the browser's delays a frame."""
        if time.monotonic() - self._replied_s < _LONGEST_WAIT_FOR_A_GAP_S:
            self._replied.wait(_LONGEST_WAIT_FOR_A_GAP_S)
            sleep(0.001)
        return self._web_app(environ, start_response)

    def _drop_all(self) -> None:
        clients = list(self._clients.values())
        for client in clients:
            client.session.close()
        sleep(0.01)
        for client in clients:
            self._drop(client)
        super()._drop_all()
        self._closed.send()
        self._eio.shutdown()

    def _websocket_app(self, handler: Any, server: Any) -> Any:
        client = self._clients[handler.__self__.sid]

        def handle_quickly(websocket: Any) -> Any:
            # From here on it counts among the simulators.
            client.websocket = self._web.pop(eventlet.getcurrent(), None)
            quick = websocket.socket = QuickSocket(websocket.socket)
            websocket._apply_mask = unmask
            standard_wait, standard_fragment = websocket.wait, websocket._recv_frame

            def next_fragments(message: Any = None) -> Any:
                if message and (middle := quick.middle_fragments()):
                    message.push(middle)
                return standard_fragment(message)

            def wait() -> Any:
                quick.message_bytes = 0
                message = None if client.session.closed else standard_wait()
                # None ends the connection. Engine.IO would raise on a text that is not a packet.
                return None if isinstance(message, str) and not "0" <= message[:1] <= "6" else message

            websocket.wait, websocket._recv_frame = wait, next_fragments
            return handler(websocket)

        return WebSocketWSGI(handle_quickly, server)

    def _on_open(self, transport_id: str, environ: WSGIEnvironment) -> Any:
        if len(self._clients) >= MAX_CONNECTIONS:
            self._drop(min(self._clients.values(), key=lambda client: client.used_s))
        session = self._eio.sockets[transport_id]
        client = self._clients[transport_id] = _Client(session, time.monotonic() - _SILENT_HANDICAP_S)
        standard_receive, standard_post, standard_close = session.receive, session.handle_post_request, session.close

        def receive(packet: Any) -> None:
            if session.queue.qsize() > MAX_UNREAD_REPLIES:
                self._drop(client)
            if session.closed:
                raise engineio.exceptions.SocketIsClosedError
            # In the simulator's dialect it is the client that pings.
            if packet.packet_type == engineio.packet.PING:
                session.send(engineio.packet.Packet(engineio.packet.PONG))
            else:
                standard_receive(packet)

        def post(environ: WSGIEnvironment) -> None:
            try:
                standard_post(environ)
            except (ValueError, LookupError, OSError, GreenletExit) as error:
                # This one is answered with "400 Bad Request", and any other with a traceback.
                raise engineio.exceptions.UnknownPacketError from error

        session.receive, session.handle_post_request = receive, post
        # By default, closing waits until the client has read everything, which may be never.
        session.close = lambda wait=False, **options: standard_close(wait=False, **options)
        spawn(self._nudge_until_heard, session)
        return self._standard["connect"](transport_id, environ)

    def _on_close(self, transport_id: str, reason: object) -> None:
        self._standard["disconnect"](transport_id, reason)
        if (client := self._clients.pop(transport_id, None)) and client.peer:
            client.peer.close()
        if client and client.websocket:
            # Time to say goodbye, after which a client that does not read is not waited for.
            eventlet.spawn_after(0.1, _hang_up, client.websocket)

    def _drop(self, client: _Client) -> None:
        client.session.close(abort=True)
        self._eio.sockets.pop(client.session.sid, None)
        if client.websocket:
            _hang_up(client.websocket)

    def _joined_as(self, transport_id: str) -> str | None:
        return self._sio.manager.sid_from_eio_sid(transport_id, "/")

    def _nudge_until_heard(self, session: Any) -> None:
        for wait_s in _NUDGE_AFTER_S:
            self._closed.wait(wait_s)
            if session.closed or self._joined_as(session.sid):
                return
            self._eio.send(session.sid, _SOCKETIO_EVENT + '["manual",{}]')

    def _on_message(self, transport_id: str, data: Any) -> None:
        text = data if isinstance(data, str) else ""
        # A binary packet announces its attachments, which are all kept until the last has come.
        if text.startswith(("5", "6")) and not text.startswith("51-"):
            return
        is_event = text.startswith(_SOCKETIO_EVENT)
        # The simulator never joins the namespace. Joining every client on arrival would lock out those that do.
        if is_event and not self._joined_as(transport_id):
            self._standard["message"](transport_id, _SOCKETIO_JOIN)
        try:
            if text.startswith(_TELEMETRY_START):
                self._on_telemetry(transport_id, *_Json.loads(text[1:])[1:])
            else:
                self._standard["message"](transport_id, data)
        except (ValueError, TypeError, LookupError, RecursionError):
            # Telemetry that is not even JSON still has to be answered.
            if is_event and '"telemetry"' in text[:32]:
                self._on_telemetry(transport_id, "unreadable")

    def _on_telemetry(self, transport_id: str, telemetry: object = None, *_extra: object) -> None:
        def reply(event: str, data: dict[str, str]) -> None:
            self._eio.send(transport_id, _SOCKETIO_EVENT + json.dumps([event, data], separators=(",", ":")))
            replied = self._replied
            self._replied = eventlet.Event()
            self._replied_s = time.monotonic()
            replied.send()

        client = self._clients[transport_id]
        client.peer = client.peer or self._new_peer(reply)
        client.used_s = time.monotonic()
        client.peer.receive(telemetry)


def _hang_up(connection: socket.socket) -> None:
    """Whichever thread reads or writes it wakes up, and closes it."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


def unmask(data: bytes, mask: tuple[int, ...], length: int | None = None, offset: int = 0) -> bytes:
    """Stands in for eventlet's byte-by-byte loop, which takes 5 ms a frame."""
    start = offset % 4
    key = (bytes(mask) * (len(data) // 4 + 2))[start : start + len(data)]
    return (np.frombuffer(data, np.uint8) ^ np.frombuffer(key, np.uint8)).tobytes()


def _acknowledge_every_segment(handle: int) -> None:
    """For Windows, where Python makes this call only from 3.14. If it fails, frames just come more slowly."""
    segments = ctypes.c_int(1)
    returned_bytes = ctypes.c_ulong()
    with suppress(OSError):
        ctypes.WinDLL("ws2_32").WSAIoctl(  # type: ignore[attr-defined]
            ctypes.c_size_t(handle),
            ctypes.c_ulong(_SIO_TCP_SET_ACK_FREQUENCY),
            ctypes.byref(segments),
            ctypes.sizeof(segments),
            None,
            0,
            ctypes.byref(returned_bytes),
            None,
            None,
        )


class QuickSocket:
    """Reads a frame's twenty fragments in a few system calls, and acknowledges them at once.

    The simulator leaves Nagle's algorithm on, so a delayed ACK would hold the rest of the frame for 40 ms or more.
    """

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._buffer = b""
        self._position = 0
        self.message_bytes = 0
        self._turn_ends_s = 0.0
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if sys.platform == "win32":
            _acknowledge_every_segment(connection.fileno())

    def recv(self, size: int) -> bytes:
        if self._position >= len(self._buffer):
            # eventlet limits each fragment, but not how many make a message.
            if self.message_bytes > MAX_MESSAGE_BYTES + 2 * _RECEIVE_BYTES:
                return b""
            asked_s = time.perf_counter()
            self._buffer, self._position = self._connection.recv(_RECEIVE_BYTES), 0
            # While it waited, the others had their turn.
            self._turn_ends_s += time.perf_counter() - asked_s
            self.message_bytes += len(self._buffer)
            if sys.platform == "linux":
                # Linux forgets this option after each use, and some sandboxes refuse it.
                with suppress(OSError):
                    self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        if time.perf_counter() > self._turn_ends_s:
            sleep(0)
            self._turn_ends_s = time.perf_counter() + _TURN_S
        start = self._position
        self._position += size
        return self._buffer[start : self._position]

    def middle_fragments(self) -> bytes:
        """The unmasked bytes of those that have come already. One by one, they take as long as the network does."""
        start = self._position
        count = 0
        while (end := start + (count + 1) * _MIDDLE_BYTES) <= len(self._buffer):
            if not self._buffer.startswith(_MIDDLE_HEADER, end - _MIDDLE_BYTES):
                break
            count += 1
        if not count:
            return b""
        self._position += count * _MIDDLE_BYTES
        words = np.frombuffer(self._buffer[start : self._position], np.uint32).reshape(count, -1)
        return (words[:, 2:] ^ words[:, 1:2]).tobytes()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)
