"""The page for playing a recording and cutting it."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import Any

import flask
import numpy as np
from flask.typing import ResponseReturnValue
from numpy.typing import ArrayLike

from ghostlap.errors import GhostlapError
from ghostlap.geometry.camera import TRAINING_PITCH_DEG, Camera
from ghostlap.parallel import progress_told_to
from ghostlap.recordings.cuts import Mark
from ghostlap.recordings.data_sets import SIMULATOR
from ghostlap.recordings.frame_names import file_name
from ghostlap.recordings.recording import MAX_FRAME_GAP_S
from ghostlap.reports.driving import Ending, review_ending
from ghostlap.server import web
from ghostlap.server.page_server import PageAddress, PageServer, serve_page
from ghostlap.server.review import FATES, Review, has_path
from ghostlap.server.terminal import Console

_MARKS = {"cut": Mark.CUT, "keep": Mark.KEPT, "reset": Mark.NONE}
_MOST_NOTES = 20


def serve_review(review: Review, address: PageAddress) -> None:
    """Serve the page until an interrupt."""
    console = Console()
    welcome = f"Open this address to review {len(review.recording):,} rows."
    serve_page(ReviewServer(review, address, console.say), console, welcome)


class ReviewServer(PageServer):
    def __init__(self, review: Review, address: PageAddress, report: Callable[[str], None]) -> None:
        super().__init__("review", address, report)
        self.review = review
        # What is being worked out in the background, and how much of that is done.
        self._work: tuple[str, float] | None = ("Checking images", 0.0)
        self._failure = ""
        self._examiner = threading.Thread(target=self._examine, daemon=True)
        self.app.get("/api/state")(self._state)
        self.app.get("/api/rows")(self._rows)
        self.app.get("/api/findings")(self._findings)
        self.app.get("/api/frame")(self._frame)
        self.app.post("/api/mark")(self._mark)
        self.app.post("/api/undo")(self._undo)

    def ending(self) -> Ending:
        review = self.review
        review.catch_up()
        cut, kept = (int(np.sum(review.fates == FATES.index(fate))) for fate in ("cut", "kept"))
        return review_ending(review.named_as, cut, kept, review.cuts_problem)

    def _serve_until_stopped(self) -> None:
        self._examiner.start()
        super()._serve_until_stopped()
        self._examiner.join()

    def _examine(self) -> None:
        try:
            with progress_told_to(self._note_progress):
                self.review.examine()
        except CancelledError:
            return
        except GhostlapError as error:
            self._failure = f"The images could not all be looked at. {error}"
        finally:
            self._work = None

    def _note_progress(self, label: str, share: float) -> None:
        if self._stopping.is_set():
            raise CancelledError
        self._work = label, share

    def _state(self) -> dict[str, Any]:
        review, work = self.review, self._work
        review.catch_up()
        problems = [review.cuts_problem, self._failure, *(part.obstacle for part in review.parts)]
        return {
            "revision": review.revision,
            "work": work and {"label": work[0], "share": work[1]},
            "can_undo": review.can_undo,
            "problems": list(dict.fromkeys(filter(None, problems))),
            "has_marks": bool(review.marks.any()),
            "are_cuts_readable": not review.cuts_problem,
            "was_changed_elsewhere": review.was_changed_elsewhere,
            "can_cut": not (review.cuts_problem or all(part.obstacle for part in review.parts)),
            "notes": review.notes[:_MOST_NOTES],
        }

    def _rows(self) -> ResponseReturnValue:
        recording = self.review.recording
        # A pause is played as a short one.
        steps_s = np.diff(recording.time_s, prepend=recording.time_s[0])
        return {
            "names": recording.names,
            "model": self.review.model and self.review.model.name,
            "fates": FATES,
            "map_starts": self.review.map_starts(),
            "has_path": has_path(recording),
            "time_s": _packed(np.cumsum(np.minimum(np.abs(steps_s), MAX_FRAME_GAP_S))),
            "steering": _packed(recording.steering),
            "speed_mph": _packed(recording.speed_mph),
        }

    def _findings(self) -> ResponseReturnValue:
        review = self.review
        return {
            "revision": review.revision,
            "fates": _packed(review.fates),
            "path_m": _packed(review.path_m()),
            "predicted": _packed(review.predicted if review.model else []),
            "rows_trained_on": review.rows_trained_on,
            "differences": [each._asdict() for each in review.largest_differences()],
        }

    def _frame(self) -> ResponseReturnValue:
        recording = self.review.recording
        row = flask.request.args.get("row", -1, int)
        if not 0 <= row < len(recording):
            raise GhostlapError(f"Ask for a row from 0 to {len(recording) - 1}.")
        steering = {"person": recording.steering[row], "model": self.review.predicted[row]}
        return {
            "name": file_name(recording.image_paths[row, Camera.CENTRE]),
            "jpegs": [self._picture(row, camera) for camera in Camera],
            "wheel_paths": {
                who: web.wheel_paths(value, TRAINING_PITCH_DEG)
                for who, value in steering.items()
                if recording.data_set == SIMULATOR and np.isfinite(value)
            },
        }

    def _picture(self, row: int, camera: Camera) -> str | None:
        try:
            return web.picture_text(self.review.recording.frame(row, camera))
        except GhostlapError:
            return None

    def _mark(self) -> ResponseReturnValue:
        row = web.whole_number(0, len(self.review.recording) - 1)
        fields = web.posted({"first": row, "last": row, "action": web.one_of(*_MARKS)})
        first, last = sorted((fields["first"], fields["last"]))
        if refusal := self.review.mark(slice(first, last + 1), _MARKS[fields["action"]]):
            raise GhostlapError(refusal)
        return self._state()

    def _undo(self) -> ResponseReturnValue:
        web.posted({})
        self.review.undo()
        return self._state()


def _packed(values: ArrayLike) -> str:
    """A third of the size of a list in JSON, which has no NaN either."""
    return web.as_base64(np.asarray(values, "<f4").tobytes())
