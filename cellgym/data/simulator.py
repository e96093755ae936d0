"""A seeded simulator of a branching tissue, with the truth recorded beside the counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.special import exprel

from cellgym.messages import InputError, listing, require_choice, require_range

Program = Literal["mixed", "repression", "boost", "by_type"]

DEFAULT_TREE: dict[str, str | None] = {
    "Stem": None,
    "Fate A": "Stem",
    "Progenitor": "Stem",
    "Fate B": "Progenitor",
    "Fate C": "Progenitor",
}
STAGE = 6.0  # how long a cell stays one type, in units of the typical splicing time
BASAL = 0.05  # transcription of a gene that is off, relative to on
BOOST = 5.0
TYPE_SPREAD = (0.8, 0.2, 0.4)  # of log α, β and γ between types
WIDTH = 0.07  # of a branch in the embedding, relative to its length
CHUNK_ENTRIES = 2_000_000
COMPONENTS = 20


def simulate(
    n_cells: int = 2000,
    n_genes: int = 120,
    *,
    tree: Mapping[str, str | None] = DEFAULT_TREE,
    depth: float = 5.0,
    program: Program = "mixed",
    true_layers: bool = False,
    seed: int = 0,
) -> AnnData:
    """Simulate cells that differentiate along a tree of types.

    Each gene's transcription α switches on, off or both along the tree. Unspliced and spliced
    RNA follow du/dt = α − βu and ds/dt = βu − γs, and are observed as Poisson counts.

    Args:
        tree: each type's parent, with None for a root. Parents come before their children.
        depth: the typical unspliced count of a gene that is on.
        program: with "repression", genes only switch off. With "boost", those that stay on are
            transcribed five times as fast in the last third of the tissue. With "by_type",
            nothing switches, but each type has its own constant rates, which are in ``varm``
            (``true_type_alpha`` and so on, genes × types).
        true_layers: whether to add the dense layers ``true_transcription`` and ``true_velocity``.

    Returns an AnnData with:
        X, layers["spliced"], layers["unspliced"]: sparse counts.
        obs: ``cell_type``, ``true_time``, and ``true_lineage``, the leaf that the cell reaches.
        var: ``true_alpha``, ``true_beta``, ``true_gamma``, ``true_on``, ``true_off``, the
            share of α left after that (``true_late``), the ``role`` and the ``cell_type`` that it
            serves. A "driver" switches on before its type's branch point, in the cells that will
            take that branch.
        obsm: ``X_tree``, a drawing of the tree, and ``X_pca``.
    """
    require_range("n_cells", n_cells, 1, whole=True)
    require_range("n_genes", n_genes, 1, whole=True)
    require_range("depth", depth, 0.01, 10_000)
    require_choice("program", program, get_args(Program))
    if true_layers and program == "by_type":
        raise InputError('The program "by_type" has no true layers; its rates are in varm.')
    rng = np.random.default_rng(seed)
    types = _Tree.of(tree)
    obs, position, lateral = _draw_cells(types, n_cells, rng)
    var = _draw_genes(types, n_genes, depth, program, rng)

    leaf = obs["true_lineage"].cat.codes.to_numpy()
    time = obs["true_time"].to_numpy()
    size = rng.lognormal(0, 0.2, n_cells)
    on_path = types.passes[types.leaves][:, var["cell_type"].cat.codes]
    kind = obs["cell_type"].cat.codes.to_numpy()
    by_type = _TypeRates.drawn(types, var, rng) if program == "by_type" else None
    unspliced, spliced = [], []
    chunk = max(1, CHUNK_ENTRIES // n_genes)
    for rows in (slice(start, start + chunk) for start in range(0, n_cells, chunk)):
        if by_type is None:
            u, s = expected_counts(time[rows], on_path[leaf[rows]], var)
        else:
            u, s = by_type.counts(kind[rows], time[rows] - STAGE * types.level[kind[rows]])
        scale = size[rows, None] * np.exp(lateral[rows, None] * var["true_lateral"].to_numpy())
        unspliced.append(sparse.csr_matrix(rng.poisson(u * scale).astype(np.float32)))
        spliced.append(sparse.csr_matrix(rng.poisson(s * scale).astype(np.float32)))

    obs["true_lateral"] = lateral
    counts = sparse.vstack(spliced, format="csr")
    layers = {"spliced": counts, "unspliced": sparse.vstack(unspliced, format="csr")}
    if true_layers:
        layers |= _true_layers(time, on_path[leaf], lateral, var)
    return AnnData(
        counts.copy(),
        obs=obs,
        var=var,
        varm={} if by_type is None else by_type.tables(),
        layers=layers,
        obsm={"X_tree": position, "X_pca": _components(spliced)},
    )


def expected_counts(
    time: np.ndarray, on_path: np.ndarray, var: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Solve the kinetics exactly. They are linear, so each switch adds one step response.

    ``on_path`` (cells × genes) says whether the gene's type lies on the cell's lineage.
    """
    alpha, beta, gamma = (var[f"true_{name}"].to_numpy() for name in ("alpha", "beta", "gamma"))
    u, s = BASAL / beta, BASAL / gamma
    for switch, height in _switches(var):
        elapsed = np.clip(time[:, None] - switch, 0, 100)  # 100 is as good as for ever
        step = height * on_path
        u = u + step * -np.expm1(-beta * elapsed) / beta
        s = s + step * (-np.expm1(-gamma * elapsed) / gamma - _lag(elapsed, beta, gamma))
    return alpha * u, alpha * s


