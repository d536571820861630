"""New rows among those that a belief has seen: which label's parameter each of them reads."""

from collections.abc import Mapping, Set
from functools import cached_property
from itertools import chain

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.beliefs.choice import inference_for
from bayesfold.beliefs.hierarchy.eliminated import Eliminated
from bayesfold.beliefs.hierarchy.indexed import Hierarchy
from bayesfold.beliefs.inference import Inference
from bayesfold.eliminate.names import Indexes
from bayesfold.errors import InferenceError
from bayesfold.laws.known import Known
from bayesfold.model.distributions import Distribution
from bayesfold.model.model import Model
from bayesfold.model.prior import Parameter
from bayesfold.observations.summary import Rows


class Placed:
    """`wider` is the belief's summary with empty lines for new labels. `cells` are the rows'."""

    def __init__(self, inference: Inference, model: Model, rows: Rows) -> None:
        self.inference, self.model, self.rows = inference, model, rows
        self.wider, self.cells = inference.summary, np.zeros(rows.size, dtype=int)
        if isinstance(inference, Hierarchy):
            self.wider, self.cells = inference.widened(rows)
        self.indexes = Indexes(model, self.wider.labels)

    @cached_property
    def whole(self) -> Inference:
        """The belief in which the rows' labels are parameters too."""
        old = self.inference
        if self.wider.size == old.summary.size:
            return old
        new = inference_for(self.model, old.plan, self.wider, old.tol)
        if isinstance(old, Eliminated) and type(new) is type(old) and old.summary.size:
            new.posterior = old.posterior  # a label with no rows says nothing of the shared ones
        return new

    def labels(self, each: Parameter) -> Ints:
        """The position of each row's label, among those of an indexed parameter."""
        return self.indexes.codes(each)[self.cells]

    def draw(
        self,
        leaves: Set[str],
        count: int,
        rng: np.random.Generator,
        sample: Mapping[str, Floats] | None = None,
    ) -> dict[str, Floats]:
        """Joint draws of these leaves, shaped (count, 1), or (count, rows) if they are indexed.

        Whatever no row has touched is drawn from its prior, given what that rests on. The
        others are drawn from the belief, unless there is a `sample` of them already.
        """
        if self.model.prior.moving and self.whole is not self.inference:
            return Placed(self.whole, self.model, self.rows).draw(leaves, count, rng)
        indexes, parameters = self.indexes, self.indexes.parameters
        read = [each for each in parameters.values() if each.columns and each.name in leaves]
        wanted = {name: np.zeros(1, dtype=int) for name, p in parameters.items() if not p.columns}
        for each in read:
            for stem, labels in indexes.lineage(indexes.declared(each)).items():
                own = labels[self.labels(each)]
                wanted[stem] = np.union1d(wanted.get(stem, own), own)
        names = {stem: self._names(parameters[stem], at) for stem, at in wanted.items()}
        seen = dict(sample or self._seen([*chain(*names.values()), *sorted(leaves)], count, rng))
        tables: dict[str, Floats] = {}
        for each in (each for each in parameters.values() if each.name in wanted):
            table = np.array([seen.get(name, np.zeros(count)) for name in names[each.name]]).T
            if len(new := np.flatnonzero([name not in seen for name in names[each.name]])):
                lineage = indexes.lineage(each) if each.columns else {}
                given = {name: tables[name] for name in each.parents}
                for name in each.parents & lineage.keys():
                    labels = lineage[name][wanted[each.name][new]]
                    given[name] = given[name][:, np.searchsorted(wanted[name], labels)]
                table[:, new] = drawn(_proper(each), given, (count, len(new)), rng)
            tables[each.name] = table
        for each in read:
            stem = each.original or each.name
            seen[each.name] = tables[stem][:, np.searchsorted(wanted[stem], self.labels(each))].T
        return {
            name: np.atleast_2d(seen[name]).T if name in seen else tables[name] for name in leaves
        }

    def _names(self, each: Parameter, labels: Ints) -> list[str]:
        """What the belief calls the parameter for each of these labels, or "" if it is new."""
        old = self.inference
        if not (each.columns and isinstance(old, Hierarchy)):
            return [each.name]
        index, known = self.indexes.of(each), old.indexes.of(each)
        positions = np.full(len(index.labels), -1)
        for columns, codes in known.codes.items():
            positions[index.codes[columns][: len(codes)]] = codes
        names = [*known.names(each.name), ""]
        return [names[n] for n in positions[labels]]

    def _seen(self, names: list[str], count: int, rng: np.random.Generator) -> dict[str, Floats]:
        inference, parameters = self.inference, self.model.prior.parameters
        unread = not inference.summary.rows.any() and not self.model.prior.moving
        if unread and any(p.parents or p.columns for p in parameters):
            return {}
        if isinstance(inference, Eliminated):
            known = [name for name in dict.fromkeys(names) if name in inference.name_set]
            return inference.draw(count, rng, known)
        return inference.draw(count, rng)


def _proper(each: Parameter) -> Distribution:
    if not each.distribution.proper:
        raise InferenceError(
            f"Nothing can be drawn from an improper prior ({each.title} ~ {each.spelled}). "
            "Use a proper prior, or update the belief first."
        )
    return each.distribution


def drawn(
    law: Distribution, given: dict[str, Floats], shape: tuple[int, int], rng: np.random.Generator
) -> Floats:
    """One draw for each cell of a table, to whose `shape` the values of the leaves broadcast."""
    values = {name: np.broadcast_to(x, shape).ravel() for name, x in given.items()}
    return Known(law, values).draw(np.arange(shape[0] * shape[1]).reshape(shape), rng)
