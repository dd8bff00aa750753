"""Grading a class: a folder of submissions to a ranked page and a spreadsheet. Start reading at `run`."""
