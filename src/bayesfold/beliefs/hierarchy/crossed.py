"""Several indexed parameters: one scalar parameter a label, and then the ordinary methods."""

from __future__ import annotations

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
from bayesfold.eliminate.names import written_out
from bayesfold.errors import DataError, InferenceError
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
from bayesfold.observations.labels import positions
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
                f"{titles} make {len(self.names):,} parameters with the shared ones, and with "
                f"several indexed parameters the limit is {MAX_BLACK_BOX}. Keep one of them, "
                "which may have any number of labels, or merge labels."
            )
        scalars = [
            written_out(each, leaves)
            for stem, each in self.indexed.items()
            for leaves in self._lineages(stem)
        ]
        picks = {
            parameter(stem): total(
                equal(_position(stem), n) * each for n, each in enumerate(self.members(stem))
            )
            for stem in self.indexed
        }
        names = {name: substitute(value, picks) for name, value in model.prior.names.items()}
        names |= {leaf.value: pick for leaf, pick in picks.items()}
        prior = replace(model.prior, parameters=(*self.shared, *scalars), names=names)
        self.model = replace(model, prior=prior)

    def members(self, stem: str) -> list[Expr]:
        return [parameter(name) for name in self.index_of(stem).names(stem)]

    def _lineages(self, stem: str) -> list[dict[Expr, Expr]]:
        """For each label: from this leaf and those that its prior reads, to their scalars."""
        each, index = self.indexed[stem], self.index_of(stem)
        found = [{parameter(stem): member} for member in self.members(stem)]
        for parent in sorted(self.parents(each)):
            pairs, members = (
                np.unique([index.codes, self.index_of(parent).codes], axis=1),
                self.members(parent),
            )
            if pairs.shape[1] > len(found):
                label = index.labels[int(pairs[0, (np.diff(pairs[0]) == 0).argmax()])]
                raise DataError(
                    f"{each.place}: {each.title} depends on {self.indexed[parent].title}, but "
                    f"{each.index} {label!r} occurs with more than one "
                    f"{self.indexed[parent].index}. Give each a label of its own."
                )
            for leaves, position in zip(found, pairs[1], strict=True):
                leaves[parameter(parent)] = members[position]
        return found

    @cached_property
    def target(self) -> ModelTarget:
        return _CellsTarget(self, self.model, {})

    def solve(self) -> Posterior:
        """Scores suit groups with little data each. Where they fail, natural values may do."""
        prior, values = standardised(self.model.prior, len(self.shared), np.zeros(len(self.names)))
        limit = HEADROOM * min(self.tol or WORST_ERROR, WORST_ERROR)
        with progress("Integrating") as report:
            if values and len(self.names) > MAX_AXES:
                pilot = _CellsTarget(self, replace(self.model, prior=prior), values)
                prior, values = standardised(self.model.prior, len(self.shared), pilot.precisions())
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
        assert rows.labels is not None
        assert rows.groups is not None
        codes = {
            name: positions(rows.labels[name], index.labels)[rows.groups]
            for name, index in self.indexes.items()
        }
        if new := [each for each in self.indexed.values() if (codes[each.index or ""] < 0).any()]:
            for each in new:
                self.refuse_improper(each)
            wider = self.summary.merged(Summary.empty(self.plan, rows.labels))
            return Crossed(self.declared, self.plan, wider, self.tol).predictive(law, rows)
        picks = {
            _position(stem).value: codes[each.index or ""] for stem, each in self.indexed.items()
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
            part, line = points[:, start : start + step], len(crossed.shared)
            values: dict[str, Any] = dict(zip(crossed.names[:line], part[:line, None], strict=True))
            for stem in crossed.indexed:
                index = crossed.index_of(stem)
                values[stem], line = part[line + index.codes], line + len(index.labels)
            [cells] = self._cell(values | {GROUP.value: np.arange(size)[:, None]})
            found[start : start + step] = np.broadcast_to(cells, (size, part.shape[1])).sum(axis=0)
        return found.reshape(table.shape[1:])
