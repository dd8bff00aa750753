import argparse
import json

from ghostlap.networks.catalogue import ARCHITECTURES, DEFAULT_ARCHITECTURE, build_network
from ghostlap.networks.inspection import inspect_model
from ghostlap.samples.preprocessing import Preprocessing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a model file, or a network's name")
    parser.add_argument("--arch", choices=ARCHITECTURES, default=DEFAULT_ARCHITECTURE, help="a network's name")


def run(arguments: argparse.Namespace) -> None:
    name = arguments.model or arguments.arch
    if name in ARCHITECTURES:
        print(f"{name}, untrained")
        build_network(name, Preprocessing()).summary()
        return
    file = inspect_model(name)

    from ghostlap.networks.model_file import load_model

    load_model(file).summary(expand_nested=True)
    print(json.dumps(file.info.description(), indent=2) if file.info else "ghostlap did not make this model.")
