"""The time and memory of each command and public function, on a recording and on one that is ten times as long.

Each starts in a new process, from an empty cache or from what the lines before it have left there.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, Cost, cost_of
from ghostlap.recordings import Recording, load_recordings
from ghostlap.recordings.frame_names import stamp_for
from ghostlap.samples.windows import frame_time_s

_GROWTH = 10
_LAKE = "{root}/models/lake.h5"
_JUNGLE = "{root}/models/jungle.h5"
_IMPORT = "import ghostlap as g; "
_REVIEW = "import ghostlap.server.review as r; r.Review([r'{laps}']).examine()"
# Those of one list share a cache.
_ON_LAPS = [
    {"train.py": ["{root}/train.py", "{laps}", "--precision", "full"]},
    {
        "evaluate.py, the first time": ["{root}/evaluate.py", _LAKE, "{laps}"],
        "evaluate.py, again": ["{root}/evaluate.py", _LAKE, "{laps}"],
        "augment.py": ["{root}/augment.py", "{laps}"],
        "balance.py": ["{root}/balance.py", "{laps}"],
        "compare, of two models": ["-m", "ghostlap", "compare", "{laps}", "--models", _LAKE, _JUNGLE],
        "video.py": ["{root}/video.py", "{laps}", "-o", "laps.mp4"],
        "review, until all is marked": ["-c", _REVIEW],
        "load_recordings": ["-c", _IMPORT + "g.load_recordings(r'{laps}')"],
        "evaluate": ["-c", _IMPORT + f"g.evaluate(r'{_LAKE}', r'{{laps}}')"],
        "dataset, and one batch": ["-c", _IMPORT + "g.dataset(r'{laps}')[0]"],
    },
]
_OTHERS = {
    "evaluate.py --track jungle --video": ["{root}/evaluate.py", _JUNGLE, "--track", "jungle", "--video"],
    "record, of a lake lap": ["-m", "ghostlap", "record", "lap"],
    "new": ["-m", "ghostlap", "new", "project"],
    "model.py": ["{root}/model.py"],
    "model.py --export litert": ["{root}/model.py", _LAKE, "--export", "litert", "-o", "lake.tflite"],
    "Pilot, and its model": ["-c", _IMPORT + f"g.Pilot(r'{_LAKE}')"],
}


def write_repeated(recording: Recording, rows: int, folder: Path) -> None:
    """Those laps again and again. Each centre image ends in its number, so that no two count as the same frame."""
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


def costs_of(commands: dict[str, list[str]], laps: Path, root: Path, only: list[str]) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as folder:
        return {
            name: cost_of([word.format(root=root, laps=laps) for word in words], Path(folder), root)
            for name, words in commands.items()
            if name.startswith(tuple(only))
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, help="lake laps, with three cameras")
    parser.add_argument(
        "--earlier", type=Path, metavar="FOLDER", help="another ghostlap, in place of the long recording"
    )
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help="how the names of some lines begin")
    arguments = parser.parse_args()
    laps = arguments.recording.resolve()
    recording = load_recordings(laps)
    # Or whichever ran first would pay for bringing the images from the disk.
    for image in filter(None, recording.image_paths.ravel().tolist()):
        Path(image).read_bytes()
    with tempfile.TemporaryDirectory() as long_laps:
        if arguments.earlier:
            other = (laps, arguments.earlier.resolve())
        else:
            write_repeated(recording, _GROWTH * len(recording), Path(long_laps))
            other = (Path(long_laps), ROOT)
        for commands in (*_ON_LAPS, _OTHERS):
            own = costs_of(commands, laps, ROOT, arguments.only)
            others = costs_of(commands, *other, arguments.only) if arguments.earlier or commands in _ON_LAPS else {}
            for name, cost in own.items():
                ratio = f"; against {others[name]}, {others[name].seconds / cost.seconds:.1f}x" if others else ""
                print(f"{name}: {cost}{ratio}", flush=True)


if __name__ == "__main__":
    main()
