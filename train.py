"""Train a model on recorded laps: `python train.py my_laps`.

It uses the three files beside this one: model.py is the network, balance.py chooses the samples, and augment.py
changes each picture. Those are the files to edit. The same from your own program:

    ghostlap.train("my_laps", "model.h5", model=build_model, augment=augment, balance=balance)

To read how it works, start at `run` in ghostlap/cli/train.py.
"""

from ghostlap.cli import run_script

if __name__ == "__main__":
    run_script("train", __file__)
