import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from cellgym import fate, simulate, tl
from cellgym.analysis.study import Study

FATES = ["Fate A", "Fate B", "Fate C"]


def experiment(seed, effect=None):
    """Three knock-out and three wild-type animals, and a gene that drives Fate B."""
    adata, rng = simulate(3000, 60, seed=seed), np.random.default_rng([seed, 1])
    animal = rng.integers(6, size=adata.n_obs)
    adata.obs["animal"], adata.obs["genotype"] = animal, np.where(animal < 3, "KO", "WT")
    gene = adata.var.query("role == 'driver' and cell_type == 'Fate B'").index[0]
    if effect == "expression":
        counts, column = adata.X.toarray(), adata.var_names.get_loc(gene)
        counts[animal < 3, column] = rng.binomial(counts[animal < 3, column].astype(int), 0.3)
        adata.X = sparse.csr_matrix(counts)
    if effect == "cells":
        lost = (animal < 3) & (adata.obs["cell_type"] == "Fate B") & (rng.random(3000) < 0.7)
        adata = adata[~lost].copy()
    return fate(adata, root="Stem", lineages=FATES, genes=gene, grid=25), gene


def test_a_knock_out_that_only_changes_expression_is_found():
    adata, gene = experiment(51, "expression")
    table = tl.conditions(adata, "genotype", "animal").set_index(["measure", "target"])
    assert set(table["reference"]) == {"WT"}
    assert table.loc[("decision", gene), "p"] < 0.05
    assert table.loc[("decision", gene), "high"] < 0
    assert set(table[table["q"] < 0.05].index.get_level_values("target")) == {gene}


def test_a_knock_out_that_moves_cells_is_found():
    found = []
    for seed in (52, 53, 54):
        adata, _ = experiment(seed, "cells")
        table = tl.conditions(adata, "genotype", "animal").set_index(["target", "measure"])
        assert (table.loc["Fate B", "effect_size"] < -0.15).all()
        found += (table.loc["Fate B", "p"] < 0.05).tolist()
    assert np.mean(found) > 0.75
    row = table.loc["Fate B", "fate"]
    adata = adata[~Study.of(adata).landscape.grid.stray]
    means = (
        pd.Series(adata.obsm["cellgym_fate"][:, 1]).groupby(adata.obs["animal"].to_numpy()).mean()
    )
    assert row["p"] == pytest.approx(
        stats.ttest_ind(means[:3], means[3:], equal_var=False).pvalue, 1e-3
    )


def test_with_no_effect_few_tests_are_significant_even_if_samples_differ_in_size():
    adata, _ = experiment(53)
    p = []
    for seed in range(24):
        sizes = np.array([1, 1, 1, 3, 3, 3]) / 12
        animal = np.random.default_rng(seed).choice(6, adata.n_obs, p=sizes)
        adata.obs["animal"], adata.obs["genotype"] = animal, np.where(animal < 3, "KO", "WT")
        p += tl.conditions(adata, "genotype", "animal")["p"].tolist()
    assert len(p) > 200 and np.isfinite(p).all()
    assert np.mean(np.array(p) < 0.05) <= 0.07


def test_a_time_course_without_replicates_has_effect_sizes_only(tissue):
    tissue.obs["when"] = np.array(["day 2", "day 10", "day 30"])[
        tissue.obs["true_time"].astype(int) // 6
    ]
    table = tl.conditions(fate(tissue, root="Stem", lineages=FATES), "when")
    assert table[["p", "q", "low", "high"]].isna().all(axis=None)
    later = table[table["measure"] == "pseudotime"]
    assert later["condition"].tolist() == ["day 10", "day 30"]
    assert 2 < later["effect_size"].iloc[0] < later["effect_size"].iloc[1]


def test_donors_seen_in_both_conditions_are_paired():
    adata, _ = experiment(54)
    adata.obs["donor"] = adata.obs["animal"] % 3
    assert set(tl.conditions(adata, "genotype", "donor", reference="KO")["test"]) == {"paired t"}
    adata.obs.loc[adata.obs["animal"] == 0, "donor"] = np.nan
    row = tl.conditions(adata, "genotype", "donor").iloc[0]
    assert row[["test", "samples", "reference_samples"]].tolist() == ["paired t", 2, 2]


def test_batches_that_mimic_the_condition_are_named(recwarn):
    adata, _ = experiment(55)
    adata.obs["lane"] = adata.obs["animal"] % 3
    options = {"root": "Stem", "lineages": FATES, "embedding": "X_tree", "grid": 15}
    tl.conditions(fate(adata, batch_key="lane", **options), "genotype")
    assert not adata.uns["cellgym"]["analyses"]["conditions"]["confounding"]
    with pytest.warns(UserWarning, match="'animal' are confounded with 'genotype'"):
        tl.conditions(fate(adata, batch_key="animal", **options), "genotype")


def test_a_small_third_condition_and_missing_scores_disturb_nothing():
    adata, gene = experiment(56, "cells")
    adata.obs["dose"] = 10 + adata.obs["true_lateral"] / 100
    adata.obs.loc[(adata.obs["animal"] == 0) & (np.arange(adata.n_obs) % 2 == 0), "dose"] = np.nan
    fate(adata, root="Stem", lineages=FATES, genes=gene, scores="dose", grid=25)
    before = tl.conditions(adata, "genotype", "animal")
    curves = adata.uns["cellgym"]["condition_trends"].query("measure == 'score'")
    np.testing.assert_allclose(curves["mean"], 10, atol=0.05)
    adata.obs.loc[adata.obs_names[:26], ["genotype", "animal"]] = "other", 9
    after = tl.conditions(adata, "genotype", "animal").query("condition == 'KO'")
    np.testing.assert_allclose(after["difference"], before["difference"], atol=0.06)


def test_without_replicates_chance_tells_an_effect_from_noise():
    adata, gene = experiment(57, "expression")
    table = tl.conditions(adata, "genotype")
    beyond = table["effect_size"].abs() > 2 * table["chance"]
    assert set(table["target"][beyond]) == {gene}
