"""VeloVAE against simulated truth, and on input that is awkward or wrong."""

from functools import cache

import anndata
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import real
from scipy import sparse
from scipy.stats import pearsonr, spearmanr

from cellgym import InputError, simulate
from cellgym.data.capture import capture_times
from cellgym.velocity import VeloVAE, stages, transition_graph

CHAIN = {"Early": None, "Middle": "Early", "Late": "Middle"}
TISSUES = {
    "linear": {"tree": CHAIN},
    "branching": {},
    "repression": {"tree": CHAIN, "program": "repression"},
    "boost": {"tree": CHAIN, "program": "boost"},
}


def chain(n_cells=600, **options):
    return simulate(n_cells, 90, tree=CHAIN, seed=5, true_layers=True, **options)


def quick(adata, **options):
    return VeloVAE(adata, **options).train(40).annotate()


@cache
def trained():
    return VeloVAE(chain()).train(40)


def time_fit(adata):
    return spearmanr(adata.obs["velovae_time"], adata.obs["true_time"], nan_policy="omit").statistic


def velocity_fit(adata):
    return np.median(pearsonr(adata.layers["velocity"], adata.layers["true_velocity"], axis=1)[0])


def without_lag(adata):
    """Redraw unspliced counts from each cell's spliced level, which leaves no arrow of time."""
    from cellgym.data.simulator import expected_counts

    time = adata.obs["true_time"].to_numpy()
    on_path = np.ones(adata.shape, bool)
    level = expected_counts(time, on_path, adata.var)[1]
    rng = np.random.default_rng(0)
    adata.layers["spliced"], adata.layers["unspliced"] = rng.poisson(level), rng.poisson(level / 3)
    return adata


@pytest.mark.parametrize("name", TISSUES)
def test_time_transcription_and_velocity_follow_the_truth(name):
    adata = simulate(1500, 150, seed=11, true_layers=True, **TISSUES[name])
    VeloVAE(adata).train().annotate()
    assert time_fit(adata) > 0.9
    assert velocity_fit(adata) > 0.6
    pair = adata.layers["velovae_transcription"], adata.layers["true_transcription"]
    assert pearsonr(*pair, axis=0).statistic.mean() > 0.72


@pytest.mark.parametrize(
    "variant",
    [
        {"full_vb": True},
        {"likelihood": "poisson"},
        {"likelihood": "poisson", "full_vb": True, "continuity": 1.0},
        {"capture_time": "day"},
        {"root": "Early"},
        {"max_cells": 300},
    ],
    ids=str,
)
def test_every_variant_fits(variant):
    adata = chain()
    adata.obs["day"] = [f"E{9.5 + time // 5}" for time in adata.obs["true_time"]]
    quick(adata, **variant)
    assert time_fit(adata) > 0.9
    assert velocity_fit(adata) > 0.5
    assert ("velovae_log_beta_std" in adata.var) == ("full_vb" in variant)


def test_velocity_is_the_models_own():
    adata = trained().annotate()
    beta, gamma, scaling = (
        adata.var[f"velovae_{k}"].to_numpy() for k in ("beta", "gamma", "scaling")
    )
    u, s = adata.layers["velovae_unspliced"], adata.layers["velovae_spliced"]
    np.testing.assert_allclose(adata.layers["velocity"], beta * u / scaling - gamma * s, atol=1e-3)
    normalised = adata.layers["velovae_transcription"] / adata.obs[["velovae_size"]].to_numpy()
    assert (normalised <= adata.var["velovae_alpha"].to_numpy()).all()
    assert (adata.obs["velovae_time_std"] > 0).all()
    assert 0.5 < adata.obs["velovae_confidence"].median() < 1


def test_rates_scale_with_the_length_of_the_process():
    one, three = trained().rates(1), trained().rates(days=3)
    ratios = one.drop(columns="bounded") / three.drop(columns="bounded")
    np.testing.assert_allclose(ratios, np.tile([3, 3, 3, 1 / 3], (len(one), 1)), rtol=1e-5)
    true_hours = np.log(2) / chain().var["true_gamma"] * 24 / 18  # the tissue lasts 18 units
    assert 0.5 < (one["half_life_hours"] / true_hours).median() < 2


