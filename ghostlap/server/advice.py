"""What a drive came to, and the commands to try after it. The terminal and the cockpit say the same."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ghostlap.commands import command
from ghostlap.files import free_name
from ghostlap.pilot import CompiledModel
from ghostlap.server.disk_queue import RowQueue
from ghostlap.server.page_server import Advice, Ending
from ghostlap.server.session import Demo, Session
from ghostlap.sim.track import JUNGLE, LAKE


def ending_of(session: Session) -> Ending:
    advice, demo = [*_what_was_saved(session)], session.demo
    if demo and demo.outcome:
        advice += _after_the_demo(session, demo, passed=demo.outcome[0] == 0)
    advice += filter(None, [retraining_advice(session)])
    if demo and demo.outcome:
        return Ending(demo.outcome[1], session.summary(), advice, went_well=demo.outcome[0] == 0)
    return Ending("The drive has ended.", session.summary(), advice)


def _what_was_saved(session: Session) -> Iterator[Advice]:
    for saver in session.savers():
        if saver.saved_frames or saver.lost_frames:
            lost = f"; {saver.lost_frames:,} could not be saved" if saver.lost_frames else ""
            yield Advice(f"Saved {saver.saved_frames:,} frames to {saver.folder}{lost}.")
        if isinstance(saver, RowQueue) and saver.erase_problem:
            yield Advice(saver.erase_problem)


def _after_the_demo(session: Session, demo: Demo, passed: bool) -> Iterator[Advice]:
    named = () if demo.has_shipped_model else session.model.named_as
    if not (named or demo.has_shipped_model):
        return
    if passed:
        other = LAKE.name if demo.track == JUNGLE.name else JUNGLE.name
        yield Advice("Next, try another track:", (command("drive", *named, "--demo", "--track", other),))
    else:
        evaluate = command("evaluate", *session.model.named_as, "--track", demo.track)
        yield Advice("To find out what went wrong:", (evaluate,))
    if demo.has_shipped_model:
        laps, model = free_name(Path("my_laps")), free_name(Path("model.h5"))
        yield Advice(
            "To make a model of your own, drive a lap in the browser, train on it, and watch it drive:",
            (
                command("record", laps, "--driver", "me", "--track", demo.track),
                command("train", laps, "-o", model),
                command("drive", model, "--demo", "--track", demo.track),
            ),
        )


def retraining_advice(session: Session) -> Advice | None:
    """None until a correction has been saved."""
    saver = session.corrections if session.corrections.saved_frames else session.demo_corrections
    model, corrections, demo = session.model, saver.folder, session.demo
    if not saver.saved_frames:
        return None
    if not (isinstance(model, CompiledModel) and model.info and model.parts and model.path.is_file()):
        return Advice(f"To learn from your takeovers, train on {corrections} together with your laps.")
    laps, commands = [path for path in _laps_of(model) if path.resolve() != corrections.resolve()], []
    if demo and demo.has_shipped_model:
        laps = [free_name(Path("demo-laps"))]
        commands.append(command("record", *laps, "--track", demo.track))
    output = free_name(Path(f"{model.path.stem}-corrected.h5"))
    commands.append(command("train", *(laps or [Path("YOUR_LAPS")]), corrections, "--from", model.path, "-o", output))
    instead = "" if laps else ", put the folder of your laps in place of YOUR_LAPS"
    return Advice(f"To learn from your takeovers{instead}:", tuple(commands))


def _laps_of(model: CompiledModel) -> list[Path]:
    """A model knows the names of its recordings. They are looked for here and beside it. Empty unless all are found."""
    listed = model.info and model.info.training.get("recordings")
    names = [str(each.get("name")) for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    for folder in (Path(), model.path.parent):
        # Anybody may have written the names. As paths they could lead anywhere, on Windows even to another computer.
        with suppress(OSError):
            entries = {entry.name: entry for entry in folder.iterdir()}
            if all(name in entries and entries[name].is_dir() for name in names):
                return [entries[name] for name in names]
    return []
