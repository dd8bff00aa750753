"""What a client that sends 600,000 messages and never reads does to the server's memory, and to a car."""

import multiprocessing
from contextlib import suppress

import numpy as np

from benchmarks.harness import model_and_frames, round_trips_ms, running
from ghostlap.sim.wire import SimulatorWire, fragment

_MESSAGES, _AT_A_TIME = 600_000, 1000


def flood(port: int) -> None:
    """It connects again whenever it is disconnected."""
    batch, sent = fragment('42["telemetry",null]')[0] * _AT_A_TIME, 0
    while sent < _MESSAGES:
        with suppress(OSError), SimulatorWire(port) as wire:
            while sent < _MESSAGES:
                wire.send_fragments([batch])
                sent += _AT_A_TIME


def main() -> None:
    model, jpegs = model_and_frames(__doc__)
    with running("ghostlap", model, jpegs[0]) as server:
        alone_ms, memory_mb, flooded_ms = round_trips_ms(server.port, jpegs, 500), [server.memory_mb], []
        flooding = multiprocessing.Process(target=flood, args=(server.port,), daemon=True)
        flooding.start()
        while flooding.is_alive():
            flooded_ms.append(round_trips_ms(server.port, jpegs[:10], 30, pause_s=1 / 30))
            memory_mb.append(server.memory_mb)
    print(f"memory: {memory_mb[0]:.0f} MB before, {max(memory_mb):.0f} MB at most")
    for name, times_ms in (("alone", alone_ms), ("beside that client", np.concatenate(flooded_ms))):
        print(f"a car's round trip {name}: median {np.median(times_ms):.1f} ms, worst {times_ms.max():.0f} ms")


if __name__ == "__main__":
    main()