def test_the_same_seed_gives_the_same_bytes():
    first, again, other = (quick(chain(), seed=seed).layers["velocity"] for seed in (1, 1, 2))
    assert first.tobytes() == again.tobytes() != other.tobytes()


def test_with_no_lag_it_asks_for_a_root():
    with pytest.raises(InputError, match=r"cannot tell which way.*root"):
        VeloVAE(without_lag(chain())).train()
    assert time_fit(quick(without_lag(chain()), root="Early")) > 0.9


@pytest.mark.parametrize("evidence", [{"root": "Late"}, {"capture_time": "countdown"}])
def test_outside_evidence_wins_but_a_contradiction_is_reported(evidence):
    adata = chain()
    adata.obs["countdown"] = 3 - adata.obs["true_time"] // 6
    with pytest.warns(UserWarning, match="kinetics contradict"):
        quick(adata, **evidence)
    assert time_fit(adata) < -0.8
    assert adata.uns["velovae"]["margin"] < -3


def test_a_saved_model_predicts_new_cells(tmp_path):
    adata = chain(900)
    model = VeloVAE(adata[:600].copy()).train(40)
    model.save(tmp_path / "model.npz")
    new = adata[600:, ::-1].copy()
    predicted = VeloVAE.load(tmp_path / "model.npz").predict(new)
    assert time_fit(predicted) > 0.9
    np.testing.assert_array_equal(
        predicted.layers["velocity"], model.predict(new).layers["velocity"]
    )
    alone = model.predict(new[:1]).layers["velocity"]
    np.testing.assert_allclose(alone, predicted.layers["velocity"][:1], atol=1e-3)
    assert velocity_fit(VeloVAE.load(tmp_path / "model.npz", new).annotate()) > 0.5
    with pytest.raises(InputError, match="lacks genes"):
        model.predict(new[:, 5:])
    (tmp_path / "model.npz").write_bytes((tmp_path / "model.npz").read_bytes()[:999])
    with pytest.raises(InputError, match="damaged"):
        VeloVAE.load(tmp_path / "model.npz")


def test_empty_cells_and_constant_genes_are_left_out():
    adata = chain()
    for name in ("spliced", "unspliced"):
        counts = adata.layers[name].toarray()
        counts[:, 0], counts[:, 1], counts[:7] = 0, 3, 0
        adata.layers[name] = counts.astype(np.int16)
    quick(adata)
    assert adata.obs["velovae_fitted"].tolist() == [False] * 7 + [True] * 593
    assert adata.obs["velovae_time"].isna().sum() == 7
    assert adata.var["velocity_genes"].tolist() == [False] * 2 + [True] * 88
    assert np.isfinite(adata.layers["velocity"]).all()
    assert not adata.layers["velocity"][:7].any()
    assert time_fit(adata) > 0.9


def test_storage_and_layer_names_do_not_matter():
    adata = chain()
    spliced = adata.layers.pop("spliced").toarray()
    adata.layers["nascent"] = sparse.csc_matrix(adata.layers.pop("unspliced"))
    adata.layers["ambiguous"], adata.layers["mature"] = spliced // 2, spliced - spliced // 2
    np.testing.assert_array_equal(
        quick(adata).layers["velocity"], trained().annotate().layers["velocity"]
    )


def test_fewer_cells_than_a_batch():
    assert time_fit(quick(chain(60), root="Early")) > 0.8


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (lambda a: a.layers.pop("unspliced"), {}, "needs the layers.*Present: 'spliced'"),
        (lambda a: a.layers["spliced"].data.put(3, -1), {}, "'spliced'.*negative"),
        (lambda a: a.layers["unspliced"].data.put(3, np.nan), {}, "'unspliced'.*NaN"),
        (lambda a: a.layers["unspliced"].data.fill(0), {}, "Only 0 cells"),
        (lambda a: a.layers["spliced"].data.put(3, 0.5), {"likelihood": "poisson"}, "whole-number"),
        (lambda a: None, {"root": "Erly"}, "'Early'"),
        (lambda a: None, {"ful_vb": True}, "'full_vb'"),
    ],
)
def test_unusable_input_names_its_cause(spoil, options, message):
    adata = chain(100)
    spoil(adata)
    with pytest.raises(InputError, match=message):
        quick(adata, **options)
    assert "velovae_time" not in adata.obs


