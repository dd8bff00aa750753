"""Make a film of a run or a recording. The same as `ghostlap video`."""

from ghostlap.cli import run_script

if __name__ == "__main__":
    run_script("video")
