"""Drive the simulator's car with a model: `python drive.py model.h5`. The same as `ghostlap drive`.

To see how it works, read `serve` in ghostlap/server/serving.py. The same from your own program:

    ghostlap.serve("model.h5")
"""

from ghostlap.cli import run_script

if __name__ == "__main__":
    run_script("drive")
