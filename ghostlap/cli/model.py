import argparse
import json
from collections.abc import Mapping
from pathlib import Path

from ghostlap.cli.import_options import add_import_options, read_import_options
from ghostlap.cli.reading import read_recordings
from ghostlap.cli.train_options import own_file
from ghostlap.commands import command
from ghostlap.errors import GhostlapError
from ghostlap.files import check_output
from ghostlap.importing import open_model, require_raw_frame
from ghostlap.importing.importer import import_model
from ghostlap.importing.projects import read_model
from ghostlap.importing.reading import checked_file, import_suffixes
from ghostlap.networks import adopting
from ghostlap.networks.catalogue import ARCHITECTURES, DEFAULT_ARCHITECTURE, DEFAULT_PRESET, Architecture
from ghostlap.networks.lazy import keras
from ghostlap.networks.model_file import ONNX_SUFFIX
from ghostlap.networks.onnx_file import count_weights
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.samples.preprocessing import Preprocessing
from ghostlap.training.planning import make_request, preprocessing_for
from ghostlap.training.settings import TrainSettings, preset_for

_EXPORT_SUFFIXES = {"litert": ".tflite", "keras": ".keras", "onnx": ONNX_SUFFIX}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", nargs="?", metavar="MODEL", help="a model file, a network's name, or its .py file")
    parser.add_argument("--arch", default=DEFAULT_ARCHITECTURE, metavar="NAME", help="the same as MODEL")
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--list", action="store_true", help="list the networks")
    action.add_argument("--import", dest="imports", action="store_true", help="make a ghostlap model of MODEL")
    action.add_argument(
        "--export",
        nargs="?",
        const="",
        choices=("", *_EXPORT_SUFFIXES),
        metavar="litert|keras|onnx",
        help="write MODEL for other programs (default: as -o's name says, or else litert)",
    )
    parser.add_argument("-o", "--output", type=Path, help="(default: in this folder, named after MODEL)")
    add_import_options(parser)


def run(arguments: argparse.Namespace) -> None:
    writes = arguments.imports or arguments.export is not None
    if writes and not arguments.model:
        raise GhostlapError(f"Name the model file first, as in: {command('model', 'theirs.h5', '--import')}")
    if not writes and (arguments.output or arguments.recording or arguments.preprocess):
        raise GhostlapError("-o, --recording and --preprocess go with --import or --export. Add one of those.")
    if arguments.list:
        _list()
    elif arguments.imports:
        _import(Path(arguments.model), arguments)
    elif writes:
        _export(Path(arguments.model), arguments)
    else:
        name = arguments.model or arguments.arch
        if name == DEFAULT_ARCHITECTURE and (model_py := own_file(arguments, "model")):
            name = str(model_py)
        _summarise(name, read_import_options(arguments).lambdas)


def _untrained(architecture: Architecture) -> "tuple[keras.Model, str]":
    """With its default settings and no ImageNet weights, and what it takes and gives."""
    settings = TrainSettings(**preset_for(architecture, DEFAULT_PRESET, SIMULATOR))
    usual = preprocessing_for(settings, Preprocessing())
    weights = {"weights": None} if architecture.backbone else {}
    source = adopting.build(architecture.build_model, usual.input_shape, **weights)
    network, window = adopting.adopt(source, usual.input_shape)
    size = ", {}x{}".format(*adopting.suited_to(network, usual).input_shape) if window.has_pictures else ""
    return network, f"{window.in_words}{size} -> {', '.join(window.outputs)}"


def _list() -> None:
    print(f"{'Name':17}{'Parameters':>11}  Purpose, input and output")
    for name, architecture in ARCHITECTURES.items():
        network, words = _untrained(architecture)
        print(f"{name:17}{network.count_params():11,}  {architecture.purpose}\n{'':30}{words}")
    print(f"To edit one: {command('new', 'FOLDER', '--arch', 'NAME')}")


def _summarise(name: str, lambdas: Mapping[str, str]) -> None:
    if name in ARCHITECTURES or name.endswith(".py"):
        architecture = make_request(name).architecture
        network, words = _untrained(architecture)
        print(f"{Path(name).name}, untrained: {words}")
        network.summary()
        return
    file = checked_file(read_model(Path(name)), lambdas)
    if file.is_onnx:
        print(f"{name} is an ONNX model with {count_weights(file.content):,} weights.")
    else:
        from ghostlap.networks.compiling import load_bounded

        load_bounded(file).summary(expand_nested=True)
    print(json.dumps(file.info.description(), indent=2) if file.info else "ghostlap did not make this model.")


def _import(source: Path, arguments: argparse.Namespace) -> None:
    stored = read_model(source)
    output = arguments.output or Path(f"{stored.path.stem}.imported{import_suffixes(stored)[0]}")
    info = import_model(
        source,
        output,
        recording=read_recordings(arguments, [arguments.recording]) if arguments.recording else None,
        preprocess=arguments.preprocess,
        lambdas=read_import_options(arguments).lambdas,
        report=print,
        progress=True,
    )
    assert info.imported_from
    print(f'Wrote {output}, with the preprocessing "{info.imported_from.preprocess}".')
    print("Next:", command("evaluate", output, arguments.recording or "YOUR_LAPS"))


def _export(source: Path, arguments: argparse.Namespace) -> None:
    suffixes = [_EXPORT_SUFFIXES[arguments.export]] if arguments.export else list(_EXPORT_SUFFIXES.values())
    output = arguments.output or Path(source.stem + suffixes[0])
    check_output(output, *suffixes)
    if output.exists() and source.exists() and output.samefile(source):
        raise GhostlapError(f"{output} is the original, which is never changed. Choose another name with -o.")
    file = open_model(source, read_import_options(arguments), print)
    require_raw_frame(file)

    from ghostlap.networks.export import export_keras, export_litert, export_onnx

    written = {".keras": export_keras, ".tflite": export_litert, ONNX_SUFFIX: export_onnx}[output.suffix](file, output)
    print(f"Wrote {', '.join(map(str, written))}. Its outputs agree with those of {source}.")
