import numpy as np
import pytest
from scipy.integrate import solve_ivp

from cellgym import InputError, simulate
from cellgym.data.simulator import BASAL, expected_counts


def test_expected_counts_follow_an_ode_solver(tissue):
    var = tissue.var.iloc[::4].copy()
    var.loc[var.index[0], "true_gamma"] = var["true_beta"].iloc[0]
    times = np.linspace(0, 18, 10)
    u, s = expected_counts(times, np.ones((len(times), len(var)), bool), var)
    for column, gene in enumerate(var.itertuples()):

        def change(t, x, gene=gene):
            rate = gene.true_alpha * (1 if gene.true_on <= t < gene.true_off else BASAL)
            return [rate - gene.true_beta * x[0], gene.true_beta * x[0] - gene.true_gamma * x[1]]

        solved = solve_ivp(change, (-150, 18), [0, 0], t_eval=times, rtol=1e-9, max_step=0.5)
        np.testing.assert_allclose([u[:, column], s[:, column]], solved.y, rtol=1e-3)


def test_a_seed_fixes_the_tissue():
    first, again, other = (simulate(200, 30, seed=seed) for seed in (3, 3, 4))
    assert (first.layers["unspliced"] != again.layers["unspliced"]).nnz == 0
    assert (first.X != other.X).nnz > 0


def test_drivers_rise_before_the_branch_point_in_their_own_lineage():
    adata = simulate(6000, 60, seed=2)
    drivers = (adata.var["role"] == "driver") & (adata.var["cell_type"] == "Fate A")
    undecided = adata[(adata.obs["cell_type"] == "Stem") & (adata.obs["true_time"] > 5.5), drivers]
    own = (undecided.obs["true_lineage"] == "Fate A").to_numpy()
    assert undecided.X[own].mean() > 3 * undecided.X[~own].mean()


def test_a_child_before_its_parent_is_refused():
    with pytest.raises(InputError, match="must come earlier"):
        simulate(tree={"B": "A", "A": None})
