"""Writing a run's files: each whole or not at all, and never over a file that is not ours."""

import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from regret.store import cannot_write
from streams.errors import InputError

_LISTING = "files.json"
_MAIN_FILES = ("study.toml", "summary.csv", "steps.parquet", "report.html", _LISTING)


class Outputs:
    def __init__(self, folder: Path) -> None:
        self.folder, self._ours = folder, set[str]()
        with suppress(OSError, ValueError, TypeError):
            listed = map(Path, json.loads((folder / _LISTING).read_text("utf-8")))
            self._ours = {p.as_posix() for p in listed if not p.anchor and ".." not in p.parts}
        self._refuse_strangers(_MAIN_FILES)  # Now, and not after an hour's work.

    def _refuse_strangers(self, names: Iterable[str]) -> None:
        for name in names:
            with suppress(OSError):
                if name not in self._ours and (self.folder / name).exists():
                    raise InputError(
                        f"{self.folder / name} is not listed in {_LISTING} as a run's file, and "
                        "would be overwritten. Move it, or choose another --out."
                    )

    def write(self, files: dict[str, bytes], keep: Iterable[str] = ()) -> None:
        """Replace the last command's files with these, sparing those in `keep`."""
        self._refuse_strangers(files)
        ours = {_LISTING, *self._ours, *files}
        stale = ours - {_LISTING, *files, *keep}
        try:
            self._put(_LISTING, json.dumps(sorted(ours)).encode())
            for name, content in files.items():
                self._put(name, content)
            for name in stale:
                (self.folder / name).unlink(missing_ok=True)
            self._put(_LISTING, json.dumps(sorted(ours - stale)).encode())
        except OSError as error:
            raise cannot_write(self.folder, error) from None

    def _put(self, name: str, content: bytes) -> None:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.partial")
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
