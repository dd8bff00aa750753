"""Find out whether a model will drive. The same as `ghostlap evaluate`."""

from ghostlap.cli import run_script

if __name__ == "__main__":
    run_script("evaluate")
