"""How well each side camera predicts the centre camera, with a fitted road plane and with a fixed one.

The plane is fitted on the two side cameras alone, so the frame that is predicted plays no part in it.
"""

import argparse

import numpy as np

from ghostlap.geometry.camera import BONNET_ROW, FRAME_WIDTH_PX, Camera
from ghostlap.geometry.views import RoadPlane, Viewpoint, ViewSynthesiser
from ghostlap.recordings import Recording, load_recordings
from ghostlap.road.calibration import road_planes

# The margins are left out because a side camera does not see all that the centre one does.
REGIONS = {"road (rows 90-135)": np.s_[90:, 60:260], "picture (rows 20-135)": np.s_[20:, 60:260]}


def prediction_errors(recording: Recording) -> dict[str, dict[str, float]]:
    """Mean absolute error in grey levels, by method and region."""
    synthesiser, planes = ViewSynthesiser(BONNET_ROW, FRAME_WIDTH_PX), road_planes(recording)
    errors: dict[str, list[np.ndarray]] = {"no warp": [], "fixed plane": [], "fitted plane": []}
    for row in range(0, len(recording), len(recording) // 300 + 1):
        centre = recording.frame(row)[:BONNET_ROW].astype(np.float32)
        for camera in (Camera.LEFT, Camera.RIGHT):
            side = recording.frame(row, camera)
            warped = [
                synthesiser.draw(side, camera, plane, Viewpoint()) for plane in (RoadPlane(), RoadPlane(*planes[row]))
            ]
            for kept, view in zip(errors.values(), (side[:BONNET_ROW], *warped), strict=True):
                kept.append(np.array([np.abs(view - centre)[region].mean() for region in REGIONS.values()]))
    return {method: dict(zip(REGIONS, np.mean(kept, axis=0), strict=True)) for method, kept in errors.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording")
    for method, by_region in prediction_errors(load_recordings(parser.parse_args().recording)).items():
        print(f"{method:14}" + ", ".join(f"{region} {error:.1f}" for region, error in by_region.items()))


if __name__ == "__main__":
    main()
