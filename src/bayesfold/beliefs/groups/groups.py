"""`Groups`: one independent belief for each label."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs import questions
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.groups.across import Across, across, refusal_of
from bayesfold.beliefs.groups.best import best_group
from bayesfold.beliefs.groups.chunks import Figures, chunks, figures
from bayesfold.beliefs.groups.derived import EachGroup
from bayesfold.beliefs.groups.together import AllGroups, Together
from bayesfold.beliefs.inference import Inference
from bayesfold.beliefs.marginal import Marginal, Seed, checked_count, checked_level
from bayesfold.beliefs.methods import Accuracy, rounded_up
from bayesfold.beliefs.modelled import Missing, Modelled
from bayesfold.errors import InferenceError, ModelError
from bayesfold.integrate.problem import MAX_AXES
from bayesfold.model.expression import parameter
from bayesfold.model.model import Model, read_expression
from bayesfold.observations.batches import Needs
from bayesfold.observations.intake import Intake
from bayesfold.observations.labels import beside, find, in_order, titles
from bayesfold.observations.ledger import Ledger
from bayesfold.observations.sifting import joint_needs
from bayesfold.questions.averages import WORST_ERROR
from bayesfold.questions.question import Question

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

    from bayesfold.beliefs.scores import LeaveOneOut

OK = "ok"  # the status of a group that has its figures


class Groups(Modelled):
    """One independent belief for each label, all from the same prior. It never changes.

    `Belief.by` makes one. Updates may bring new labels. A group whose posterior cannot be
    computed has a `status` that says why and no figures, and the other groups stand.

    Examples
    --------
    >>> arms = Belief("p ~ Beta(1, 1)", "sales ~ Binomial(visits, p)").by("arm")
    >>> arms = arms.update({"arm": ["A", "B"], "visits": [100, 100], "sales": [10, 17]})
    >>> arms.group("B")["p"].closed_form
    'Beta(a=18, b=84)'
    >>> round(arms.prob("p[B] > p[A]"), 2)
    0.92
    """

    @classmethod
    def split(cls, belief: Belief, columns: Sequence[Any]) -> Groups:
        """What `Belief.by` returns. `columns` holds names, or one list of them."""
        listed = len(columns) == 1 and isinstance(columns[0], list | tuple)
        keys = tuple(columns[0] if listed else columns)
        if not keys or not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
            raise ModelError("by takes the names of different columns, as in by('arm', 'device').")
        if belief.rows:
            raise ModelError(
                f"This belief already holds {belief.rows:,} row(s), and did not keep their "
                f"{', '.join(keys)}. Split it before the first update: by(...).update(...)."
            )
        if clash := sorted({*keys} & {*_checked(belief.model).indexes}):
            raise ModelError(f"The prior is indexed by {clash[0]}, so split by another column.")
        intake = Intake(belief.model, (*keys, *belief.model.indexes))
        summary = replace(intake.empty(), skipped=belief.skipped)
        if belief.model.prior.moving:
            from bayesfold.beliefs.groups.in_time import GroupsInTime

            cls = GroupsInTime
        return cls.of(Ledger(intake, summary, belief.sources), belief.tol)

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of each group's parameters."""
        return self.model.names

    @property
    def labels(self) -> pl.DataFrame:
        """The group columns, with one line for each group, sorted."""
        return self._labels[self._order]

    @property
    def _labels(self) -> pl.DataFrame:
        assert self.ledger.summary.labels is not None
        return self.ledger.summary.labels

    @property
    def _sizes(self) -> Floats:
        return self.ledger.summary.rows

    @cached_property
    def _order(self) -> Ints:
        return in_order(self._labels)

    @cached_property
    def _beliefs(self) -> dict[int, Belief]:
        return {}

    @cached_property
    def _figures(self) -> dict[float, Figures]:
        return {}

    def group(self, *label: Any) -> Belief:
        """One group's belief. With several group columns, give a value for each."""
        listed = len(label) == 1 and isinstance(label[0], list | tuple)
        return self._belief(find(self._labels, label[0] if listed else label))

    def _belief(self, position: int) -> Belief:
        if position not in self._beliefs:
            summary = self.ledger.summary.part(np.array([position]))
            ledger = Ledger(Intake(self.model), summary, self.ledger.sources)
            self._beliefs[position] = Belief.of(ledger, self.tol)
        return self._beliefs[position]

    def _across(self, text: str) -> Across:
        return across(text, self.model, self._labels, self._inference)

    def _inference(self, position: int) -> Inference:
        """One whose posterior has all the parameters for its axes."""
        found = self._belief(position).inference
        if found.axes != found.names:
            found = Inference(found.model, found.plan, found.summary, found.tol)
            self._belief(position).inference = found
        return found

    def __getitem__(self, expression: str) -> Marginal:
        """The distribution of ``"p[A]"``, or of an expression such as ``"p[B] / p[A] - 1"``.

        With several group columns write ``p[B, mobile]``, and for one of several shares or
        coefficients, ``share[red, B]``.
        """
        return questions.marginal(self._across(expression), expression)

    def prob(self, event: str) -> questions.Probability:
        """The probability of an event, such as ``"p[B] > p[A]"``."""
        return questions.probability(self._across(event), event)

    @cached_property
    def inference(self) -> AllGroups:
        intake = self.ledger.intake
        intake.rules.check_labels(self.ledger.summary)
        return AllGroups(self.model, intake.plan, self.ledger.summary, self.tol)

    def at(self, given: Any, expression: str) -> Marginal:
        """As `Belief.at`. Each row names its group, and a new label has the prior."""
        from bayesfold.beliefs.curves import RowQuestion

        keys = self.ledger.intake.keys
        asked = RowQuestion(self.inference, self.ledger.intake, expression)
        asked.sources = {key: key for key in keys}
        asked.needs = joint_needs([Needs(labels=keys), asked.needs])
        curve = asked.at(given)
        rows, question = curve.placed.rows, Question(expression, asked.expression, self.model.prior)
        law = EachGroup(question, Together(*self.inference.placed(rows)), rows.values)
        return Marginal(expression, lambda: law, curve.shape)

    def path(self, name: str, level: float = 0.95) -> pl.DataFrame:
        """As `Belief.path`, after the group columns."""
        intake = Intake(self.model)
        return Belief.of(Ledger(intake, intake.empty()), self.tol).path(name, level)

    def loo(self, data: Any, *, counts: Any = None, missing: Missing = "raise") -> LeaveOneOut:
        """As `Belief.loo`. Each row is predicted from the others of its group."""
        from bayesfold.beliefs.own_rows import OwnRows
        from bayesfold.beliefs.scores import LeaveOneOut

        return LeaveOneOut.of_groups(OwnRows.of(self.ledger, data, counts, missing), self.tol)

    def sample(self, n: int, rng: Seed = None) -> pl.DataFrame:
        """`n` joint draws, as a Polars frame with a column for each ``p[label]``."""
        import polars as pl

        count, order = checked_count(n), self._order
        if not len(order):
            raise ModelError("There are no groups to draw from yet. Update first.")
        drawn = Together(self.inference, order).draw(count, np.random.default_rng(rng))
        table = np.concatenate([drawn[name][order] for name in self.parameters])
        labels = titles(self.labels).to_list()
        names = [labelled(name, title) for name in self.parameters for title in labels]
        return pl.DataFrame(table, names, orient="col")

    def _figures_at(self, level: float) -> Figures:
        if level not in self._figures:
            axes = range(len(self.parameters))
            parts = chunks(self.ledger, self.tol, self._order)
            self._figures[level] = figures(
                parts, len(self._order), questions.levels_of(level), axes
            )
        return self._figures[level]

    def _masses(self) -> Figures:
        """Each group has its share of the most error that any answer may have."""
        tol = min(self.tol or 1, WORST_ERROR / max(len(self._order), 1))
        parts = chunks(self.ledger, tol, self._order, laws=False)
        return figures(parts, len(self._order), np.empty(0), range(0))

    @cached_property
    def _evidence(self) -> Figures:
        for line, reason in (found := self._masses()).failures.items():
            raise refusal_of(self.labels, line, reason)
        return found

    @property
    def log_evidence(self) -> float:
        """log P(all rows so far): the sum over the groups."""
        questions.refuse_without_evidence(self.ledger)
        return self._evidence.log_mass

    @property
    def evidence_accuracy(self) -> Accuracy:
        """That of `log_evidence`, in which the groups' errors may add up."""
        return replace(self._evidence.accuracy, error=rounded_up(self._evidence.mass_error))

    @property
    def accuracy(self) -> Accuracy:
        """The roughest method and the largest error among the groups that have figures."""
        found = self._figures_at(next(iter(self._figures), 0.95))
        if found.failures and found.failed.all():
            raise InferenceError(f"No group has a posterior. {found.failures[0]}")
        return found.accuracy

    def question(self, text: str) -> Question:
        """For the package's own use: a quantity that each group has, such as ``"p * m"``."""
        known = text in self.parameters
        expression = parameter(text) if known else read_expression(text, self.model.scope())
        return Question(text, expression, self.model.prior)

    def each_has(self, text: str) -> bool:
        """Whether it is a quantity of each group, as ``"p"`` is and ``"p[A]"`` is not."""
        try:
            return bool(self.question(text))
        except ModelError:
            return False

    def _values(self, text: str, level: float) -> Floats:
        """(groups, figures) for one quantity."""
        found, question = self._figures_at(level), self.question(text)
        if text in self.parameters:
            return found.values[:, self.parameters.index(text)]
        values = np.full((len(self._order), 5), np.nan)
        if len(positions := self._order[~found.failed]):
            law = EachGroup(question, Together(self.inference, positions), {})
            # All of a row's quantiles are asked for at once, in case it needs a law of its own.
            members, levels = np.repeat(np.arange(len(positions)), 3), questions.levels_of(level)
            quantiles = law.quantile(members, np.tile(levels, len(positions))).reshape(-1, 3)
            values[~found.failed] = np.column_stack([law.mean(), law.sd(), quantiles])
        return values

    def summary(self, level: float = 0.95, names: str | Sequence[str] = ()) -> pl.DataFrame:
        """A Polars frame with a line for each group and parameter, sorted by label.

        The group columns come first, then ``parameter mean sd median low high rows status``.
        The status is "ok", or the reason why the group's figures are null. With `names`, the lines
        are for those parameters, definitions or expressions, such as ``"p * m"``.
        """
        import polars as pl

        names = [names] if isinstance(names, str) else list(names or self.parameters)
        values = np.stack([self._values(name, checked_level(level)) for name in names], axis=1)
        found = self._figures_at(level)
        group, name = np.divmod(np.arange(len(self._order) * len(names)), len(names))
        failed = found.failed
        reason = np.where(failed, np.cumsum(failed), 0)[group]
        numbers = pl.DataFrame(dict(zip(questions.FIGURES, values.reshape(-1, 5).T, strict=True)))
        table = numbers.select(
            pl.Series("parameter", names).gather(name),
            pl.when(pl.Series(reason == 0)).then(pl.all()).name.keep(),
            rows=pl.Series(self._sizes[self._order[group]]).cast(pl.Int64),
            status=pl.Series([OK, *found.failures.values()]).gather(reason),
        )
        return beside(self._labels[self._order[group]], table)

    def best(
        self, name: str, lowest: bool = False, *, within: str | Sequence[str] = ()
    ) -> pl.DataFrame:
        """Each group's chance of having the highest value of a parameter, or the `lowest`.

        With up to 30 groups, `name` may be a definition or an expression, such as ``"p * m"``.
        The frame has the group columns, `probability` and `expected_loss`: how far the group
        falls short of the best, on average. Groups that tie share the win equally. Groups with
        no posterior get nulls, and a warning says that only the others were compared.

        With `within`, one or more of the group columns, groups are compared only with those that
        have the same labels there: ``by("arm", "device").best("p", within="device")``.
        """
        return best_group(self.ledger, self.tol, self._order, name, lowest, within)

    def worth(self, name: str, given: Any, lowest: bool = False) -> float:
        """The expected gain in the chosen group's value, if more rows are seen before choosing.

        Parameters
        ----------
        name : str
            A parameter or an expression. The group with the highest mean wins, or the `lowest`.
        given
            The new rows without their outcomes, or a number of rows for each group.

        Examples
        --------
        >>> coins = Belief("p ~ Beta(1, 1)", "heads ~ Bernoulli(p)").by("coin")
        >>> round(coins.worth("p", {"coin": ["A", "B"]}), 4)  # 3/4 * 2/3 + 1/4 * 1/3 - 1/2
        0.0833
        """
        from bayesfold.beliefs.planning.worth import worth

        return worth(self, name, given, lowest)

    def with_prior(self, prior: str) -> Self:
        _checked((after := super().with_prior(prior)).model)
        return after

    def plot(self, *names: str, **options: Any) -> Figure:
        """A forest plot of the named parameters or expressions, or of all the parameters."""
        from bayesfold.report.plots import plot_groups

        return plot_groups(self, *names, **options)


def labelled(name: str, title: str) -> str:
    """A group's parameter as a question names it: "p[A]", or "share[red, A]"."""
    return f"{name[:-1]}, {title}]" if name.endswith("]") else f"{name}[{title}]"


def _checked(model: Model) -> Model:
    if model.prior.moving:
        return model
    if model.indexes:
        raise ModelError(
            f"This prior already has a parameter for each {model.indexes[0]}, so it cannot be "
            "split. Use the belief as it is, or take the index out of the prior."
        )
    if not model.names:
        raise ModelError("There is no parameter for each group to learn. Add one to the prior.")
    if len(model.names) > MAX_AXES and not model.prior.simplex:
        raise ModelError(
            f"Each group may have up to {MAX_AXES} parameters, and this model has "
            f"{len(model.names)}. Update one Belief for each group instead."
        )
    return model
