"""Summarise a network or a model file. The same as `ghostlap model`."""

from ghostlap.cli import run_script

if __name__ == "__main__":
    run_script("model")
