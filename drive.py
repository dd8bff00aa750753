"""Drive the simulator's car with a model. The same as `ghostlap drive`."""

from ghostlap.cli import run_script

if __name__ == "__main__":
    run_script("drive")
