"""How long train.py takes, from an empty cache to its verdict, against plain Keras's bare train steps."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import ROOT, cost_of
from ghostlap.importing import open_model

_TIMED_SAMPLES = 6400
_USUAL_SAMPLES = 200_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", type=Path, nargs="+", metavar="REC", help="the baseline uses the first")
    paths = [path.resolve() for path in parser.parse_args().recordings]
    command = [sys.executable, "-m", "benchmarks.stock_training", str(paths[0]), str(_TIMED_SAMPLES)]
    stock, bare = map(float, subprocess.check_output(command, cwd=ROOT, stderr=subprocess.DEVNULL).split())
    bare_s = _USUAL_SAMPLES / bare
    print(f"model.fit: {stock:.0f} samples/s; its bare steps {bare:.0f}, so {bare_s:.0f} s for the usual samples")
    for path in paths:
        with tempfile.TemporaryDirectory() as folder:
            # Most laptops have no bfloat16.
            cost = cost_of([ROOT / "train.py", path, "--precision", "full"], Path(folder))
            info = open_model(Path(folder, "model.h5")).info
        assert info and info.training
        samples = (info.training.samples_seen or 0) + info.training.finishing_samples
        print(f"{path.name}: {samples:,} samples, {cost}, {bare_s / cost.seconds:.1f}x")


if __name__ == "__main__":
    main()
