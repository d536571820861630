"""Groups whose summaries are the same have the same posterior, so each kind is computed once."""

from dataclasses import dataclass

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.eliminate.names import Index
from bayesfold.observations.kept import distinct_rows
from bayesfold.observations.summary import Summary


@dataclass(frozen=True, eq=False)
class DistinctGroups:
    """`summary` has a line for each kind and a last one, with no rows, for a label not yet seen.

    `counts` says how many groups each seen kind has. `of_label` gives each sorted label's kind.
    """

    summary: Summary
    counts: Floats
    of_label: Ints

    @classmethod
    def of(cls, summary: Summary, index: Index) -> DistinctGroups:
        size, first = summary.size, np.argsort(next(iter(index.codes.values())))
        of_label = np.arange(size)
        if size and not summary.blocks:
            parts = [summary.sums[:, :1], summary.sums[:, 2:], summary.maxima]
            for each in summary.squares:
                parts += [each.weight, each.origin, each.offset, each.factor]
            keys = np.hstack([part.reshape(size, -1) for part in parts])
            picks, of_label = distinct_rows(keys[first].T)
            first = first[picks]
        padded = summary.placed(np.arange(size), index.labels.clear(size + 1))
        return cls(
            padded.part(np.append(first, size)), np.bincount(of_label).astype(float), of_label
        )

    @property
    def unseen(self) -> int:
        return len(self.counts)

    def sample(self, most: int) -> DistinctGroups:
        """Up to `most` kinds, counted so as to stand for them all."""
        if self.unseen <= most:
            return self
        running = np.cumsum(self.counts)
        picks = np.searchsorted(running, (np.arange(most) + 0.5) * running[-1] / most)
        picks, repeats = np.unique(picks, return_counts=True)
        summary = self.summary.part(np.append(picks, self.unseen))
        return DistinctGroups(summary, repeats * running[-1] / most, self.of_label[:0])