def test_divergence_is_recovered_from_or_named(monkeypatch, caplog):
    adata = VeloVAE(chain()).train(160, learning_rate=1e3).annotate()
    assert "diverged" in caplog.text
    assert time_fit(adata) > 0.9

    sound = stages.VelocityStage.terms

    def poisoned(self, *arguments):
        spoiled = torch.nan if torch.is_grad_enabled() else 1
        return {name: term * spoiled for name, term in sound(self, *arguments).items()}

    monkeypatch.setattr(stages.VelocityStage, "terms", poisoned)
    model = VeloVAE(chain())
    with pytest.raises(InputError, match=r"diverged at step \d+ of the velocity.*learning_rate"):
        model.train()
    with pytest.raises(InputError, match="not trained"):
        model.annotate()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["E12.5", "E9.5", None], [12.5, 9.5, np.nan]),
        (["day 2", "Day10", "day-3"], [2, 10, 3]),
        (["1 day", "2 days", "0,5 days"], [1, 2, 0.5]),
        (pd.Categorical(["late", "early", "late"], ["early", "late"], ordered=True), [1, 0, 1]),
        (pd.Categorical(["P0", "E18", "adult"], ["E18", "P0", "adult"], ordered=True), [1, 0, 2]),
        (["early", "late", "late"], "not numbers"),
        (["E18", "P0", "P5"], "one unit"),
        (pd.Categorical(["1h", "2h", "1h"], ["2h", "1h"], ordered=True), "contradicts"),
        ([3, 3, 3], "fewer than two"),
    ],
)
def test_capture_times(labels, expected):
    adata = anndata.AnnData(obs=pd.DataFrame({"when": labels}, index=list("abc")))
    if isinstance(expected, str):
        with pytest.raises(InputError, match=expected):
            capture_times(adata, "when")
    else:
        np.testing.assert_array_equal(capture_times(adata, "when"), expected)


def test_scvelo_reads_the_output(tmp_path):
    import scvelo as scv

    adata = chain()
    adata.layers["spliced"].data[: adata.layers["spliced"].indptr[2]] = 0  # two cells not fitted
    adata.obsm["velocity_tree"] = -np.ones((adata.n_obs, 2))  # left by an earlier fit
    quick(adata).write_h5ad(tmp_path / "result.h5ad")
    adata = anndata.read_h5ad(tmp_path / "result.h5ad")
    scv.tl.velocity_graph(adata, n_jobs=1, show_progress_bar=False)
    assert scv.pl.velocity_embedding_stream(
        adata, basis="tree", color="cell_type", show=False
    ).patches
    assert (adata.obsm["velocity_tree"][2:, 0] > 0).mean() > 0.9  # the chain runs to the right


@pytest.mark.parametrize("part", ["all", "half", "no ductal"])
def test_the_pancreas_runs_forwards_with_no_labels(part):
    adata = real("pancreas")
    keep = {
        "all": slice(None),
        "half": slice(1, None, 2),
        "no ductal": adata.obs["clusters"] != "Ductal",
    }
    adata = adata[keep[part]].copy()
    labels = adata.obs.pop("clusters")
    time = quick(adata).obs["velovae_time"].groupby(labels, observed=True).median()
    for end in ("Alpha", "Beta", "Delta", "Epsilon"):
        assert time["Ngn3 low EP"] < time["Ngn3 high EP"] < time[end]
    assert time["Ngn3 high EP"] < time["Pre-endocrine"] < time[["Alpha", "Beta"]].min()


