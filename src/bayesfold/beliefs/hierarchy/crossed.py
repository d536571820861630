"""Several indexed parameters: one scalar parameter a label, and then the ordinary methods."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.beliefs.hierarchy.indexed import Hierarchy
from bayesfold.beliefs.hierarchy.standard import Restored, standardised
from bayesfold.beliefs.methods import integrate_target
from bayesfold.eliminate.names import Indexes, written_out
from bayesfold.errors import InferenceError
from bayesfold.integrate.modes.search import locate
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import CALL_POINTS, MAX_AXES, View, Work
from bayesfold.integrate.sampling.solve import HEADROOM, MAX_BLACK_BOX
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.laws.law import Law
from bayesfold.model.distributions import Distribution
from bayesfold.model.expression import ZERO, Expr, call, column, parameter, substitute, total
from bayesfold.model.functions import equal, where
from bayesfold.model.model import Model
from bayesfold.model.program import Program
from bayesfold.observations.loglik import GROUP, log_likelihood
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Rows, Summary
from bayesfold.progress import progress
from bayesfold.questions.averages import WORST_ERROR, Averager
from bayesfold.threads import quietly

STEP = 0.1  # in widths, to measure a curvature


class Crossed(Hierarchy):
    """`declared` is the model as it was typed. `model` has the scalar parameters instead.

    There an indexed leaf is a definition, which picks a scalar by a column of positions.
    """

    def __init__(self, model: Model, plan: Plan, summary: Summary, tol: float | None) -> None:
        super().__init__(model, plan, summary, tol)
        if len(self.names) > MAX_BLACK_BOX:
            titles = " and ".join(each.title for each in self.indexed.values())
            raise InferenceError(
                f"{titles} make {len(self.names):,} parameters with the shared ones, and the limit "
                f"for this model is {MAX_BLACK_BOX}. There is none for effects with Normal or "
                "StudentT priors that add up to one linear predictor, under rows without heavy "
                "tails, and whose spreads the rows pin down. Otherwise use PyMC, NumPyro or Stan."
            )
        scalars = [
            written_out(each, leaves)
            for stem, each in self.indexed.items()
            for leaves in self._lineages(stem)
        ]
        self.read = [each for each in model.prior.parameters if each.columns]
        picks = {
            parameter(each.name): total(
                equal(_position(each.name), n) * member
                for n, member in enumerate(self.members(each.original or each.name))
            )
            for each in self.read
        }
        names = {name: substitute(value, picks) for name, value in model.prior.names.items()}
        names |= {leaf.value: pick for leaf, pick in picks.items()}
        prior = replace(model.prior, parameters=(*self.plain, *scalars), names=names)
        self.model = replace(model, prior=prior)

    def members(self, stem: str) -> list[Expr]:
        return [parameter(name) for name in self.index_of(stem).names(stem)]

    def _lineages(self, stem: str) -> list[dict[Expr, Expr]]:
        """For each label: from this leaf and those that its prior reads, to their scalars."""
        lineage = self.indexes.lineage(self.indexed[stem])
        members = {name: self.members(name) for name in lineage}
        return [
            {parameter(name): members[name][labels[n]] for name, labels in lineage.items()}
            for n in range(len(members[stem]))
        ]

    @cached_property
    def target(self) -> ModelTarget:
        return _CellsTarget(self, self.model, {})

    def solve(self) -> Posterior:
        """Scores suit groups with little data each. Where they fail, natural values may do."""
        prior, values = standardised(self.model.prior, len(self.plain), np.zeros(len(self.names)))
        limit = HEADROOM * min(self.tol or WORST_ERROR, WORST_ERROR)
        with progress("Integrating") as report:
            if values and len(self.names) > MAX_AXES:
                pilot = _CellsTarget(self, replace(self.model, prior=prior), values)
                prior, values = standardised(self.model.prior, len(self.plain), pilot.precisions())
                target = _CellsTarget(self, replace(self.model, prior=prior), values)
                scores = integrate_target(target, self.tol, report)
                if not scores.failures and scores.first_error[0] <= limit:
                    return Restored(scores, self.model.prior, values, limit)
            return integrate_target(self.target, self.tol, report)

    @cached_property
    def averager(self) -> Averager:
        """Where scores were sampled, `target` has the funnel, and is no guide to the tails."""
        posterior = self.posterior
        return posterior.averager if isinstance(posterior, Restored) else super().averager

    def predictive(self, law: Distribution, rows: Rows) -> Law:
        wider, cells = self.widened(rows)
        indexes = Indexes(self.declared, wider.labels)
        if any(indexes.size(index) > self.indexes.size(index) for index in indexes):
            return Crossed(self.declared, self.plan, wider, self.tol).predictive(law, rows)
        picks = {
            _position(each.name).value: indexes.codes(each)[cells].astype(float)
            for each in self.read
        }
        return super().predictive(law, replace(rows, values={**rows.values, **picks}))


def _position(stem: str) -> Expr:
    return column(f"#position of {stem}")


class _CellsTarget(ModelTarget):
    """The likelihood is a sum over the combinations of labels, which are the summary's lines."""

    def __init__(self, crossed: Crossed, model: Model, values: Mapping[Expr, Expr]) -> None:
        self._natural = [values.get(leaf, leaf) for leaf in map(parameter, crossed.names)]
        self._crossed, plan, summary = crossed, crossed.plan, crossed.summary
        cells = log_likelihood(plan, summary)
        self._cell = Program(crossed.declared.inline(where(cells.holds, cells.varying, -math.inf)))
        first = summary.part(np.arange(1)) if summary.size else Summary.empty(plan)
        super().__init__(model, plan, first)  # that line only suggests where to search
        self.cost *= 1 + summary.size / 2
        self.differentiable = False

    def rows(self) -> None:
        return None

    @property
    def log_likelihood(self) -> Expr:
        return call(self._sum, *self._natural) if self._crossed.summary.size else ZERO

    @quietly
    def precisions(self) -> Floats:
        """The log-likelihood's curvature along each natural value, near the mode. At least 0."""
        if not self._crossed.summary.size:
            return np.zeros(len(self.axes))
        mode = locate(View.of(self, Work())).best
        around = mode.points[0, :, None] + STEP * np.hstack([0 * mode.points.T, mode.factors[0]])
        given = {axis.name: axis.natural(u) for axis, u in zip(self.axes, around, strict=True)}
        natural = np.array(Program(*self._natural)(given))
        centre, steps = natural[:, :1], np.diag(np.ptp(natural, axis=1))
        here, ahead, behind = (self._sum(*centre + side * steps) for side in (0, 1, -1))
        bends = (2 * here - ahead - behind) / steps.diagonal() ** 2
        return np.asarray(np.maximum(np.nan_to_num(bends, posinf=0), 0))

    def _sum(self, *arrays: Any) -> Any:
        crossed, size = self._crossed, self._crossed.summary.size
        table = np.array(np.broadcast_arrays(*arrays))
        points, step = table.reshape(len(table), -1), max(1, CALL_POINTS // size)
        found = np.empty(points.shape[1])
        for start in range(0, len(found), step):
            part, line = points[:, start : start + step], len(crossed.plain)
            values: dict[str, Any] = dict(zip(crossed.names[:line], part[:line, None], strict=True))
            for each in crossed.read:
                stem = each.original or each.name
                first = crossed.names.index(crossed.members(stem)[0].value)
                values[each.name] = part[first + crossed.indexes.codes(each)]
            [cells] = self._cell(values | {GROUP.value: np.arange(size)[:, None]})
            found[start : start + step] = np.broadcast_to(cells, (size, part.shape[1])).sum(axis=0)
        return found.reshape(table.shape[1:])
