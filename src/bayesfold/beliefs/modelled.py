"""What `Belief` and `Groups` do alike, as one model with a summary of its rows."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

from bayesfold.beliefs import questions, revisions
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.marginal import Marginal, Seed
from bayesfold.beliefs.reported import Reported
from bayesfold.model.model import Model
from bayesfold.observations.intake import Intake
from bayesfold.observations.ledger import Ledger
from bayesfold.observations.sifting import counts_or_weights
from bayesfold.observations.sources import Recorded, Sources
from bayesfold.observations.tables import is_dask_frame

if TYPE_CHECKING:
    import polars as pl

Missing = Literal["raise", "skip"]


class Modelled(Reported):
    """For groups, each row names its group, and a new label has the prior."""

    ledger: Ledger
    tol: float | None

    __iter__ = None  # without this, Python would iterate by calling __getitem__(0)

    @classmethod
    def of(cls, ledger: Ledger, tol: float | None) -> Self:
        """For the package's own use: one from its parts."""
        found = object.__new__(cls)
        found.ledger, found.tol = ledger, tol
        return found

    def __reduce__(self) -> tuple[Any, ...]:
        return self.of, (self.ledger, self.tol)

    @property
    def model(self) -> Model:
        return self.ledger.intake.model

    @property
    def reader(self) -> Intake:
        return self.ledger.intake

    @property
    def sources(self) -> Sources:
        return self.ledger.sources

    def with_sources(self, sources: Sources) -> Self:
        return self.of(self.ledger.with_sources(sources), self.tol)

    @cached_property
    def inference(self) -> Inference:
        raise NotImplementedError

    @property
    def rows(self) -> int:
        """How many observations it has taken in."""
        return self.ledger.rows

    @property
    def skipped(self) -> int:
        """How many rows were left out because a value was missing."""
        return self.ledger.summary.skipped

    def update(
        self, data: Any, *, counts: Any = None, weights: Any = None, missing: Missing = "raise"
    ) -> Self:
        """Return the belief after these rows. This one is unchanged.

        Parameters
        ----------
        data
            A mapping of columns, a pandas, Polars, Arrow or Dask frame, ``read(path)``, or bare
            values where the model reads one column.
        counts : str or array, optional
            A column or an array that says how often each row was seen. A column's name is
            remembered: later files must have it, and later frames use it if they do. False counts
            each row once.
        weights : str or array, optional
            In place of `counts`: any numbers of 0 or more, such as survey weights. Each row's
            likelihood is raised to its weight, and the result has no evidence.
        missing : {"raise", "skip"}
            Whether a row with a missing value is an error, or is left out and counted.
        """
        counts = counts_or_weights(counts, weights)
        if isinstance(data, Recorded):
            return self._after_files(data, counts, missing)
        counts, sources = self.sources.counting(data, counts)
        if counts is None and missing == "raise" and (after := self._after_row(data)):
            return after
        if is_dask_frame(data):
            from bayesfold.io.cluster import Partitions

            data = Partitions(data)
        more = self.reader.summarise(data, counts, missing)
        return self.of(self.ledger.with_summary(more).with_sources(sources), self.tol)

    def _after_row(self, data: Any) -> Self | None:
        """The same, if this is one row that can take a quicker way."""
        return None

    def predict(self, given: Any = None, name: str | None = None) -> Marginal:
        """The distribution of the next observation.

        Parameters
        ----------
        given : optional
            The other columns, for one row or many.
        name : str, optional
            Which column to predict, where several are observed.
        """
        return questions.prediction(self.inference, self.ledger.intake, given, name)

    def simulate(self, given: Any, draws: int = 1000, rng: Seed = None) -> pl.DataFrame:
        """Whole data sets, each from one draw of the parameters, before or after data.

        `given` holds the other columns, or is a number of rows. The frame has `draw`, the given
        columns and the observed ones.
        """
        from bayesfold.beliefs.simulation import simulate

        return simulate(self.inference, self.ledger.intake, given, draws, rng)

    def with_prior(self, prior: str) -> Self:
        """The same observations under another prior, without reading them again."""
        return self.of(revisions.with_prior(self.ledger, prior), self.tol)

    def discount(self, factor: float) -> Self:
        """Scale down the weight of the data so far, never the prior, by a factor from 0 to 1."""
        return self.of(self.ledger.discount(factor), self.tol)
