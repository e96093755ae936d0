"""The folder that a command writes into."""

import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from cellgym.messages import InputError

# Folders from version 0.1 list nothing, and are known by a picture.
WITHOUT_MANIFEST = {
    "run": ("pseudotime.png", ["cells.csv"]),
    "velocity": ("velocity_stream.png", ["rates.csv", "transitions.csv", "metrics.csv"]),
    "train": ("agent.png", ["score.json", "model.zip", "model.npz"]),
    "bench": ("curves.png", ["runs.csv", "summary.csv", "settings.json"]),
}
SIGNATURES = {"run": "pseudotime.png", "velocity": "velovae.npz"}  # both write result.h5ad


@dataclass(frozen=True)
class Output:
    """``own`` are glob patterns of the files that the command replaces.

    ``common`` are names that users' files may have too. They are replaced only if it wrote them.
    """

    folder: Path
    command: str
    own: Sequence[str]
    common: Sequence[str] = ()

    def check(self, *inputs: Path | None) -> None:
        """Refuse, before any work, a folder that cannot be made or that would lose something."""
        folder, given = self.folder, (path.expanduser() for path in inputs if path)
        sources = [path for path in given if path.exists()]
        if any(folder.resolve().is_relative_to(path.resolve()) for path in sources):
            raise InputError("--out must not be the input, or lie inside it.")
        if blocking := next((p for p in (folder, *folder.parents) if p.is_file()), None):
            raise InputError(f"--out must be a folder, but {str(blocking)!r} is a file.")
        for file in (file for name in (*self.own, *self.common) for file in folder.glob(name)):
            if file.exists() and any(file.samefile(path) for path in sources):
                raise InputError(f"{str(file)!r} is the input and would be replaced; change --out.")
        for other, name in SIGNATURES.items():
            rival = other != self.command and self.command in SIGNATURES
            if rival and (folder / name).exists() and (folder / "result.h5ad").exists():
                raise InputError(
                    f"{str(folder)!r} holds the results of cellgym {other}; change --out."
                )
        for name in set(self.common) - set(self._written_before()):
            if (folder / name).exists():
                raise InputError(
                    f"{str(folder / name)!r} is not from an earlier cellgym {self.command}, "
                    "and would be replaced; move it, or change --out."
                )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield an empty folder whose files replace the earlier ones once all are whole."""
        from filelock import FileLock

        from cellgym.data.files import staged

        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".cellgym.lock"):
            self.check()  # another run may have finished meanwhile
            for killed in self.folder.glob(".unfinished-*"):
                shutil.rmtree(killed)
            with staged(self.folder, [*self.own, *self.common], ".unfinished-") as folder:
                yield folder
                names = sorted(file.name for file in folder.iterdir())
                if self.common:
                    (folder / self._manifest).write_text("\n".join(names))
        print("Wrote", *(self.folder / name for name in names), sep="\n  ")

    @property
    def _manifest(self) -> str:
        return f".cellgym-{self.command}"

    def _written_before(self) -> Sequence[str]:
        if (self.folder / self._manifest).exists():
            return (self.folder / self._manifest).read_text().splitlines()
        picture, tables = WITHOUT_MANIFEST.get(self.command, ("", []))
        return tables if (self.folder / picture).is_file() else []


def print_tensorboard_command(logs: Path) -> None:
    program = Path(sys.executable).with_name("tensorboard")
    command = [str(program) if program.exists() else program.name, "--logdir", str(logs)]
    print(f"See the training with\n  {shlex.join(command)}")
