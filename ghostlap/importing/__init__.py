"""Opening model files, and all that concerns other people's: their formats, their code and their preprocessing."""

from ghostlap.importing.opening import NO_OPTIONS, ImportOptions, open_model
from ghostlap.importing.reading import require_raw_frame

__all__ = ["NO_OPTIONS", "ImportOptions", "open_model", "require_raw_frame"]
