"""Train a steering model on recorded laps. The same as `ghostlap train`."""

from ghostlap.cli import run_script

if __name__ == "__main__":
    run_script("train")
