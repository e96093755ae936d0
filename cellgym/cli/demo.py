"""``cellgym demo``: the whole job on a simulated tissue."""

from pathlib import Path

from cellgym.cli import options as o
from cellgym.cli.run import output_of, save_results
from cellgym.cli.train import train_and_report


def demo(out: o.Out = Path("cellgym-demo"), seed: o.Seed = 0) -> None:
    """Simulate a tissue, map its fates and train A2C on it."""
    from cellgym import fate, simulate
    from cellgym.analysis.everything import analyse
    from cellgym.env.options import DEFAULT_ROOT, DEFAULT_TARGET, make_task

    output_of(out).check()
    adata = simulate(seed=seed)
    drivers = adata.var_names[
        (adata.var["role"] == "driver") & (adata.var["cell_type"] == DEFAULT_TARGET)
    ]
    lineages = adata.obs["true_lineage"].cat.categories
    print(f"Simulated {adata.n_obs:,} cells with {len(lineages)} fates.", flush=True)
    fate(adata, root=DEFAULT_ROOT, lineages=lineages, genes=drivers[:1])
    save_results(adata, analyse(adata, seed=seed), out)
    task = make_task(adata, root=DEFAULT_ROOT, target=DEFAULT_TARGET, revisit="allow")
    train_and_report(task, "a2c", None, seed, out)
