"""Drive models round the reference tracks, which are rendered from the simulator's own art.

That renderer is not part of this project. Put its folder on PYTHONPATH, and install its requirements.
"""

import argparse
import importlib
import itertools
import sys

from ghostlap.pilot import Pilot, PilotSettings

_QUALITIES = {"with shadows": "fantastic", "without shadows": "fastest"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("track", choices=("lake", "jungle"))
    parser.add_argument("models", nargs="+", metavar="MODEL")
    parser.add_argument("--reverse", action="store_true")
    parser.add_argument("--cornering", type=float, default=PilotSettings.cornering_mps2)
    parser.add_argument("--delay", type=float, default=0.1, help="seconds until a command reaches the wheels")
    arguments = parser.parse_args()
    try:
        drive_lap = importlib.import_module("reference_tracks").drive_lap
    except ImportError as error:
        sys.exit(f"Skipped: the reference tracks are not installed ({error}).")
    for model, (light, quality) in itertools.product(arguments.models, _QUALITIES.items()):
        pilot = Pilot(model, PilotSettings(cornering_mps2=arguments.cornering))
        lap = drive_lap(arguments.track, pilot.step, quality=quality, reverse=arguments.reverse, delay=arguments.delay)
        places = [each["at_m"] for each in lap["intervention_places"]]
        print(
            f"{model}, {light}: {'finished' if lap['finished'] else 'NOT FINISHED'}, "
            f"{lap['interventions']} interventions {places}, {lap['lap_s']} s, {lap['mean_mph']} mph, "
            f"sideways acceleration p99 {lap['sideways_p99_m_s2']} m/s^2",
            flush=True,
        )


if __name__ == "__main__":
    main()
