import argparse
from pathlib import Path

from ghostlap.cli.options import add_settings, read_settings
from ghostlap.cli.reading import read_recordings
from ghostlap.errors import GhostlapError
from ghostlap.files import check_output
from ghostlap.geometry.camera import AUTONOMOUS_PITCH_DEG, TRAINING_PITCH_DEG
from ghostlap.pilot import load_model, require_steering
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.find import expand, holds_a_log
from ghostlap.reports.films import FilmStyle, film_shots
from ghostlap.reports.shots import frames_in, frames_per_s, shots_of_recording, shots_of_run

_NOTICED_PACE_ERROR = 0.1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("recordings", nargs=1, metavar="FOLDER", help="a run's frames, or a recording")
    parser.add_argument("-o", "--output", type=Path, help="(default: FOLDER.mp4)")
    parser.add_argument("--real-time", action="store_true", help="keep the true pace even with --fps")
    parser.add_argument("--steering", action="store_true", help="draw the steering as the car's path")
    parser.add_argument("--model", type=Path, help="also draw how this model would steer")
    parser.add_argument("--attention", action="store_true", help="draw what --model looks at")
    add_settings(parser, "pace", FilmStyle)


def _is_recording(source: Path) -> bool:
    """A run's frames lie in the folder itself, with no log. A recording has a log, or folders below."""
    if source.is_file() or holds_a_log(source):
        return True
    return not frames_in(source) and any(map(Path.is_dir, source.glob("[!.]*")))


def _folder_of(source: Path) -> Path:
    """A zip stands for the folder of its name."""
    path = source.resolve()
    if not path.is_file():
        return path
    return path.with_suffix("") if path.suffix.lower() == ".zip" else path.parent


def _film_beside(sources: list[Path]) -> Path:
    first, last = _folder_of(sources[0]), _folder_of(sources[-1])
    return first.parent / (f"{first.name}.mp4" if first == last else f"{first.name}-to-{last.name}.mp4")


def run(arguments: argparse.Namespace) -> None:
    sources = expand(Path(arguments.recordings[0]))
    fps = read_settings(arguments, FilmStyle).fps
    if arguments.attention and not arguments.model:
        raise GhostlapError("--attention needs a network to look into. Add --model model.h5.")
    if missing := next((source for source in sources if not source.exists()), None):
        raise GhostlapError(
            f"{missing} does not exist. Name a recording, or the folder where a drive saved its frames."
        )
    runs = [source for source in sources if not _is_recording(source)]
    if runs and len(sources) > 1:
        raise GhostlapError(f"{runs[0]} is not a recording, and only recordings can share a film. Name it alone.")
    output = arguments.output or _film_beside(sources)
    check_output(output, ".mp4")
    recording = None if runs else read_recordings(arguments)
    data_set = recording.data_set if recording else SIMULATOR
    if data_set != SIMULATOR and (arguments.steering or arguments.model):
        raise GhostlapError(
            f"The car's path can be drawn only on the simulator's frames, and this is {data_set.title}. "
            "Leave out --steering, --model and --attention."
        )
    shots = shots_of_recording(recording) if recording else shots_of_run(runs[0])
    true_fps = frames_per_s(shots)
    if recording and true_fps and not (arguments.fps or arguments.real_time):
        fps = min(round(true_fps), fps)
    # A run's rate is the simulator's, which changes from moment to moment.
    is_timed_run = true_fps and not recording and all(shot.time_s is not None for shot in shots)
    real_time = arguments.real_time or bool(is_timed_run and not arguments.fps)
    style = FilmStyle(
        fps,
        real_time,
        steering=arguments.steering or bool(arguments.model),
        attention=arguments.attention,
        model=arguments.model and load_model(arguments.model, print, require_steering),
        pitch_deg=TRAINING_PITCH_DEG if recording else AUTONOMOUS_PITCH_DEG,
        data_set=data_set,
    )
    if problems := film_shots(shots, output, style):
        print(f"Left out {len(problems):,} frames. The first: {problems[0]}.")
    print(f"Wrote {output}")
    if true_fps and not real_time and abs(fps / true_fps - 1) > _NOTICED_PACE_ERROR:
        print(f"It plays at {fps / true_fps:.1f} times the true pace. Add --real-time for the true pace.")
