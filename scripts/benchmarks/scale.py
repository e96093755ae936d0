"""Both commands on simulated tissues of up to a million cells. It needs 15 GB of memory."""

import shutil
import sys
from pathlib import Path

import h5py
from anndata.io import read_elem

from benchmarks.harness import CELLGYM, Harness, in_new_process, print_table, ratio

SIZES = [10_000, 100_000, 1_000_000]
COMPARED, PEER_GENES = 100_000, 4
LINEAGES = ["Fate A", "Fate B", "Fate C"]
TIMED_IO = [sys.executable, "-P", Path(__file__).with_name("timed_io.py")]


def measure(harness: Harness) -> None:
    rows, out, note = [], harness.out / "scale", harness.out / "io.txt"
    for cells in SIZES:
        file = _simulated(harness, cells)
        velocity = in_new_process(*CELLGYM, "velocity", file, "--out", out)
        with h5py.File(out / "result.h5ad") as result:
            obs = read_elem(result["obs"])
        shutil.rmtree(out)
        lineages = [f"--lineage={name}" for name in LINEAGES]
        run = in_new_process(*TIMED_IO, note, "run", file, "--root=Stem", *lineages, "--out", out)
        agreement = obs["velovae_time"].corr(obs["true_time"], "spearman")
        rows.append([f"{cells:,}", *velocity, agreement, *run, float(note.read_text())])
        shutil.rmtree(out)
    header = ["Cells", "`velocity`, seconds", "GB", "Time, ρ", "`run`, seconds", "GB"]
    print_table("1,000 genes", [*header, "Of which reading and writing"], rows)

    job = {"method": "dynamical_sample", "data": _simulated(harness, COMPARED), "genes": PEER_GENES}
    peer = harness.peer("run_velocity.py", "dynamical-sample", job)
    whole, ours = peer["seconds"] * peer["chosen"] / PEER_GENES, rows[SIZES.index(COMPARED)][1]
    print(
        f"\nscVelo, dynamical, on {COMPARED:,} cells: {peer['seconds']:.0f} s for {PEER_GENES} "
        f"of its {peer['chosen']} genes, so about {whole:,.0f} s, or {ratio(whole, ours)} ours."
    )


def _simulated(harness: Harness, cells: int) -> Path:
    file = harness.out / f"simulated-{cells}.h5ad"
    if not file.exists():  # a depth of 0.5 leaves counts about as sparse as real ones
        tissue = f"cellgym.simulate({cells}, 1000, depth=0.5, seed=6001)"
        in_new_process(sys.executable, "-c", f"import cellgym; {tissue}.write_h5ad({str(file)!r})")
    return file
