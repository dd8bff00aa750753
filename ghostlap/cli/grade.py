import argparse
import sys
from dataclasses import replace
from pathlib import Path

from ghostlap.cli.options import add_settings, given_options, read_settings
from ghostlap.cli.reading import read_recordings
from ghostlap.errors import GhostlapError
from ghostlap.grading.gradebook import PAGE_NAME, TABLE_NAME, Row
from ghostlap.grading.run import grade_class
from ghostlap.grading.settings import Exam, Grading, ResourceLimits, exam_replay
from ghostlap.sim.track import TRACK_NAMES, expand_track_names, is_track_name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "submissions", nargs="?", metavar="FOLDER", help="holds one folder, zip or model file for each student"
    )
    parser.add_argument(
        "--track",
        dest="tracks",
        nargs="+",
        action="extend",
        default=[],
        metavar="TRACK",
        help=f"one or more of {TRACK_NAMES} (default: the replay of --recording, or else {Exam.tracks[0]})",
    )
    parser.add_argument(
        "--recording",
        metavar="REC",
        help="a lap of your own, whose replay every model drives. Unknown preprocessing is searched for on it too",
    )
    parser.add_argument(
        "-o", "--output", type=Path, default="grades", metavar="FOLDER", help="for the results (default: %(default)s)"
    )
    parser.add_argument("--no-films", action="store_true", help="make no films, which is much quicker")
    add_settings(parser, "conditions, the same for everybody", Exam)
    add_settings(parser, "limits", ResourceLimits)


def run(arguments: argparse.Namespace) -> None:
    folder, tracks = _folder_and_tracks(arguments)
    given = given_options(arguments, Exam)
    exam = Exam(tuple(expand_track_names(tracks)) or Exam.tracks, **given)
    limits = read_settings(arguments, ResourceLimits)
    output = arguments.output
    recording = read_recordings(arguments, [arguments.recording]) if arguments.recording else None
    asks_for_a_track = tracks or given.keys() & {"laps", "light"}
    if recording and not asks_for_a_track:
        try:
            exam = replace(exam, replay=exam_replay(recording))
        except GhostlapError as error:
            print(f"The exam is on a built-in track, and not on a replay of --recording, because {error}")
    try:
        rows = grade_class(folder, Grading(output, exam, limits, recording, not arguments.no_films), print)
    except KeyboardInterrupt:
        print("The finished submissions are kept. Run the same command again to go on.", file=sys.stderr)
        raise
    _print_ranking(rows)
    print(f"Wrote {output / PAGE_NAME} and {output / TABLE_NAME}")


def _folder_and_tracks(arguments: argparse.Namespace) -> tuple[Path, list[str]]:
    """In `--track lake submissions`, the option has taken the folder as well."""
    if arguments.submissions:
        return Path(arguments.submissions), arguments.tracks
    folders = [word for word in arguments.tracks if not is_track_name(word) and Path(word).is_dir()]
    if len(folders) != 1:
        raise GhostlapError("Name the folder that holds one folder, zip or model file for each student.")
    return Path(folders[0]), [word for word in arguments.tracks if word != folders[0]]


def _print_ranking(rows: list[Row]) -> None:
    print("\nRank  Interventions  Mean offset  Verdict      Name")
    for row in rows:
        scores = f"{'':34}{'Not graded':11}"
        if row.rank:
            result = row.result
            scores = f"{row.rank:4}{result.interventions:15}{result.mean_offset_m:11.2f} m  {result.verdict:11}"
        copy = f"  (same weights as {', '.join(row.same_weights_as[:3])})" if row.same_weights_as else ""
        print(f"{scores}  {row.name}{copy}")
