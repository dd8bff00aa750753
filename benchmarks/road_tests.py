"""Draws the frames of the built-in tracks on which a model's steering is checked, and stores them in the package."""

import json
import zipfile

import numpy as np

from ghostlap.geometry.camera import Camera
from ghostlap.networks.probes import BUILT_IN_TRACKS, ROAD_TESTS_FILE
from ghostlap.recordings.images import encode_frame
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse

_ROWS = 40


def main() -> None:
    with zipfile.ZipFile(ROAD_TESTS_FILE, "w", zipfile.ZIP_DEFLATED) as archive:
        for track in BUILT_IN_TRACKS:
            examples = TrackCourse(TrackSettings(track)).examples
            rows = np.linspace(0, len(examples.steering), _ROWS, endpoint=False).astype(int)
            archive.writestr(f"{track}/steering.json", json.dumps(examples.steering[rows].tolist()))
            for number, row in enumerate(rows.tolist()):
                for camera in Camera:
                    [(frame, *_)] = examples.lead_up(row, camera, np.zeros(1))
                    archive.writestr(f"{track}/{number}-{camera.name.lower()}.jpg", encode_frame(frame))


if __name__ == "__main__":
    main()
