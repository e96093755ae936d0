"""A gene's names: that in the index, and any symbols and ids beside it."""

from collections import defaultdict
from functools import cached_property

import pandas as pd

_HINTS = ("symbol", "name", "id", "gene", "feature", "_index", "accession")
_IDENTIFIER = r"(?:ENS[A-Z]*|FBgn|WBGene)?\d+(?:\.\d+)?"


class GeneNames:
    def __init__(self, var: pd.DataFrame) -> None:
        text = var.select_dtypes(exclude=["number", "bool"])
        columns = [key for key in text if any(hint in str(key).lower() for hint in _HINTS)]
        # A column such as "feature_types" describes genes; one that names them is mostly unique.
        naming = [text[key] for key in columns if text[key].nunique() > len(text) / 2]
        self.lists = [pd.Index(map(str, names), dtype=object) for names in [var.index, *naming]]
        self._lookups: dict[tuple[int, bool], dict[str, list[int]]] = {}

    def find(self, gene: str, *, any_case: bool) -> list[int]:
        """Return the columns of a gene, by the first list of names that has it."""
        for i, names in enumerate(self.lists):
            if (i, any_case) not in self._lookups:
                lookup = self._lookups[i, any_case] = defaultdict(list)
                for column, name in enumerate(names.str.casefold() if any_case else names):
                    lookup[name].append(column)
            if found := self._lookups[i, any_case].get(gene.casefold() if any_case else gene):
                return found
        return []

    @cached_property
    def labels(self) -> pd.Index:
        """What to call each gene: its symbol, unless only another of its names is unique."""
        labels, *others = sorted(
            self.lists, key=lambda n: n.str.fullmatch(_IDENTIFIER).mean() > 0.5
        )
        for names in others:
            labels = labels.where(~labels.duplicated(keep=False), names)
        return labels
