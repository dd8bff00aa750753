"""How the time and memory of training grow with the rows, beside those of only reading them. Needs 1.6 GB of disk."""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, cost_of
from ghostlap.recordings import Recording, load_recordings
from ghostlap.recordings.frame_names import stamp_for
from ghostlap.samples.windows import frame_time_s

_ROWS = (10_000, 100_000)
_READING = "import ghostlap; ghostlap.load_recordings('laps')"


def write_repeated(recording: Recording, rows: int, folder: Path) -> None:
    """That lap again and again. Each centre image ends in its number, so that no two count as the same frame."""
    (folder / "IMG").mkdir(parents=True)
    interval_ms = round(1000 * frame_time_s(recording))
    with (folder / "driving_log.csv").open("w") as log:
        for number in range(rows):
            row, stamp = number % len(recording), stamp_for(number * interval_ms)
            centre, *sides = images = [folder / "IMG" / f"{name}_{stamp}.jpg" for name in ("center", "left", "right")]
            centre.write_bytes(Path(recording.image_paths[row, 0]).read_bytes() + number.to_bytes(4))
            for side, source in zip(sides, recording.image_paths[row, 1:], strict=True):
                side.symlink_to(Path(source).resolve())
            signals = (recording.steering, recording.throttle, recording.brake, recording.speed_mph)
            print(*(image.name for image in images), *(each[row] for each in signals), sep=",", file=log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, help="one lap, with three cameras")
    recording, costs = load_recordings(parser.parse_args().recording), {}
    for rows in _ROWS:
        with tempfile.TemporaryDirectory() as folder:
            write_repeated(recording, rows, Path(folder, "laps"))
            costs["reading", rows] = cost_of(["-c", _READING], Path(folder))
            costs["train.py", rows] = cost_of([ROOT / "train.py", "laps"], Path(folder))
    for name in ("reading", "train.py"):
        few, many = (costs[name, rows] for rows in _ROWS)
        print(
            f"{name}, from {_ROWS[0]:,} to {_ROWS[1]:,} rows: {few.seconds:.0f} to {many.seconds:.0f} s "
            f"({many.seconds / few.seconds:.1f}x), {few.peak_memory_mb:.0f} to {many.peak_memory_mb:.0f} MB "
            f"({many.peak_memory_mb / few.peak_memory_mb:.1f}x)"
        )


if __name__ == "__main__":
    main()
