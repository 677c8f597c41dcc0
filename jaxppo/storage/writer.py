"""The changes that saving a state makes to a run directory, in a run's first process only."""

from pathlib import Path

from jaxppo.fields import Values
from jaxppo.storage import checkpoint, files
from jaxppo.storage.checkpoint import Arrays


class Writer:
    """Writes and removes checkpoint files."""

    def write(self, path: Path, arrays: Arrays, info: Values) -> None:
        """Write a checkpoint atomically."""
        checkpoint.write(path, arrays, info)

    def remove(self, path: Path) -> None:
        """Remove a file that a newer one has replaced."""
        path.unlink(missing_ok=True)

    def set_aside(self, path: Path) -> None:
        """Rename a damaged file."""
        files.set_aside(path)


class NullWriter(Writer):
    """Stands in for the `Writer` in the other processes, which only hand over their arrays."""

    def write(self, path: Path, arrays: Arrays, info: Values) -> None:
        """Leave the writing to the first process."""

    def remove(self, path: Path) -> None:
        """Leave the removal to the first process."""

    def set_aside(self, path: Path) -> None:
        """Leave the renaming to the first process."""
