"""Polynomials that stand in for a costly log density around its modes.

With many rows the log density is nearly quadratic, so a low degree matches it to many digits. A
hundred passes over the rows then serve for the lattice, the marginals and every later question.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from bayesfold.arrays import Floats, Ints
from bayesfold.integrate.modes.newton import Modes
from bayesfold.integrate.problem import Shape, Target, View

RADIUS = 10.5  # in widths: past the outermost node of a lattice for the farthest tails
DEGREES = (4, 5, 6, 8, 10)
POINTS_FOR_EACH_TERM, BOUNDARY_POINTS = 2, 4  # the second is for each axis
TERM_COST = 2.0  # nanoseconds for one term at one point
LEAST_GAIN, LEAST_COST = 5.0, 2_000.0  # a point must cost this many times a polynomial's, and this
MISFIT_GROWTH = 0.25  # the misfit may grow by this power of the density's fall
MISFIT_DEPTH = 44.0  # e-folds, past which it may grow no more
ERROR_FACTOR = 2.0  # from the worst misfit to a bound on the error that it leaves in any figure
SHARE = 0.125  # of the tolerance, for the polynomials
NOISE_FACTOR = 8.0  # rounding alone leaves misfits of up to this many times its own size
HOPELESS = 0.01  # a misfit that higher degrees will not mend
BLOCK = 2_048  # points whose terms are held at once


@cache
def _powers(dimensions: int, degree: int) -> Ints:
    every = itertools.product(range(degree + 1), repeat=dimensions)
    return np.array([each for each in every if sum(each) <= degree]).T


def _bases(z: Floats, degree: int) -> Floats:
    """(axes, points) to (axes, degree + 1, points)."""
    return np.asarray(np.polynomial.hermite_e.hermevander(z / 2, degree).mT)


def _terms(z: Floats, degree: int) -> Floats:
    """(axes, points) to (terms, points)."""
    bases, powers = _bases(z, degree), _powers(len(z), degree)
    terms = bases[0][powers[0]]
    for basis, each in zip(bases[1:], powers[1:], strict=True):
        terms *= basis[each]
    return np.asarray(terms)


@dataclass(frozen=True)
class _Design:
    """Points `z`, in widths from a mode, and the least-squares fit to values there.

    Each degree's points begin with those of the degree before.
    """

    z: Floats
    to_coefficients: Floats
    to_misfits: Floats  # each point's misfit when it is left out of the fit


@cache
def _design(dimensions: int, degree: int) -> _Design:
    lower = [each for each in DEGREES if each < degree]
    rng = np.random.default_rng(degree)
    z = _design(dimensions, lower[-1]).z if lower else np.empty((dimensions, 0))
    boundary = 0 if lower else BOUNDARY_POINTS * dimensions
    count = (
        POINTS_FOR_EACH_TERM * _powers(dimensions, degree).shape[1] + BOUNDARY_POINTS * dimensions
    )
    more = rng.normal(size=(dimensions, count - z.shape[1]))
    levels = (np.arange(more.shape[1] - boundary) + 0.5) / (more.shape[1] - boundary)
    radii = np.append(np.full(boundary, RADIUS), (3 + 0.7 * degree) * levels ** (1.3 / dimensions))
    z = np.hstack([z, more / np.linalg.norm(more, axis=0) * radii])
    weights = np.exp(-MISFIT_GROWTH * np.minimum((z**2).sum(axis=0) / 2, MISFIT_DEPTH))
    q, r = np.linalg.qr((_terms(z, degree) * weights).T)
    leftover = np.eye(count) - q @ q.T
    misfits = leftover * weights / (np.diag(leftover) * weights)[:, None]
    return _Design(z, np.linalg.solve(r, q.T * weights), misfits)


@dataclass(frozen=True)
class _Polynomial:
    """Around one mode. `error` bounds what it does to any figure, with the rounding there."""

    centre: Floats
    whitener: Floats
    top: float
    terms: int
    coefficients: Floats  # one dimension for each axis's power
    error: float

    def __call__(self, z: Floats) -> Floats:
        rest, count = np.empty(z.shape[1]), len(self.coefficients)
        for block in (slice(start, start + BLOCK) for start in range(0, z.shape[1], BLOCK)):
            *others, last = _bases(z[:, block], count - 1)
            sums = self.coefficients.reshape(-1, count) @ last
            for basis in others[::-1]:
                sums = np.einsum("akn,kn->an", sums.reshape(-1, *basis.shape), basis)
            rest[block] = sums[0]
        return np.asarray(self.top + (rest - (z**2).sum(axis=0) / 2))


def _fitted(view: View, mode: Modes, tolerance: float) -> _Polynomial | None:
    """Raise the degree until the fit is good, hopeless, or no longer much cheaper."""
    dimensions, top, logs = len(view.free), float(mode.values[0]), np.empty(0)
    noise = view.rounding(mode.points)[0]
    for degree in DEGREES:
        if LEAST_GAIN * TERM_COST * math.comb(degree + dimensions, degree) > view.target.cost:
            break
        design = _design(dimensions, degree)
        points = mode.points[..., None] + mode.factors @ design.z[:, len(logs) :]
        if (view.clip(points) != points).any():
            break
        logs = np.append(logs, view(points)[0] - top)
        rest = logs + (design.z**2).sum(axis=0) / 2
        weights = np.exp(MISFIT_GROWTH * np.maximum(logs, -MISFIT_DEPTH))
        error = ERROR_FACTOR * np.abs(design.to_misfits @ rest * weights).max()
        if error <= max(SHARE * tolerance, NOISE_FACTOR * noise):
            powers, table = _powers(dimensions, degree), np.zeros([degree + 1] * dimensions)
            table[tuple(powers)], whitener = (
                design.to_coefficients @ rest,
                np.linalg.inv(mode.factors[0]),
            )
            return _Polynomial(mode.points.T, whitener, top, powers.shape[1], table, error + noise)
        if not error < HOPELESS:
            break
    return None


class Surrogate(Target):
    """The one member of `view`, with a polynomial in its place within RADIUS of each mode."""

    def __init__(self, view: View, polynomials: Sequence[_Polynomial]) -> None:
        whole = view.target
        self.view, self.polynomials, self.axes = view, polynomials, whole.axes
        self.nesting, self.delicate = whole.nesting, whole.delicate
        self.cost = TERM_COST * max(each.terms for each in polynomials)

    @classmethod
    def of(cls, view: View, modes: Modes, tolerance: float) -> Surrogate | None:
        """For a view of one member, if it is costly and the first of `modes` has a good fit."""
        if view.target.cost < LEAST_COST or view.target.constrained:
            return None
        found = []
        for n in range(len(modes.values)):
            if polynomial := _fitted(view, modes.take(slice(n, n + 1)), tolerance):
                found.append(polynomial)
            elif not found:
                break
        return cls(view, found) if found else None

    def log_density(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        shape = len(members), max(u.shape[1] for u in coordinates)
        points = np.array([np.broadcast_to(u, shape).ravel() for u in coordinates])
        values, far = np.empty(points.shape[1]), np.arange(points.shape[1])
        for polynomial in self.polynomials:
            z = polynomial.whitener @ (points[:, far] - polynomial.centre)
            if (near := (z**2).sum(axis=0) < RADIUS**2).any():
                values[far[near]], far = polynomial(z[:, near]), far[~near]
        if len(far):
            whole = self.view.target
            self.view.work.spent += len(far) * whole.cost
            values[far] = whole.log_density(self.view.members, list(points[:, None, far]))[0]
        return values.reshape(shape)

    def rounding(self, members: Ints, coordinates: Sequence[Floats]) -> Floats:
        """The misfit counts as noise, half of which goes into every stated error."""
        return np.full((len(members), 1), 2 * max(each.error for each in self.polynomials))

    def shape(self, free: tuple[int, ...]) -> Shape:
        return self.view.target.shape(free)

    def starts(self, members: Ints) -> Floats:
        return self.view.target.starts(self.view.members)

    def subsample(self) -> Target:
        return self.view.target.subsample()
