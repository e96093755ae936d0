"""Interquartile means of runs, with bootstrap intervals."""

from typing import Any

import numpy as np
import pandas as pd

MEASURES = ("score", "regret", "agreement", "steps", "seconds")
RESAMPLES = 1000


def run_table(results: list[dict[str, Any]], threshold: float) -> pd.DataFrame:
    """Return one row for each run. Steps and seconds to the threshold are infinite if never."""
    rows = []
    for result in results:
        reached = (point for point in result["curve"] if point[2] >= threshold)
        steps, seconds, _ = next(reached, (np.inf, np.inf, None))
        total_steps, total_seconds, _ = result["curve"][-1]
        rows.append(
            {key: value for key, value in result.items() if key not in ("curve", "values")}
            | {"steps": steps, "seconds": seconds}
            | {"total_steps": total_steps, "total_seconds": total_seconds}
        )
    return pd.DataFrame(rows)


def summary_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Return one row for each agent, over all its tasks and seeds."""
    rows = []
    for (agent, access), own in runs.groupby(["agent", "access"], sort=False):
        row = {"agent": agent, "access": access, "runs": len(own)}
        row |= {"reached": int(np.isfinite(own["steps"]).sum()), "worst": own["score"].min()}
        for measure in MEASURES:
            low, middle, high = interval(own[measure].to_numpy(float), own["task"].to_numpy())
            row |= {measure: middle, f"{measure}_low": low, f"{measure}_high": high}
        rows.append(row)
    return pd.DataFrame(rows)


def curve_bands(results: list[dict[str, Any]], measure: str) -> pd.DataFrame:
    """Return each agent's score, with its interval, against "steps" or "seconds"."""
    column = ("steps", "seconds").index(measure)
    bands = []
    for agent in dict.fromkeys(result["agent"] for result in results):
        own = [result for result in results if result["agent"] == agent]
        curves = [np.array(result["curve"]) for result in own]
        first = max(min(curve[0, column] for curve in curves), (1, 1e-4)[column])
        x = np.geomspace(first, max(first, *(curve[-1, column] for curve in curves)), 60)
        scores = np.array([np.interp(x, curve[:, column], curve[:, 2]) for curve in curves])
        low, mid, high = interval(scores, np.array([result["task"] for result in own]))
        label = f"{agent} ({own[0]['access']})"
        bands.append(pd.DataFrame({"agent": label, "x": x, "low": low, "mid": mid, "high": high}))
    return pd.concat(bands)


def interquartile_mean(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """Average what is left without the lowest and highest quarters."""
    count = values.shape[axis]
    return np.sort(values, axis).take(range(count // 4, count - count // 4), axis).mean(axis)


def interval(values: np.ndarray, tasks: np.ndarray) -> tuple[Any, Any, Any]:
    """Return the interquartile mean between its 95% limits, resampling seeds within each task."""
    rng = np.random.default_rng(0)
    groups = (np.flatnonzero(tasks == task) for task in np.unique(tasks))
    picks = np.hstack([rng.choice(group, (RESAMPLES, len(group))) for group in groups])
    means = interquartile_mean(values[picks], axis=1)
    low, high = np.quantile(means, [0.025, 0.975], axis=0, method="nearest")
    return low, interquartile_mean(values), high