@pytest.mark.parametrize("seed", range(3))
def test_time_carries_on_across_a_missing_type(seed, caplog):
    adata = simulate(900, seed=seed)
    adata = quick(adata[adata.obs["cell_type"] != "Progenitor"].copy(), root="Stem")
    assert time_fit(adata) > 0.9
    assert "unconnected" in caplog.text
    assert {*transition_graph(adata)["child"]} == {"Fate A", "Fate B", "Fate C"}


def test_the_data_may_be_filtered_between_calls():
    adata = chain()
    model = VeloVAE(adata, root="Early")
    adata._inplace_subset_obs(np.arange(600) % 30 > 0)
    moments = model.train(20).annotate().to_df("Ms")
    assert time_fit(adata) > 0.9
    adata._inplace_subset_var(np.arange(90)[::-1])
    np.testing.assert_allclose(model.annotate().to_df("Ms")[moments.columns], moments, atol=1e-4)
    adata._inplace_subset_obs(np.arange(400))
    assert time_fit(model.annotate()) > 0.9


def test_a_loaded_model_retrains_from_its_root(tmp_path):
    VeloVAE(chain(), root="Early").train(4).save(tmp_path / "model")
    assert VeloVAE.load(tmp_path / "model", chain()).train(4).direction.source == "root"


def test_predictions_do_not_need_the_unfitted_genes():
    model = VeloVAE(chain(), n_genes=50, root="Early").train(20)
    adata = model.annotate()
    time = model.predict(adata[:, adata.var["velocity_genes"]]).obs["velovae_time"]
    assert (time - adata.obs["velovae_time"]).abs().mean() < 0.3


@pytest.mark.filterwarnings("ignore:Observation names")
def test_repeated_cell_names_do_not_swell_the_held_out():
    adata = chain()
    adata.obs_names = [f"cell{i % 200}" for i in range(600)]
    assert quick(adata).obs["velovae_held_out"].sum() == 180


def test_the_order_of_cells_and_genes_does_not_matter():
    rng, expected = np.random.default_rng(0), trained().annotate()
    found = quick(chain()[rng.permutation(600), rng.permutation(90)].copy())
    found = found[expected.obs_names, expected.var_names]
    np.testing.assert_allclose(found.obs["velovae_time"], expected.obs["velovae_time"], atol=1e-3)
    for name in ("velocity", "velovae_velocity_std"):
        np.testing.assert_allclose(found.layers[name], expected.layers[name], atol=1e-2)


def test_a_logged_layer_is_not_logged_twice():
    adata = chain()
    adata.layers["spliced"] = adata.layers["spliced"].log1p()
    expected = trained().annotate().layers["velocity"]
    np.testing.assert_allclose(quick(adata).layers["velocity"], expected, atol=0.05)


def test_ambiguous_counts_can_be_reassigned_for_nuclei():
    adata = chain()
    nascent = adata.layers.pop("unspliced").toarray()
    adata.layers["mature"] = adata.layers.pop("spliced")
    adata.layers["ambiguous"], adata.layers["nascent"] = nascent // 2, nascent - nascent // 2
    found = quick(adata, ambiguous="unspliced").layers["velocity"]
    np.testing.assert_array_equal(found, trained().annotate().layers["velocity"])


def test_with_no_usable_gene_the_filter_is_named():
    adata = chain(100)
    adata.layers["unspliced"] = np.ones(adata.shape)
    with pytest.raises(InputError, match=r"Only 0 of 90 genes vary.*in 10 cells"):
        quick(adata)


def test_a_root_against_the_capture_times_is_reported():
    adata = chain()
    adata.obs["day"] = -(adata.obs["true_time"] // 6)
    with pytest.warns(UserWarning, match=r"against the capture times \(r = -0\.\d+\)"):
        VeloVAE(adata, root="Early", capture_time="day").train(4)


def test_the_stated_uncertainty_covers_most_true_velocities():
    adata = VeloVAE(chain()).train().annotate()
    pace = np.polyfit(adata.obs["true_time"], adata.obs["velovae_time"], 1)[0]
    error = np.abs(adata.layers["velocity"] - adata.layers["true_velocity"] / pace)
    assert 0.8 < (error < 1.96 * adata.layers["velovae_velocity_std"]).mean() < 0.995
