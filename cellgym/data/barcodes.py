"""Matching cells between files whose tools decorate barcodes differently."""

import re

import numpy as np
import pandas as pd

from cellgym.messages import InputError, listing

SAME_SAMPLE = 0.25  # of their barcodes; unrelated samples share a few in a hundred
CLEARLY_BETTER = 0.3
_SEQUENCE = r"^(.*?)((?:[ACGTN]{8,}[_+-]?)*[ACGTN]{8,})(.*)$"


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
    if ours.is_unique and theirs.is_unique:
        exact = theirs.get_indexer(ours)
        is_sequence = ours[:100].str.match(_SEQUENCE).any()
        if (exact >= 0).sum() > is_sequence * min(len(ours), len(theirs)) / 2:
            return exact

    left, right = _parts(ours, our_samples), _parts(theirs, their_samples)
    repeats = left["barcode"].value_counts().mul(right["barcode"].value_counts()).sum()
    if repeats > 50 * (len(ours) + len(theirs)):  # these are no barcodes
        left = left[:0]
    pairs = left.merge(right, on="barcode", suffixes=("", "_theirs"))
    samples = ["sample", "sample_theirs"]
    shared = pairs.groupby(samples)["barcode"].transform("nunique")
    pairs["score"] = shared / np.minimum(pairs["size"], pairs["size_theirs"])
    pairs = pairs[pairs["score"] >= SAME_SAMPLE]
    if pairs.empty:
        raise InputError(
            f"The barcodes of {source} do not match the data's. The data has {listing(ours[:3])}, "
            f"and that file {listing(theirs[:3])}."
        )
    links = pairs[samples].drop_duplicates()
    links["named"] = [_same_name(*names) for names in links.to_numpy()]
    pairs = pairs.merge(links, on=samples)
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
            f"{listing(barcodes[:3])}. Name the obs column of samples with sample_key= (--sample); "
            "that file must have the same names in its barcodes, its own name, or such a column."
        )
    rows = np.full(len(ours), -1)
    rows[pairs["row"]] = pairs["row_theirs"]
    return rows


def _parts(names: pd.Index, samples: pd.Series | None) -> pd.DataFrame:
    text = pd.Series(names, dtype=object)
    for ending in ("-1", "x"):  # of Cell Ranger and velocyto, where they say nothing
        if text.str.endswith(ending).all():
            text = text.str.removesuffix(ending)
    parts = text.str.extract(_SEQUENCE)
    if parts[1].notna().mean() > 0.5:
        barcode, sample = parts[1].fillna(text), (parts[0] + " " + parts[2]).fillna("")
    else:  # the word that varies most is the cell's own
        words = text.str.split(r"[\W_]+", expand=True, regex=True).fillna("")
        barcode = words.pop(words.nunique().idxmax())
        sample = pd.Series([" ".join(row) for row in words.to_numpy()], dtype=object)
    if samples is not None:
        sample = sample + "|" + np.asarray(samples.astype(str), dtype=object)
    table = pd.DataFrame({"row": np.arange(len(text)), "barcode": barcode, "sample": sample})
    return table.assign(size=table.groupby("sample")["barcode"].transform("nunique"))


def _same_name(ours: str, theirs: str) -> bool:
    """Say whether the words of one sample's name appear, in a row, in the other's."""
    own, other = (
        [" ".join(re.findall(r"[^\W_]+", part.lower())) for part in name.split("|")]
        for name in (ours, theirs)
    )
    return any(f" {a} " in f" {b} " or f" {b} " in f" {a} " for a in own if a for b in other if b)
