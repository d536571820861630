"""Rows that might be observed, and the bits that are expected of each."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.beliefs.questions import given_needs, observed_named
from bayesfold.errors import DataError
from bayesfold.model.expression import ZERO
from bayesfold.model.likelihood import Observed
from bayesfold.model.modifiers import Censored, IntervalCensored
from bayesfold.model.program import evaluate
from bayesfold.observations.batches import Batch, Needs
from bayesfold.observations.given import also_holds, fetched
from bayesfold.observations.intake import Intake
from bayesfold.questions.planning.outcomes import Window

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def limit_needs(intake: Intake, name: str | None, given: Any) -> Needs:
    """The columns that a prediction reads, and those of a censored one's limits that are given."""
    observed, needs = observed_named(intake, name), given_needs(intake, name)
    law = observed.distribution
    if not isinstance(law, Censored) or not also_holds(given, needs, observed.name):
        return needs
    others = law.log_inside(observed.value).columns - {*needs.numbers, observed.name}
    held = [each for each in sorted(others) if also_holds(given, needs, each)]
    endless = tuple(each for each in intake.needs.endless if each in held)
    return replace(needs, numbers=(*needs.numbers, observed.name, *held), endless=endless)


def window_of(observed: Observed, columns: Mapping[str, Floats], size: int) -> Window:
    """A candidate's value of a censored column is the limit at which observation would stop."""
    law, low, high = observed.distribution, np.full(size, -np.inf), np.full(size, np.inf)
    if not isinstance(law, Censored) or observed.name not in columns:
        return Window(low, high)
    limit, flags = columns[observed.name], (law.left, law.right)
    if isinstance(law, IntervalCensored):
        if law.upper.columns <= columns.keys():
            high = evaluate(law.upper, columns) + 0 * limit
        if not (limit < high).all():
            raise DataError(
                f"A candidate's {observed.name} and upper end are two inspections, so the first "
                f"must come before the second. For an exact value, leave {observed.name} out."
            )
        return Window(limit, high, coarse=True)
    if all(flag.columns <= columns.keys() for flag in flags):
        left, right = (evaluate(flag, columns) for flag in flags)
    elif ZERO in flags:
        left, right = (flag is not ZERO for flag in flags)
    else:
        raise DataError(
            f"{observed.name} may be censored on either side. Give the candidates its two flags, "
            f"to say which side each value of {observed.name} limits."
        )
    below = np.ceil(limit) - 1 if law.support.whole else np.nextafter(limit, -np.inf)
    return Window(np.where(left, below, low), np.where(right, limit, high))


def candidates_of(given: Any, needs: Needs, target: str) -> Batch:
    if needs == Needs():
        return Batch({}, {}, 1, str)
    return fetched(given, needs, target, ())[0]


class Information(np.ndarray):
    """An array of each candidate's expected bits, which also knows the candidates.

    Attributes
    ----------
    error : float
        A bound on the error of the averages, in bits.
    """

    error: float
    _batch: Batch

    @classmethod
    def of(cls, bits: Floats, error: float, batch: Batch) -> Information:
        found = bits.view(cls)
        found.error, found._batch = error, batch
        return found

    @property
    def bits(self) -> Floats:
        return np.asarray(self)

    @property
    def best(self) -> dict[str, Any]:
        """The most informative candidate's columns."""
        batch, row = self._batch, int(self.argmax())
        labels = {name: column[row] for name, column in batch.labels.items()}
        return labels | {name: float(x[row]) for name, x in batch.numbers.items()}

    @property
    def rows(self) -> pl.DataFrame:
        """The candidates' columns and `bits`, as a Polars frame."""
        import polars as pl

        from bayesfold.observations.labels import beside

        given = pl.DataFrame({**self._batch.labels, **self._batch.numbers})
        bits = pl.DataFrame({"bits": self.bits})
        return beside(given, bits) if given.width else bits

    @property
    def notes(self) -> list[str]:
        """A sentence for each column in which the best candidate is at an end of those offered."""
        found, bits, best = [], self.bits, self.best
        for name, x in self._batch.numbers.items():
            inner = bits[(x > x.min()) & (x < x.max())]
            if len(inner) and bits.max() > inner.max() + 1e-9:
                end = "lowest" if best[name] == x.min() else "highest"
                found.append(
                    f"The best candidate has the {end} {name} that was offered, "
                    f"{best[name]:.6g}. One further out may teach more."
                )
        return found

    def plot(self, ax: Axes | None = None) -> Figure:
        """The bits against the candidates."""
        from bayesfold.report.planning import plot_information

        return plot_information(self, ax)

    def __repr__(self) -> str:
        return "\n".join([repr(self.bits), *(self.notes if hasattr(self, "error") else ())])

    # Whatever is made from it is a plain array or a number, since it fits the candidates no more.
    def __getitem__(self, key: Any) -> Any:
        return self.bits[key]

    def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def __reduce__(self) -> Any:
        if hasattr(self, "error"):
            batch = Batch(self._batch.numbers, self._batch.labels, self._batch.size, str)
            return Information.of, (self.bits, self.error, batch)
        return self.bits.__reduce__()
