"""`Hypotheses`: Bayes' rule over named, exclusive and exhaustive models."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.chunks import worst
from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.hypotheses.outcomes import Outcomes
from bayesfold.beliefs.hypotheses.rivals import Rivals, under
from bayesfold.beliefs.hypotheses.stated import read_likelihood, read_prior
from bayesfold.beliefs.marginal import Marginal
from bayesfold.beliefs.methods import Accuracy, rounded_up
from bayesfold.beliefs.modelled import Missing
from bayesfold.beliefs.notes import favoured, zero_prior_note
from bayesfold.beliefs.reported import Reported
from bayesfold.beliefs.revisions import table_of
from bayesfold.errors import InferenceError, ModelError, suggestion
from bayesfold.integrate.finite import Update
from bayesfold.observations.sources import Recorded, Sources
from bayesfold.threads import quietly

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

FAINTEST = 1e-300  # a weight too small for a double is still not zero


class Hypotheses(Reported):
    """Named models, of which exactly one is true, given the rows so far. It never changes.

    Parameters
    ----------
    prior : mapping or list
        Each name's probability before any row, or a list of equally likely names.
    likelihood : mapping or callable
        For each name: a table ``{outcome: probability}``, a likelihood text with no parameters,
        or a `Belief` or `Groups`, whose parameters are integrated out. These may already have seen
        the same rows, which then count as evidence. Or one function
        ``(name, outcome) -> probability``.
    normalize : bool
        Whether to scale the prior, and each table, to sum to 1.
    column : str, optional
        For tables or a function: the column that holds the outcomes. By default "outcome", or
        a frame's only column.

    Examples
    --------
    >>> coins = Hypotheses(["fair", "trick"], {"fair": {"H": 0.5, "T": 0.5}, "trick": {"H": 1}})
    >>> round(coins.update(["H", "H"])["fair"], 6)
    0.2
    """

    def __init__(
        self,
        prior: Mapping[Any, float] | Iterable[Any],
        likelihood: Mapping[Any, Any] | Callable[[Any, Any], float],
        *,
        normalize: bool = False,
        column: str | None = None,
    ) -> None:
        chances = read_prior(prior, normalize)
        self.prior: Floats = np.array(list(chances.values()))
        self.state = read_likelihood(tuple(chances), likelihood, normalize, column)
        beliefs = self.state.beliefs if isinstance(self.state, Rivals) else ()
        self.sources = Sources.of_all([each.ledger.sources for each in beliefs])

    @classmethod
    def of(
        cls, prior: Floats, state: Outcomes | Rivals, sources: Sources | None = None
    ) -> Hypotheses:
        """For the package's own use: hypotheses from their parts, which are all that they hold."""
        hypotheses = object.__new__(cls)
        hypotheses.prior, hypotheses.state = prior, state
        hypotheses.sources = sources or Sources()
        return hypotheses

    def __reduce__(self) -> tuple[Any, ...]:
        return Hypotheses.of, (self.prior, self.state, self.sources)

    @property
    def reader(self) -> Outcomes | Rivals:
        return self.state

    def with_sources(self, sources: Sources) -> Hypotheses:
        return self.of(self.prior, self.state, sources)

    def update(
        self, data: Any, *, counts: Any = None, weights: Any = None, missing: Missing = "raise"
    ) -> Hypotheses:
        """Return the hypotheses after these outcomes or rows, taken as by `Belief.update`."""
        if weights is not None:
            raise ModelError("Weighted rows give no evidence to weigh hypotheses by. Use counts.")
        if isinstance(data, Recorded):
            return self._after_files(data, counts, missing)
        counts, sources = self.sources.counting(data, counts)
        state = self.state.update(data, counts, missing, self.prior > 0)
        return self.of(self.prior, state, sources)

    def steps(
        self, data: Any, *, counts: Any = None, missing: Missing = "raise"
    ) -> Iterator[Hypotheses]:
        """Yield the hypotheses after each row, in turn."""
        if isinstance(data, Recorded):
            yield from self._steps_through(data, counts, missing)
            return
        counts, sources = self.sources.counting(data, counts)
        for state in self.state.steps(data, counts, missing, self.prior > 0):
            yield self.of(self.prior, state, sources)

    @property
    def names(self) -> tuple[Any, ...]:
        """The names of the hypotheses."""
        return self.state.names

    @property
    def rows(self) -> int:
        """How many observations they have taken in."""
        return self.state.rows

    @property
    def skipped(self) -> int:
        """How many rows were left out because a value was missing."""
        return self.state.skipped

    @cached_property
    @quietly
    def _update(self) -> Update:
        return Update(np.log(self.prior), self.state.log_likelihood)

    @cached_property
    def _posterior(self) -> Floats:
        relative = self._update.log_numerator - self._update.log_numerator.max()
        return np.asarray(special.softmax(relative)) if self.rows else self.prior

    @property
    def log_evidence(self) -> float:
        """log P(all rows so far), averaged over the hypotheses."""
        return self._update.log_evidence if self.rows else 0.0

    @cached_property
    def accuracy(self) -> Accuracy:
        """The roughest method used, and a bound for each log evidence and each probability."""
        exact = [Accuracy("exact", 0.0, len(self.names))]
        found = worst(list(self.state.accuracies()) if isinstance(self.state, Rivals) else exact)
        return replace(found, error=rounded_up(found.error + self._update.error))

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {name: n for n, name in enumerate(self.names)}

    def _position(self, name: Any) -> int:
        if name not in self._positions:
            listed = f" They are {', '.join(map(repr, self.names[:12]))}."
            hint = suggestion(repr(name), map(repr, self.names)) or listed
            raise ModelError(f"There is no hypothesis {name!r}.{hint}")
        return self._positions[name]

    def __getitem__(self, name: Any) -> float:
        """The probability of a hypothesis."""
        return float(self._posterior[self._position(name)])

    def __iter__(self) -> Iterator[Any]:
        return iter(self.names)

    def log_bayes_factor(self, name: Any, other: Any) -> float:
        """log P(rows | name) - log P(rows | other), which never overflows."""
        one, two = (float(self._update.log_likelihood[self._position(n)]) for n in (name, other))
        if one == two == -math.inf:
            raise InferenceError(
                f"The rows rule out both {name!r} and {other!r}, so they have no ratio."
            )
        return one - two

    @quietly
    def bayes_factor(self, name: Any, other: Any) -> float:
        """P(rows | name) / P(rows | other). The prior plays no part."""
        return float(np.exp(self.log_bayes_factor(name, other)))

    def belief(self, name: Any) -> Belief | Groups:
        """That model's own belief, given the rows so far."""
        position = self._position(name)
        with under(name):
            if not isinstance(self.state, Rivals):
                raise ModelError("a table or a function has no belief. Read its probability.")
            if reason := self.state.ruled_out[position]:
                raise InferenceError(f"it was ruled out, so it has no belief. {reason}")
        return self.state.beliefs[position].with_sources(self.sources)

    @property
    def _weights(self) -> Floats:
        possible = self._update.log_numerator > -math.inf
        return np.asarray(np.maximum(self._posterior, FAINTEST * possible))

    def information(self, candidates: Any = None, *, name: str | None = None) -> Any:
        """The bits that each candidate row is expected to give about which hypothesis is true."""
        from bayesfold.beliefs.planning.hypotheses import information_of

        return information_of(self.state, self._weights, candidates, name)

    def predict(self, given: Any = None, name: str | None = None) -> Marginal:
        """The distribution of the next observation, averaged over the hypotheses."""
        return self.state.predict(self._weights, given, name)

    def loo(self, data: Any, *, counts: Any = None, missing: Missing = "raise") -> pl.DataFrame:
        """Compare the models by how well each predicts every one of its rows from the others.

        The table has `elpd` and its `se`, then the `difference` from the best and its own se.
        """
        from bayesfold.beliefs.scores import compared

        if not isinstance(self.state, Rivals):
            raise ModelError(
                "Tables and functions learn nothing from other rows, so leaving one out changes "
                "nothing. Their score is the log evidence, in summary()."
            )
        scores = self.state.loo(data, self.sources.counting(data, counts)[0], missing)
        return compared(self._named(), scores)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        """Sentences on where a prior has more say than may be meant. Usually there are none."""
        best = favoured(self.prior > 0, self._update.log_likelihood)
        found = [] if best is None else [zero_prior_note(repr(self.names[best]))]
        if isinstance(state := self.state, Rivals):
            for name, belief, reason in zip(self, state.beliefs, state.ruled_out, strict=True):
                own = belief.notes if isinstance(belief, Belief) and not reason else ()
                found += [f"Under {name!r}: {note}" for note in own]
        return tuple(found)

    def _named(self) -> pl.Series:
        import polars as pl

        kinds = {type(name) for name in self.names}
        plain = len(kinds) == 1 and kinds <= {str, int, float, bool}
        return pl.Series("hypothesis", self.names if plain else [*map(str, self.names)])

    @quietly
    def table(
        self, data: Any = None, *, counts: Any = None, missing: Missing = "raise"
    ) -> pl.DataFrame:
        """The update table, from the first prior over all rows or, with `data`, one step on."""
        update = self._update
        if data is not None:
            before, (data, counts) = self.state.baseline(), self._one_step(data, counts)
            after = before.update(data, counts, missing, update.log_posterior > -math.inf)
            update = Update(update.log_posterior, after.log_likelihood - before.log_likelihood)
        return table_of({"hypothesis": self._named()}, update)

    def summary(self) -> pl.DataFrame:
        """Each hypothesis's prior, posterior and log evidence, as a Polars frame."""
        return self.table().select(
            "hypothesis", "prior", "posterior", log_evidence="log_likelihood"
        )

    def plot(self, **options: Any) -> Figure:
        """Bars of the prior and the posterior. Takes ``ax=``."""
        from bayesfold.report.plots import plot_hypotheses

        return plot_hypotheses(self, **options)


AnyBelief = Belief | Groups | Hypotheses
