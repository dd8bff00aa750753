"""The time from a frame to its steering, against the stock server, and where ghostlap's share goes."""

import base64
import json
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import FRAME_PAUSE_S, model_and_frames, round_trips_ms, running
from ghostlap.pilot import Pilot, load_model
from ghostlap.recordings.images import decode_frame
from ghostlap.server.telemetry import read_telemetry
from ghostlap.sim.wire import fragment

_PILOTNET_MULTIPLY_ADDS = 26.9e6
_STOCK_FRAMES = 100
# Whether Nagle's algorithm is on, as in the simulator; the pause before each frame; and how many ghostlap answers.
_CLIENTS = {
    "back to back": (True, 0.0, 5000),
    "back to back, with Nagle's algorithm off": (False, 0.0, 5000),
    "at 60 frames a second": (True, FRAME_PAUSE_S, 600),
}
# Answers each message as soon as that many bytes have come: the cost of the network with no protocol.
_BARE_SERVER = """
import socket, sys
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
client, _ = listener.accept()
while client.recv(int(sys.argv[1]), socket.MSG_WAITALL):
    client.sendall(b"!")
"""


def median_ms(work: Callable[[Any], object], items: Sequence[Any]) -> float:
    times_s = []
    for item in list(items) * 5:
        started_s = time.perf_counter()
        work(item)
        times_s.append(time.perf_counter() - started_s)
    return float(np.median(times_s)) * 1000


def bare_loopback_ms(pieces: list[bytes]) -> float:
    command = [sys.executable, "-c", _BARE_SERVER, str(sum(map(len, pieces)))]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        assert server.stdout
        with socket.create_connection(("127.0.0.1", int(server.stdout.readline()))) as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

            def exchange(_: int) -> None:
                for piece in pieces:
                    client.sendall(piece)
                client.recv(1)

            return median_ms(exchange, range(200))


def one_core_multiply_adds_per_ms() -> float:
    script = (
        "import os; os.environ['OPENBLAS_NUM_THREADS'] = os.environ['VECLIB_MAXIMUM_THREADS'] = '1'\n"
        "import numpy, timeit; a = numpy.ones((1000, 1000), 'f')\n"
        "print(1e6 / min(timeit.repeat(lambda: a @ a, number=1, repeat=10)))"
    )
    return float(subprocess.check_output([sys.executable, "-c", script]))


def print_stages(model_path: Path, jpegs: list[bytes], total_ms: float) -> None:
    model = load_model(model_path)
    texts = [json.dumps({"speed": "20.0000", "image": base64.b64encode(jpeg).decode()}) for jpeg in jpegs]
    frames = [decode_frame(jpeg) for jpeg in jpegs]
    pilot = Pilot(lambda _: 0.1)
    stages = {
        "JSON and base64": (median_ms(lambda text: read_telemetry(json.loads(text)), texts), "C library calls"),
        "JPEG": (median_ms(decode_frame, jpegs), "one libjpeg-turbo call"),
        "network": (
            median_ms(model, frames),
            f"{_PILOTNET_MULTIPLY_ADDS / one_core_multiply_adds_per_ms():.2f} ms in floats, at one core's matrix rate",
        ),
        "controllers": (median_ms(lambda frame: pilot.step(frame, 20, 0), frames), "-"),
    }
    rest_ms = total_ms - sum(ms for ms, _ in stages.values())
    stages["sockets, both ends"] = (rest_ms, f"{bare_loopback_ms(fragment(texts[0])):.2f} ms over bare TCP")
    print("\nstage                  ms   limit")
    for name, (ms, limit) in stages.items():
        print(f"{name:20}{ms:6.2f}  {limit}")


def main() -> None:
    model, jpegs = model_and_frames(__doc__)
    times_ms = {}
    for kind in ("stock", "ghostlap"):
        with running(kind, model, jpegs[0]) as server:
            for client, (nagle, pause_s, count) in _CLIENTS.items():
                count = _STOCK_FRAMES if kind == "stock" else count
                times_ms[kind, client] = round_trips_ms(server.port, jpegs, count, nagle, pause_s)
    for client in _CLIENTS:
        stock, ours = (np.median(times_ms[kind, client]) for kind in ("stock", "ghostlap"))
        p99 = np.percentile(times_ms["ghostlap", client], 99)
        print(
            f"{client}: stock {stock:.1f} ms, ghostlap {ours:.2f} ms, {stock / ours:.0f}x faster; "
            f"p99 {p99:.2f} ms, {p99 / ours:.1f}x the median"
        )
    print_stages(model, jpegs, float(np.median(times_ms["ghostlap", "back to back"])))


if __name__ == "__main__":
    main()
