"""Finding a log's images beside it, whichever machine wrote the paths."""

import os
from pathlib import Path


class ImageFinder:
    """Looks only below the log's folder, and lists each folder once."""

    def __init__(self, log_folder: Path) -> None:
        self._root = str(log_folder)
        self._listings: dict[str, dict[str, str]] = {}
        self._places: dict[str, list[str]] = {}

    def find(self, written_path: str) -> str | None:
        written_folder, _, name = written_path.replace("\\", "/").rpartition("/")
        if written_folder not in self._places:
            self._places[written_folder] = self._places_for(written_folder)
        return next(filter(None, (self._entry(place, name) for place in self._places[written_folder])), None)

    def _places_for(self, written_folder: str) -> list[str]:
        # The longest tail comes first, so that lap1/IMG/0.jpg and lap2/IMG/0.jpg stay apart.
        parts = written_folder.split("/")
        tails = [parts[-3:], parts[-2:], parts[-1:], ["IMG"], []]
        return list(dict.fromkeys(filter(None, map(self._descend, tails))))

    def _descend(self, parts: list[str]) -> str | None:
        folder: str | None = self._root
        for part in parts:
            folder = folder and self._entry(folder, part)
        return folder

    def _entry(self, folder: str, name: str) -> str | None:
        """Like Windows and macOS, this accepts a name in another case."""
        if folder not in self._listings:
            try:
                with os.scandir(folder) as entries:
                    paths = {entry.name: entry.path for entry in entries}
            except OSError:
                paths = {}
            self._listings[folder] = {name.lower(): path for name, path in paths.items()} | paths
        listing = self._listings[folder]
        return listing.get(name) or listing.get(name.lower())
