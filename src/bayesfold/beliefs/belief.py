"""`Belief`: a model together with a summary of the rows that it has seen."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesfold.beliefs import questions, revisions
from bayesfold.beliefs.choice import inference_for
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.marginal import Marginal, Seed, checked_count, checked_level
from bayesfold.beliefs.methods import Accuracy, rounded_up, within_limits
from bayesfold.beliefs.modelled import Missing, Modelled
from bayesfold.beliefs.notes import notes
from bayesfold.beliefs.questions import Probability
from bayesfold.beliefs.stream import REUSED_FROM, STREAM_MARGIN, Followed, Trail
from bayesfold.errors import ModelError
from bayesfold.integrate.family_moments import normalise
from bayesfold.model.model import build_model, once_a_model
from bayesfold.observations.intake import Intake
from bayesfold.observations.ledger import Ledger
from bayesfold.observations.sifting import counts_or_weights
from bayesfold.observations.sources import Recorded
from bayesfold.observations.summary import Summary

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from bayesfold.beliefs.groups.groups import Groups
    from bayesfold.beliefs.planning.information import Carried
    from bayesfold.beliefs.scores import LeaveOneOut


def _unseen(
    prior: str, likelihood: str | None, function: Any = None, using: Any = None
) -> tuple[Intake, Summary]:
    """How a model reads its rows, and the summary of none."""
    model = build_model(prior, likelihood, function, dict(using or {}), normalise)
    intake = Intake(within_limits(model), model.indexes)
    return intake, intake.empty()


_unseen_for_text = once_a_model(_unseen)


class Belief(Modelled):
    """What is believed about some parameters, given the rows so far. It never changes.

    Parameters
    ----------
    prior : str
        One statement a line, such as ``theta ~ Beta(1, 1)``.
    likelihood : str, optional
        How each observed column depends on the parameters and on other columns.
    log_likelihood : callable, optional
        In place of `likelihood`: a function whose arguments are named after parameters, shaped
        (points, 1), and columns, shaped (rows,). It returns (points, rows).
    using : mapping, optional
        Numbers, vectorised functions and SciPy distributions that the text refers to by name.
    tol : float, optional
        The largest acceptable `accuracy.error`.

    Examples
    --------
    >>> coin = Belief(prior="theta ~ Uniform(0, 1)", likelihood="heads ~ Bernoulli(theta)")
    >>> round(coin.update([0])["theta"].mean(), 6)
    0.333333
    """

    _trail: Trail | None = None
    # For `information`: the points that came with the last row, and those that it last used.
    _carried: Carried | None = None
    _used: Carried | None = None

    def __init__(
        self,
        prior: str,
        likelihood: str | None = None,
        *,
        log_likelihood: Callable[..., Any] | None = None,
        using: Mapping[str, Any] | None = None,
        tol: float | None = None,
    ) -> None:
        if tol is not None and not 0 < tol < 1:
            raise ModelError(f"tol must lie between 0 and 1, such as 1e-6, not {tol}.")
        text = isinstance(prior, str) and isinstance(likelihood, str | None)
        if log_likelihood is not None or using or not text:
            parts = _unseen(prior, likelihood, log_likelihood, using)
        else:  # text alone cannot change, so it is read and planned once
            parts = _unseen_for_text(prior, likelihood)
        self.ledger, self.tol = Ledger(*parts), tol

    @cached_property
    def inference(self) -> Inference:
        self.ledger.intake.rules.check_labels(self.ledger.summary)
        inference = inference_for(
            self.model, self.ledger.intake.plan, self.ledger.summary, self.tol
        )
        inference.margin = STREAM_MARGIN if self._trail and self.rows >= REUSED_FROM else 1.0
        return inference

    @cached_property
    def _followed(self) -> Followed | None:
        """The moments and the evidence, if the last posterior that was read still yields them."""
        return self._trail.follow() if self._trail else None

    def _trail_to(self, row: Mapping[str, float]) -> Trail | None:
        if "inference" in vars(self) and "posterior" in vars(self.inference):
            return Trail(self.inference, (row,))
        if followed := vars(self).get("_followed"):
            return Trail(followed, (row,))
        return self._trail and self._trail.extended(row)

    def _after_row(self, data: Any) -> Self | None:
        if (row := self.ledger.single(data)) is None:
            return None
        after, carried = self.of(self.ledger.with_row(row), self.tol), self._used or self._carried
        after._trail, after._carried = self._trail_to(row), carried and carried.extended(row)
        return after

    def steps(
        self, data: Any, *, counts: Any = None, weights: Any = None, missing: Missing = "raise"
    ) -> Iterator[Belief]:
        """Yield the belief after each row, in turn."""
        counts = counts_or_weights(counts, weights)
        if isinstance(data, Recorded):
            yield from self._steps_through(data, counts, missing)
            return
        counts, sources = self.sources.counting(data, counts)
        belief, intake = self if counts is None else self.with_sources(sources), self.ledger.intake
        for row, count, skipped in intake.one_by_one(data, counts, missing):
            if skipped:
                gaps = replace(intake.empty(), skipped=skipped)
                belief = self.of(belief.ledger.with_summary(gaps), self.tol)
            belief = belief.update(row, counts=False if count is None else count)
            yield belief

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the parameters."""
        return tuple(self.inference.names)

    @property
    def accuracy(self) -> Accuracy:
        """The method that was used, and a bound on its error."""
        accuracy, followed = self.inference.accuracy, self._followed
        return (
            replace(accuracy, error=max(accuracy.error, rounded_up(followed.error)))
            if followed
            else accuracy
        )

    @property
    def log_evidence(self) -> float:
        """log P(all rows so far), with every constant included."""
        questions.refuse_without_evidence(self.ledger)
        return float((self._followed or self.inference).log_mass) if self.rows else 0.0

    def __getitem__(self, expression: str) -> Marginal:
        """The distribution of a parameter, or of an expression such as ``"-a / b"``."""
        if self._trail and expression in self.model.names and (followed := self._followed):
            moments = followed.moments_of(self.model.names.index(expression))
            return Marginal(
                expression, lambda: self.inference.marginal(expression), moments=moments
            )
        return questions.marginal(self.inference, expression)

    def prob(self, event: str) -> Probability:
        """The probability of an event, such as ``"a > b"``."""
        return questions.probability(self.inference, event)

    def pdf(self, /, **values: Any) -> Any:
        """The joint density at a value, or at arrays of values, of each parameter."""
        return questions.joint_density(self.inference, values)

    def at(self, given: Any, expression: str) -> Marginal:
        """The distribution of an expression in parameters and columns, for one row or many.

        It may name the likelihood's definitions, and an indexed parameter of a new label.

        Examples
        --------
        >>> rate = Belief("r ~ Gamma(4, 2)", "k ~ Poisson(r * weeks)")
        >>> rate.at({"weeks": [1, 52]}, "r * weeks").mean().round(3).tolist()
        [2.0, 104.0]
        """
        from bayesfold.beliefs.curves import at

        return at(self.inference, self.ledger.intake, given, expression)

    def path(self, name: str, level: float = 0.95) -> pl.DataFrame:
        """A moving parameter at each time, given all the rows, as a Polars frame.

        It has the time column, ``mean sd median low high`` and, for `Jumps`, `jump`: the chance
        of a fresh draw since the time before. `name` may rise or fall with one, as ``"exp(x)"``.

        Examples
        --------
        >>> level = Belief("x[t] ~ RandomWalk(Flat(), 1)", "y ~ Normal(x[t], 1)")
        >>> level.update({"t": [1, 2], "y": [0, 3]}).path("x")["mean"].round(3).to_list()
        [1.0, 2.0]
        """
        from bayesfold.beliefs.paths import path

        return path(self.inference, name, checked_level(level))

    def loo(self, data: Any, *, counts: Any = None, missing: Missing = "raise") -> LeaveOneOut:
        """Predict each of the belief's own rows from all the others, to check or compare models.

        Examples
        --------
        >>> coin = Belief("p ~ Beta(1, 1)", "y ~ Bernoulli(p)").update([1, 1, 0])
        >>> coin.loo([1, 1, 0]).rows["log_density"].exp().round(3).to_list()
        [0.5, 0.5, 0.25]
        """
        from bayesfold.beliefs.own_rows import OwnRows
        from bayesfold.beliefs.scores import LeaveOneOut

        return LeaveOneOut.of(self.inference, OwnRows.of(self.ledger, data, counts, missing))

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences on where the prior has more say than may be meant. Usually there are none."""
        return notes(self.inference, self.model)

    def information(
        self,
        candidates: Any = None,
        about: str | Sequence[str] | None = None,
        *,
        name: str | None = None,
    ) -> Any:
        """The bits that observing each candidate row is expected to give: a number, or an array.

        The array also has `best`, `rows`, `notes` and `plot()`.

        Parameters
        ----------
        candidates : optional
            The other columns, for one row or many. A value of a censored column is its limit.
        about : str or list, optional
            The parameters or expressions to learn of. By default all the parameters.
        name : str, optional
            Which column would be observed, where the model has several.

        Examples
        --------
        >>> slope = Belief("b ~ Normal(0, 1)", "y ~ Normal(b * x, 1)")
        >>> slope.information({"x": [1, 3]}).round(2).tolist()
        [0.5, 1.66]
        """
        from bayesfold.beliefs.planning.information import information_of

        return information_of(self, candidates, about, name)

    def summary(self, level: float = 0.95) -> pl.DataFrame:
        """Each parameter's mean, sd, median and central interval, as a Polars frame."""
        import polars as pl

        figures = questions.figures(self.inference, checked_level(level))
        return pl.DataFrame(figures, schema_overrides={"parameter": pl.String})

    def sample(self, n: int, rng: Seed = None) -> pl.DataFrame:
        """`n` joint draws, as a Polars frame with one column for each parameter."""
        import polars as pl

        return pl.DataFrame(self.inference.draw(checked_count(n), np.random.default_rng(rng)))

    def discretize(self, /, **slices: int | tuple[float, float, int]) -> Belief:
        """The belief over the centres of equal slices: ``theta=4`` or ``mu=(low, high, n)``."""
        return self.with_prior(revisions.sliced_prior(self.model.prior, slices))

    def table(
        self, data: Any = None, *, counts: Any = None, missing: Missing = "raise"
    ) -> pl.DataFrame:
        """The update table, where every parameter is discrete.

        It runs from the first prior over all rows so far or, with `data`, one step on from here.
        """
        ledger, (data, counts) = self.ledger, self._one_step(data, counts)
        more = None if data is None else ledger.intake.summarise(data, counts, missing)
        ledger.intake.rules.check_labels((ledger.with_summary(more) if more else ledger).summary)
        return revisions.update_table(self.model, ledger.intake.plan, ledger.summary, more)

    def by(self, *columns: str) -> Groups:
        """One independent belief for each label in a column, or each combination in several."""
        from bayesfold.beliefs.groups.groups import Groups

        return Groups.split(self, columns)

    def best(self, name: str, lowest: bool = False) -> pl.DataFrame:
        """Each label's chance of having the best value of a quantity, and its expected loss."""
        from bayesfold.beliefs.groups.best import best_label

        return best_label(self.inference, name, lowest)

    def plot(self, *names: str, **options: Any) -> Figure:
        """Prior against posterior for the named parameters or expressions, or for all."""
        from bayesfold.report.plots import plot_belief

        return plot_belief(self, *names, **options)

    def to_arviz(
        self,
        draws: int = 4000,
        rng: Seed = None,
        *,
        data: Any = None,
        counts: Any = None,
        missing: Missing = "raise",
    ) -> Any:
        """Independent posterior draws as an ArviZ DataTree. Needs the ``arviz`` extra.

        With the belief's own rows as `data`, it also has the groups for ArviZ's model checks.
        """
        from bayesfold.beliefs.own_rows import OwnRows
        from bayesfold.report.arviz import data_tree

        own = None if data is None else OwnRows.of(self.ledger, data, counts, missing)
        return data_tree(self, draws, rng, own)
