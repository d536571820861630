"""Posteriors over parameters that are all discrete, by listing every combination."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.errors import InferenceError, ModelError
from bayesfold.integrate.finite import Update
from bayesfold.integrate.posterior import Posterior
from bayesfold.integrate.problem import CALL_POINTS, Work
from bayesfold.integrate.refusals import impossible
from bayesfold.integrate.targets.target import ModelTarget
from bayesfold.integrate.weighted_points import WeightedPoints
from bayesfold.laws.axes import Axis
from bayesfold.laws.known import atoms
from bayesfold.laws.law import Law
from bayesfold.model.builder import MAX_CELLS
from bayesfold.model.expression import Expr
from bayesfold.model.program import Program
from bayesfold.observations.loglik import GROUP
from bayesfold.threads import quietly


def cell_count(axes: Sequence[Axis]) -> float:
    """How many combinations there are: infinite unless every axis is finite and discrete."""
    finite = all(axis.discrete and math.isfinite(axis.high - axis.low) for axis in axes)
    return math.prod(axis.reach[1] - axis.reach[0] + 1 for axis in axes) if finite else math.inf


def all_cells(axes: Sequence[Axis]) -> Floats:
    """(axes, cells) natural values, the last axis running fastest."""
    if (count := cell_count(axes)) > MAX_CELLS:
        names = ", ".join(axis.name for axis in axes if cell_count([axis]) == math.inf)
        size = f"{names} can take endless values" if names else f"there are {count:,.0f} hypotheses"
        raise ModelError(
            f"A table holds up to {MAX_CELLS:,} hypotheses, but {size}. "
            "Use discretize (--slices on the command line), or a narrower discrete prior."
        )
    each = [axis.natural(np.arange(axis.reach[0], axis.reach[1] + 1)) for axis in axes]
    return np.array(np.meshgrid(*each, indexing="ij")).reshape(len(axes), int(count))


def at_cells(expression: Expr, target: ModelTarget, cells: Floats, work: Work) -> Floats:
    program, found = Program(expression), np.empty(cells.shape[1])
    for start in range(0, len(found), CALL_POINTS):
        part = cells[:, start : start + CALL_POINTS]
        work.charge(part.shape[1], target.cost)
        values = dict(zip(target.model.names, part, strict=True))
        found[start : start + CALL_POINTS] = program(values | {GROUP.value: 0})[0]
    return found


class Enumerated(Posterior):
    method = "exact"

    @quietly
    def __init__(self, target: ModelTarget, work: Work) -> None:
        self.axes, self.dimensions, self.work = target.axes, len(target.axes), work
        self.cells = all_cells(target.axes)
        prior = at_cells(target.log_prior, target, self.cells, work)
        self.update = Update(prior, at_cells(target.log_likelihood, target, self.cells, work))
        self.log_mass = np.array([self.update.log_evidence])
        if self.log_mass[0] == -np.inf:
            self.failures = {0: impossible(", ".join(target.model.names))}
        elif not np.isfinite(self.log_mass[0]):
            cell = self.cells[:, (~(self.update.log_numerator < np.inf)).argmax()]
            point = ", ".join(f"{a.name} = {x:.6g}" for a, x in zip(self.axes, cell, strict=True))
            raise InferenceError(
                f"The likelihood is undefined at {point}. Leave that value out of the prior."
            )

    @property
    def evaluations(self) -> int:
        return int(self.cells.shape[1])

    def error(self) -> Floats:
        return np.array([self.update.error])

    @cached_property
    def _points(self) -> WeightedPoints:
        return WeightedPoints(
            self.cells, self.update.log_posterior, np.zeros(self.evaluations, dtype=int), 1
        )

    def marginal(self, axis: int) -> Law:
        return atoms(self.cells[axis], self._points.weights)

    def transport(self, uniforms: Floats) -> tuple[Floats, Floats]:
        picks = np.searchsorted(np.cumsum(self._points.weights)[:-1], uniforms[:1].sum(axis=0))
        return self.cells[:, picks], np.zeros(uniforms.shape[1])

    def point_sets(self) -> Iterator[WeightedPoints]:
        yield self._points
