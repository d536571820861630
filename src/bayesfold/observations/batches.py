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

    `whole` names the numbers that count something, which tells 1,234 from a decimal. `times`
    names the labels that stand for moments, which come as dates or as numbers, never as text.
    `endless` names the upper ends of intervals, where a blank or inf says that there is none.
    """

    numbers: tuple[str, ...] = ()
    labels: tuple[str, ...] = ()
    whole: tuple[str, ...] = ()
    times: tuple[str, ...] = ()
    endless: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """Each column once."""
        return tuple(dict.fromkeys(self.numbers + self.labels))

    @property
    def measured(self) -> tuple[str, ...]:
        """The columns whose cells must be numbers or dates."""
        return tuple(dict.fromkeys(self.numbers + self.times))


@dataclass(frozen=True)
class Batch:
    """Columns of equal length. A missing number is NaN and a missing label is null.

    `place` turns a row's position in the batch into words such as "visits.csv, line 14".
    `dated` names the numbers and times that were given as dates. Such numbers are days since 1970.
    """

    numbers: Mapping[str, Floats]
    labels: Mapping[str, pl.Series]
    size: int
    place: Callable[[int], str]
    dated: frozenset[str] = frozenset()


class Source(ABC):
    """Rows that are fetched only once a model has said which columns it needs."""

    @abstractmethod
    def batches(self, needs: Needs) -> Iterator[Batch]:
        """Yield every row once, in order."""
