"""Recorded laps, read into one `Recording` type."""

from ghostlap.recordings.load import load_recordings
from ghostlap.recordings.recording import Problem, Recording

__all__ = ["Problem", "Recording", "load_recordings"]