def _lag(elapsed: np.ndarray | float, beta: np.ndarray, gamma: np.ndarray) -> np.ndarray:
    """Return (e^−βτ − e^−γτ)/(γ − β), with no pole at β = γ."""
    slower = elapsed * np.exp(-np.minimum(beta, gamma) * elapsed)
    return slower * exprel(-np.abs(gamma - beta) * elapsed)


@dataclass(frozen=True)
class _TypeRates:
    rates: np.ndarray  # (α, β, γ) × types × genes
    initial: np.ndarray  # (u, s) × types × genes

    @classmethod
    def drawn(cls, types: "_Tree", var: pd.DataFrame, rng: np.random.Generator) -> "_TypeRates":
        typical = var[["true_alpha", "true_beta", "true_gamma"]].to_numpy().T[:, None]
        shape = len(types.names), len(var)
        rates = typical * np.stack([rng.lognormal(0, spread, shape) for spread in TYPE_SPREAD])
        # Slow enough that a type's cells are still changing when it ends.
        found = cls(rates / 3, rates[0] * rng.lognormal(0, 1, shape) / rates[1:])
        for kind, parent in enumerate(types.parent):
            if parent >= 0:
                found.initial[:, [kind]] = found.counts(np.array([parent]), np.array([STAGE]))
        return found

    def counts(self, kind: np.ndarray, elapsed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        (alpha, beta, gamma), (u, s), time = (
            self.rates[:, kind],
            self.initial[:, kind],
            elapsed[:, None],
        )
        later_u = alpha / beta + (u - alpha / beta) * np.exp(-beta * time)
        later_s = alpha / gamma + (s - alpha / gamma) * np.exp(-gamma * time)
        return later_u, later_s - (alpha - beta * u) * _lag(time, beta, gamma)

    def tables(self) -> dict[str, np.ndarray]:
        names = (f"true_type_{name}" for name in ("alpha", "beta", "gamma"))
        return {name: rates.T for name, rates in zip(names, self.rates, strict=True)}


def _switches(var: pd.DataFrame) -> list[tuple[np.ndarray, np.ndarray | float]]:
    """List when transcription changes, and by what share of α."""
    on, off, late = (var[f"true_{name}"].to_numpy() for name in ("on", "off", "late"))
    return [(on, 1 - BASAL), (off, late - 1)]


def _true_layers(
    time: np.ndarray, on_path: np.ndarray, lateral: np.ndarray, var: pd.DataFrame
) -> dict[str, np.ndarray]:
    alpha, beta, gamma = (var[f"true_{name}"].to_numpy() for name in ("alpha", "beta", "gamma"))
    share = BASAL + sum(height * on_path * (time[:, None] >= at) for at, height in _switches(var))
    scale = np.exp(lateral[:, None] * var["true_lateral"].to_numpy())
    u, s = expected_counts(time, on_path, var)
    velocity = beta * u - gamma * s
    return {"true_transcription": scale * alpha * share, "true_velocity": scale * velocity}


@dataclass(frozen=True)
class _Tree:
    names: list[str]
    parent: np.ndarray  # -1 for a root
    passes: np.ndarray  # [a, b]: the way to type a leads through type b, or a is b

    @classmethod
    def of(cls, tree: Mapping[str, str | None]) -> "_Tree":
        if not tree:
            raise InputError("tree must name at least one cell type.")
        names = list(tree)
        parent = np.full(len(names), -1)
        passes = np.eye(len(names), dtype=bool)
        for i, above in enumerate(tree.values()):
            if above is None:
                continue
            if above not in names[:i]:
                raise InputError(f"Parent {above!r} must come earlier among {listing(names)}.")
            parent[i] = names.index(above)
            passes[i] |= passes[parent[i]]
        return cls(names, parent, passes)

    @property
    def leaves(self) -> np.ndarray:
        return np.flatnonzero(self.passes.sum(axis=0) == 1)

    @property
    def level(self) -> np.ndarray:
        return self.passes.sum(axis=1) - 1

    @property
    def has_sibling(self) -> np.ndarray:
        return (self.parent >= 0) & ((self.parent[:, None] == self.parent).sum(axis=1) > 1)

    def layout(self) -> tuple[np.ndarray, np.ndarray]:
        """Return where each type starts and its heading, as complex numbers; leaves fan out."""
        start = np.zeros(len(self.names), dtype=complex)
        heading = np.zeros_like(start)
        # Sorting leaves by their ancestors keeps each subtree's leaves side by side.
        leaves = self.leaves[np.lexsort(~self.passes[self.leaves].T[::-1])]
        for order, root in enumerate(np.flatnonzero(self.parent < 0)):
            own = leaves[self.passes[leaves, root]]
            fan = min(0.55 * (len(own) - 1), 2.2)
            angles = np.linspace(fan, -fan, len(own))
            for kind in np.flatnonzero(self.passes[:, root]):
                heading[kind] = np.exp(1j * angles[self.passes[own, kind]].mean())
                above = self.parent[kind]
                apart = -1.6j * order * max(self.level.max(), 1)
                start[kind] = apart if above < 0 else start[above] + heading[above]
        return start, heading


def _draw_cells(
    types: _Tree, n_cells: int, rng: np.random.Generator
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """Place cells on the tree. Their lateral state leans ever more to the branch they will take."""
    kind = rng.integers(len(types.names), size=n_cells)
    progress = rng.random(n_cells)
    below = types.passes[types.leaves].T.cumsum(axis=1)
    pick = rng.random(n_cells) * below[kind, -1]
    leaf = (below[kind] <= pick[:, None]).sum(axis=1)

    start, heading = types.layout()
    is_next = types.passes[types.leaves[leaf]] & (types.parent == kind[:, None])
    turn = np.where(is_next.any(axis=1), heading[is_next.argmax(axis=1)] / heading[kind], 1)
    lateral = rng.normal(size=n_cells).clip(-2.5, 2.5) + 1.5 * progress**2 * np.angle(turn)
    place = start[kind] + heading[kind] * (progress + 1j * WIDTH * lateral)
    place += 0.02 * (rng.normal(size=n_cells) + 1j * rng.normal(size=n_cells))

    obs = pd.DataFrame(
        {
            "cell_type": pd.Categorical.from_codes(kind, types.names),
            "true_lineage": pd.Categorical.from_codes(leaf, [types.names[i] for i in types.leaves]),
            "true_time": STAGE * (types.level[kind] + progress),
        },
        index=[f"cell{i}" for i in range(n_cells)],
    )
    return obs, np.column_stack([place.real, place.imag]).astype(np.float32), lateral


def _draw_genes(
    types: _Tree, n_genes: int, depth: float, program: Program, rng: np.random.Generator
) -> pd.DataFrame:
    """Give each gene a type to serve, a role, switching times and rates."""
    order = np.arange(n_genes)
    kind = order % len(types.names)
    roles = np.array(["marker", "transient", "driver", "fading", "marker", "housekeeping"])
    role = roles[order // len(types.names) % len(roles)]
    role = np.where((role == "driver") & ~types.has_sibling[kind], "transient", role)
    if program == "repression":
        role = np.where(role == "housekeeping", role, "fading")

    begin = STAGE * types.level[kind]
    within = begin + STAGE * rng.uniform(0, 0.85, n_genes)
    always = np.isin(role, ["fading", "housekeeping"])
    early = begin - STAGE * rng.uniform(0.2, 0.5, n_genes)
    on = np.select([always, role == "driver"], [-np.inf, early], within)
    brief = within + STAGE * rng.uniform(0.4, 1, n_genes)
    off = np.select([role == "fading", role == "transient"], [within, brief], np.inf)
    # A gene that is on from the start cannot know the cell's lineage, so it serves the root.
    kind = np.where(always, types.passes[kind].argmax(axis=1), kind)
    late = np.full(n_genes, BASAL)
    if program == "boost":
        boosted = np.isinf(off) & (on < (when := STAGE * (types.level.max() + 1) * 2 / 3))
        off[boosted], late[boosted] = when, BOOST

    beta = rng.lognormal(0, 0.3, n_genes)
    return pd.DataFrame(
        {
            "role": pd.Categorical(role),
            "cell_type": pd.Categorical.from_codes(kind, types.names),
            "true_alpha": depth * beta * rng.lognormal(0, 0.5, n_genes),
            "true_beta": beta,
            "true_gamma": rng.lognormal(np.log(0.4), 0.3, n_genes),
            "true_on": on,
            "true_off": off,
            "true_late": late,
            "true_lateral": rng.normal(0, 0.15, n_genes),
        },
        index=[f"gene{i}" for i in order],
    )


def _components(chunks: list[sparse.csr_matrix]) -> np.ndarray:
    """Project on the first chunk's principal axes, which spares importing scanpy."""

    def logged(chunk: sparse.csr_matrix) -> np.ndarray:
        counts = chunk.toarray()
        return np.log1p(counts / np.maximum(counts.mean(axis=1, keepdims=True), 1e-6))

    first = logged(chunks[0])
    centre = first.mean(axis=0)
    axes = np.linalg.svd(first[:2000] - centre, full_matrices=False)[2][:COMPONENTS]
    return np.vstack([(logged(chunk) - centre) @ axes.T for chunk in chunks])
