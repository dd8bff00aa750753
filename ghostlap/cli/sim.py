import argparse

from ghostlap.cli.options import add_settings, read_settings
from ghostlap.geometry.car import MPS_PER_MPH
from ghostlap.sim.live import LinkSettings, LiveSimulator
from ghostlap.sim.track import TrackSettings
from ghostlap.sim.track_world import TrackCourse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings(parser, "track", TrackSettings)
    add_settings(parser, "connection", LinkSettings)


def run(arguments: argparse.Namespace) -> int:
    link = read_settings(arguments, LinkSettings)
    course = TrackCourse(read_settings(arguments, TrackSettings))
    length_m = course.settings.laps * course.track.length_m
    print(f"Driving {length_m:,.0f} m of {course.name} in real time, through port {link.port}.")
    result = LiveSimulator(course.start(), link, print).run()
    outcome = f"Interventions: {result.interventions}." if result.interventions else "The car stayed on the road."
    speed_mph = result.distance_m / result.seconds / MPS_PER_MPH
    print(f"Finished {result.distance_m:,.0f} m in {result.seconds:.0f} s, at {speed_mph:.1f} mph. {outcome}")
    return 1 if result.interventions else 0
