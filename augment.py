"""Draw a contact sheet of training samples. The same as `ghostlap augment`."""

from ghostlap.cli import run_script

if __name__ == "__main__":
    run_script("augment")
