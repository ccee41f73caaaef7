"""A file that is safe to hand to a library which trusts the lengths stated in it."""

import io
from pathlib import Path

from oct_pipeline.errors import InputError


class BoundedFile(io.BufferedReader):
    """Python sets aside as much memory as a read asks for, so here no read asks for more than there is."""

    def __init__(self, path: Path, most_mb: int) -> None:
        self.size = path.stat().st_size
        if self.size == 0:
            raise InputError(f'"{path.name}" is truncated: it is empty')
        if self.size > most_mb * 1e6:
            raise InputError(f'"{path.name}" is larger than the limit of {most_mb:,} MB')
        super().__init__(io.FileIO(str(path)))

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size and min(size, self.size))
