"""The border between sources of data and the rest: named columns, a batch of rows at a time."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bayesfold.arrays import Floats

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Needs:
    """The columns to fetch, by their names in the model. A column may be wanted both ways.

    `whole` names the numbers that count something, which tells 1,234 from a decimal.
    """

    numbers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    whole: tuple[str, ...] = ()


@dataclass(frozen=True)
class Batch:
    """Columns of equal length. A missing number is NaN and a missing label is null.

    `place` turns a row's position in the batch into words such as "visits.csv, line 14".
    """

    numbers: Mapping[str, Floats]
    labels: Mapping[str, pl.Series]
    size: int
    place: Callable[[int], str]


class Source(ABC):
    """Rows that are fetched only once a model has said which columns it needs."""

    @abstractmethod
    def batches(self, needs: Needs) -> Iterator[Batch]:
        """Yield every row once, in order."""
