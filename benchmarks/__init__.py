"""Speed, as ratios to the stock way in the same run. Run each on a quiet machine; see docs/results.md."""

from ghostlap.cli import limit_library_threads

limit_library_threads()
