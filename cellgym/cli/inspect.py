"""``cellgym inspect``: what a file holds, and what to run on it."""

import shlex

from cellgym.cli import options as o


def inspect(
    data: o.DataFile, table: o.Table = None, loom: o.Loom = None, sample: o.Sample = None
) -> None:
    """Say what a file holds, what would go wrong, and what to run next."""
    from cellgym.analysis import inspection
    from cellgym.data.formats import read_file
    from cellgym.data.reading import read

    adata = read(read_file(data, glance=True), tables=table, looms=loom, sample_key=sample)
    findings = inspection.inspect(adata)
    given: dict[str, list] = {
        "table": table or [],
        "loom": loom or [],
        "sample": [sample] * bool(sample),
    }
    joins = [(option, value) for option, values in given.items() for value in values]

    def command(name: str, options: dict[str, str], out: str) -> str:
        pairs = [*joins, *options.items(), ("out", out)]
        words = (word for key, value in pairs for word in (f"--{key}", str(value)))
        return shlex.join(["cellgym", name, str(data), *words])

    steps = []
    if findings.options is not None:
        steps.append(command("run", findings.options, "results"))
        if findings.has_splicing:
            shared = {k: v for k, v in findings.options.items() if k in ("clusters", "embedding")}
            steps.append(command("velocity", shared, "velocity-results"))
    print(f"{data}: {adata.n_obs:,} cells × {adata.n_vars:,} genes")
    for title, lines in (findings.found | {"To know": findings.problems, "Next": steps}).items():
        print(f"\n{title}", *(lines or ["none"]), sep="\n  ")
