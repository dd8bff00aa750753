"""Draw the steering histogram after each balancing stage. The same as `ghostlap balance`."""

from ghostlap.cli import run_script

if __name__ == "__main__":
    run_script("balance")
