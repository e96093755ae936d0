"""Run a command, and note how long it reads and writes: python timed_io.py NOTE ARGUMENTS..."""

import sys
import time
from pathlib import Path
from typing import Any

from cellgym.cli import launch
from cellgym.data import expression, files, reading

spent: list[float] = []


def clock(owner: Any, name: str) -> None:
    work = getattr(owner, name)

    def timed(*arguments: Any, **options: Any) -> Any:
        start = time.perf_counter()
        result = work(*arguments, **options)
        spent.append(time.perf_counter() - start)
        return result

    setattr(owner, name, timed)


if __name__ == "__main__":
    clock(reading, "read")
    clock(expression.Matrix, "logged")  # a large file's genes are read only when they are needed
    clock(files, "write_csv")
    clock(files, "write_h5ad")
    note = Path(sys.argv.pop(1))
    try:
        launch()
    finally:
        note.write_text(str(sum(spent)))
