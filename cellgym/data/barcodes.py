"""Matching cells between files whose tools decorate barcodes differently."""

import re

import numpy as np
import pandas as pd

from cellgym.messages import InputError, listing

SAME_SAMPLE = 0.25  # of their barcodes; unrelated samples share a few in a hundred
CLEARLY_BETTER = 0.3
SEQUENCE = re.compile("[ACGTN]{8}")
_DECORATED = r"^(.*?)((?:[ACGTN]{8,}[_+-]?)*[ACGTN]{8,})(.*)$"


def match_cells(
    ours: pd.Index,
    theirs: pd.Index,
    source: str,
    our_samples: pd.Series | None = None,
    their_samples: pd.Series | None = None,
) -> np.ndarray:
    """Return the row of ``theirs`` for each of ``ours``, or -1.

    A name is a barcode within a prefix and suffix, which tell its sample. Samples pair up by how
    many barcodes they share and, where that leaves doubt, by their names.
    """
    ours, theirs = ours.astype(str), theirs.astype(str)
    if ours.equals(theirs):
        return np.arange(len(ours))
    is_sequence = ours[:100].str.contains(SEQUENCE).any()
    exact = theirs.get_indexer(ours) if ours.is_unique and theirs.is_unique else np.array([-1])
    if (exact >= 0).all():
        return exact

    left, right = _parts(ours, our_samples), _parts(theirs, their_samples)
    if is_sequence:  # a lone sample's "-1" says nothing about which of several it is
        trusted = right["decoration"].nunique() > 1 or left["decoration"].nunique() == 1
        needed = min(len(ours), len(theirs)) / 2
    else:  # row numbers that start at 1 would match those from 0, all shifted
        trusted, needed = True, len(theirs) - 1 if theirs.str.isdecimal().all() else 0
    if trusted and (exact >= 0).sum() > needed:
        return exact

    repeats = left["barcode"].value_counts().mul(right["barcode"].value_counts()).sum()
    if repeats > 50 * (len(ours) + len(theirs)):  # these are no barcodes
        left = left[:0]
    pairs = left.merge(right, on="barcode", suffixes=("", "_theirs"))
    samples = ["sample", "sample_theirs"]
    shared = pairs.groupby(samples)["barcode"].transform("nunique")
    pairs["score"] = shared / np.minimum(pairs["size"], pairs["size_theirs"])
    links = pairs.drop_duplicates(samples)
    decorations = links[["decoration", "decoration_theirs", "barcode"]].to_numpy()
    links = links[samples].assign(
        named=[_likeness(*names) for names in links[samples].to_numpy()],
        possible=[is_sequence or _compatible(*parts) for parts in decorations],
    )
    pairs = pairs.merge(links, on=samples)
    pairs = pairs[(pairs["score"] >= SAME_SAMPLE) & pairs["possible"]]
    if pairs.empty:
        raise InputError(
            f"The barcodes of {source} do not match the data's. The data has {listing(ours[:3])}, "
            f"and that file {listing(theirs[:3])}."
        )
    score = pairs["score"] + pairs["named"]
    best = np.maximum(
        *(score.groupby(pairs[side]).transform("max") for side in ("row", "row_theirs"))
    )
    beaten = (
        (score < best - CLEARLY_BETTER).groupby([pairs[key] for key in samples]).transform("any")
    )
    pairs = pairs[~beaten]

    collide = pairs["row"].duplicated(keep=False) | pairs["row_theirs"].duplicated(keep=False)
    if collide.any():
        barcodes = pairs["barcode"][collide].unique()
        raise InputError(
            f"{len(barcodes):,} barcodes of {source} could be any of several cells, such as "
            f"{listing(barcodes[:3])}. Remove repeated rows, or name the obs column of samples "
            "with sample_key= (--sample); the file must have their names in its barcodes, its "
            "own name, or such a column."
        )
    rows = np.full(len(ours), -1)
    rows[pairs["row"]] = pairs["row_theirs"]
    return rows


def _parts(names: pd.Index, samples: pd.Series | None) -> pd.DataFrame:
    text = pd.Series(names, dtype=object)
    for ending in ("-1", "x"):  # of Cell Ranger and velocyto, where they say nothing
        if text.str.endswith(ending).all():
            text = text.str.removesuffix(ending)
    parts = text.str.extract(_DECORATED)
    if parts[1].notna().mean() > 0.5:
        barcode, sample = parts[1].fillna(text), (parts[0] + " " + parts[2]).fillna("")
    else:  # the word that varies most is the cell's own
        words = text.str.split(r"[\W_]+", expand=True, regex=True).fillna("")
        barcode = words.pop(words.nunique().idxmax())
        sample = pd.Series([" ".join(row) for row in words.to_numpy()], dtype=object)
    decoration = sample.map(dict(zip(names := sample.unique(), map(_words, names), strict=True)))
    table = pd.DataFrame(
        {"row": np.arange(len(text)), "barcode": barcode, "decoration": decoration}
    )
    table["sample"] = (
        decoration + "|" + ("" if samples is None else np.asarray(samples.astype(str), object))
    )
    return table.assign(size=table.groupby("sample")["barcode"].transform("nunique"))


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name.lower()))


def _within(a: str, b: str) -> bool:
    return f" {a} " in f" {b} " or f" {b} " in f" {a} "


def _likeness(ours: str, theirs: str) -> int:
    """Score two samples' names. A name that the user gave counts most, and a mere number least."""
    (decoration, given), others = ours.split("|", 1), [*map(_words, theirs.split("|"))]

    def is_among(name: str) -> bool:
        named = (other for other in others if name and other)
        return any(
            name == other or (_within(name, other) and not min(name, other, key=len).isdecimal())
            for other in named
        )

    return 2 * is_among(_words(given)) + is_among(decoration)


def _compatible(ours: str, theirs: str, barcode: str) -> bool:
    """Wells and counters recur on every plate, so what surrounds them must not conflict."""
    return _within(ours, theirs) if ours and theirs else not barcode.isdecimal()
