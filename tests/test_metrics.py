"""Each vectorised metric against a plain loop."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats

from cellgym.velocity import metrics

EDGES = [("a", "b"), ("b", "c"), ("b", "d")]
seeds = st.integers(0, 10_000)


def random_cells(seed, count=70):
    rng = np.random.default_rng(seed)
    near = [
        sorted(rng.choice(np.delete(np.arange(count), i), 7, replace=False)) for i in range(count)
    ]
    graph = sparse.lil_matrix((count, count))
    for i, others in enumerate(near):
        graph[i, others] = 1 + rng.random(7)
    position, velocity = rng.normal(size=(2, count, 4))
    labels = rng.permutation(np.resize(list("abcd"), count))
    return (
        metrics.Boundaries(position, velocity, graph.tocsr(), labels, EDGES),
        near,
        rng.integers(9, size=count),
    )


def cosine(a, b):
    return a @ b / math.sqrt((a @ a) * (b @ b)) if a.any() and b.any() else 0.0


@given(seeds)
def test_errors_and_likelihoods(seed):
    rng = np.random.default_rng(seed)
    counts, means, sigma = (
        rng.poisson(2, (2, 5, 3)),
        3 * rng.random((2, 5, 3)) ** 9,
        1 + rng.random((2, 3)),
    )
    squared = absolute = gaussian = poisson = 0
    for at in np.ndindex(2, 5, 3):
        x, mean, deviation = counts[at], means[at], sigma[at[0], at[2]]
        squared += (x - mean) ** 2 / 15
        absolute += abs(x - mean) / 15
        gaussian -= ((x - mean) ** 2 / (2 * deviation**2) + math.log(deviation * math.tau**0.5)) / 5
        rate = max(mean, 0.01)
        poisson += math.log(rate**x * math.exp(-rate) / math.factorial(x) + 1e-10) / 5
    assert metrics.mean_squared_error(counts, means) == pytest.approx(squared)
    assert metrics.mean_absolute_error(counts, means) == pytest.approx(absolute)
    assert metrics.gaussian_log_likelihood(counts, means, sigma) == pytest.approx(gaussian)
    assert metrics.poisson_log_likelihood(counts, means) == pytest.approx(poisson)


def test_errors_of_poisson_draws():
    counts, means = np.full((2, 200, 20), 3), np.full((2, 200, 20), 2.0)
    expected = [
        2 * sum(stats.poisson.pmf(x, 2) * abs(x - 3) ** p for x in range(40)) for p in (2, 1)
    ]
    assert metrics.poisson_errors(counts, means) == pytest.approx(expected, rel=0.02)


@given(seeds)
def test_time_metrics(seed):
    cells, _, time = random_cells(seed)
    shares = [
        np.mean([a <= b for a in time[cells.labels == early] for b in time[cells.labels == late]])
        for early, late in [*EDGES, ("a", "c"), ("a", "d")]
    ]
    assert metrics.time_accuracy(time, cells.labels, EDGES) == pytest.approx(np.mean(shares))
    other = cells.position[:, 0]
    ranks = [[sum(y < x for y in v) + sum(y == x for y in v) / 2 for x in v] for v in (time, other)]
    assert metrics.time_correlation(time, other) == pytest.approx(np.corrcoef(ranks)[0, 1])


@given(seeds)
def test_agreement_with_neighbours(seed):
    cells, near, _ = random_cells(seed)
    v, labels = cells.velocity, cells.labels
    pearson = [np.mean([np.corrcoef(v[i], v[j])[0, 1] for j in near[i]]) for i in range(len(v))]
    assert metrics.velocity_consistency(v, cells.graph) == pytest.approx(np.mean(pearson))
    by_type = []
    for label in "abcd":
        own = [
            [cosine(v[i], v[j]) for j in near[i] if labels[j] == label]
            for i in np.flatnonzero(labels == label)
        ]
        by_type.append(np.mean([np.mean(scores) for scores in own if scores]))
    assert metrics.in_cluster_coherence(v, cells.graph, labels) == pytest.approx(np.mean(by_type))


@settings(max_examples=10)
@given(seeds, st.integers(1, 4))
def test_direction_at_boundaries(seed, k):
    cells, near, time = random_cells(seed)

    def scores(i, others, timed=True):
        found = [cosine(cells.position[j] - cells.position[i], cells.velocity[i]) for j in others]
        return [
            -abs(x) if timed and time[j] < time[i] else x
            for x, j in zip(found, others, strict=True)
        ]

    expected = []
    for source, target in EDGES:
        border = [
            i for i in np.flatnonzero(cells.labels == source) if target in cells.labels[near[i]]
        ]
        walks, rows = cells.walks(np.array(border), k, 0), []
        for row, i in enumerate(border):
            reached, anywhere = {i}, {i}
            for _ in range(k):
                reached = {j for at in reached for j in near[at] if cells.labels[j] == target}
                anywhere = {j for at in anywhere for j in near[at]}
            ends = walks.indices[walks.indptr[row] : walks.indptr[row + 1]]
            assert set(ends) <= anywhere and len(ends) <= 30
            assert k > 2 or len(ends) == min(30, len(anywhere))
            own, chance = scores(i, list(reached)), scores(i, ends)
            plain = np.mean(scores(i, [j for j in near[i] if cells.labels[j] == target], False))
            rows.append([plain, *[np.nan] * 4])
            if own:
                rows[-1][1:3] = np.mean(own), np.mean(own) - np.mean(chance)
            if len(own) > 1:
                test = stats.mannwhitneyu(own, chance, alternative="greater", method="asymptotic")
                rows[-1][3:] = test.pvalue < 0.05, test.statistic
        expected.append(np.nanmean(rows, axis=0))
    found = [
        cells.cbdir(),
        cells.k_cbdir(time, k),
        cells.generalised_cbdir(time, k),
        *cells.mann_whitney(time, k),
    ]
    assert found == pytest.approx(np.nanmean(expected, axis=0))
    assert cells.all_scores(time, k) == pytest.approx(found[1:])


def test_types_that_never_meet_give_nan():
    cells, _, time = random_cells(0)
    apart = metrics.Boundaries(
        cells.position, cells.velocity, cells.graph, cells.labels, [("a", "z")]
    )
    assert np.isnan(
        [apart.cbdir(), apart.generalised_cbdir(time, 2), *apart.mann_whitney(time, 2)]
    ).all()
