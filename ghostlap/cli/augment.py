import argparse
from dataclasses import dataclass
from pathlib import Path

from ghostlap.cli.options import add_settings, read_settings
from ghostlap.cli.reading import add_recordings, read_recordings
from ghostlap.cli.train_options import add_train_options, read_request
from ghostlap.files import check_output, writing
from ghostlap.reports.contact_sheet import contact_sheet
from ghostlap.settings import Settings, setting
from ghostlap.training import planning


@dataclass(frozen=True)
class SheetSettings(Settings):
    count: int = setting(18, "how many samples to draw", (1, 400))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_recordings(parser)
    parser.add_argument("-o", "--output", type=Path, default="augment.png", help="(default: %(default)s)")
    add_settings(parser, "the sheet", SheetSettings)
    add_train_options(parser, shown={"recipe", "seed"})


def run(arguments: argparse.Namespace) -> None:
    count = read_settings(arguments, SheetSettings).count
    request = read_request(arguments)
    check_output(arguments.output, ".png")
    pipeline = planning.preview(request, read_recordings(arguments))
    print(pipeline.recipe.summary)
    with writing(arguments.output) as scratch:
        scratch.write_bytes(contact_sheet(planning.with_own_pictures(request, pipeline), count))
    print(f"Wrote {arguments.output}")
