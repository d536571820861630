"""A proposal for a density that is far from Normal along one axis alone.

The spread of some effects is such an axis. Held at each of several values, it leaves the others
nearly Normal. A chain of narrow bells then fits at a fraction of the cost of finding a shape by
trial, and it reaches into a funnel's neck, where no trial would.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.integrate.modes.newton import Modes, newton
from bayesfold.integrate.problem import View
from bayesfold.integrate.sampling.adaptation import Trial, tried
from bayesfold.integrate.sampling.importance import log_density, natural
from bayesfold.integrate.sampling.proposal import NOWHERE, Bell, Proposal
from bayesfold.integrate.weighted_points import REPLICATES, WeightedPoints, quasi_uniforms
from bayesfold.laws.axes import Axis

DEAR = 1_000.0  # nanoseconds a point, from which a chain's many bells add little to the cost
NEARLY_NORMAL, ROUGHLY_NORMAL = 0.02, 1.0  # with less mismatch, a dear or cheap density needs none
TRIAL_POINTS, FITTING = 512, 0.1  # a chain with less mismatch than this is always good enough
GAIN, WORST = 10.0, 1.0  # so is one that fits this many times better than the start, up to a limit
LEADS = 3  # bounded axes to try
SCOUTS = 3 * np.sinh(np.linspace(-3, 3, 61))  # in widths from the mode
LAYINGS = 6  # attempts to find where a chain should begin and end
DEPTH = 13.0  # e-folds, of the variance's integrand, that the chain spans
FEWEST_BELLS, MOST_BELLS = 32, 96  # each adds to the cost of every point
STEP_GROWTH = 0.7  # in log volume over root rank, from bell to bell: more would blur the widths
OVERLAP = 0.65  # a bell's width over their spacing: the chain then ripples by under 0.1%
SHARPENINGS = 8  # rounds that undo the blur of the bells' own width
CLOUD_POWERS = (6, 7, 8, 9)  # each replicate of a small cloud has 2 ** power points


class Chain(Proposal):
    """Its core alone reaches as far as the variance does."""


def chains(
    view: View, start: Bell, weight_variance: float, allowed: float, rng: np.random.Generator
) -> Iterator[Trial]:
    """Chains that improve on a `weight_variance`. Each follows one ridge from `start`, and no
    other."""
    deadline = view.work.spent + allowed
    needless = weight_variance < (NEARLY_NORMAL if view.target.cost >= DEAR else ROUGHLY_NORMAL)
    if needless or not view.smooth or len(view.free) < 2:
        return
    for lead in [n for n in view.target.nesting if not view.axes[n].linear][:LEADS]:
        if view.work.spent > deadline or (links := _links(view, start, lead)) is None:
            continue
        trial = tried(view, _chain(links, lead), rng, TRIAL_POINTS)
        if FITTING < trial.drawn.weight_variance < weight_variance / GAIN:
            trial = tried(view, _chain(_centred(view, links, lead, rng), lead), rng, TRIAL_POINTS)
        if trial.drawn.weight_variance < np.clip(weight_variance / GAIN, FITTING, WORST):
            yield trial


def _links(view: View, start: Bell, lead: int) -> Modes | None:
    """The other axes' peaks, at even steps over all of the lead axis that matters.

    The points have every axis, and the frames all but the lead. None if the climbs fail.
    """
    axis, rest = view.axes[lead], np.delete(np.arange(len(view.free)), lead)
    # The first guess is a straight line, though a funnel's mass may lie far from its peak.
    along = start.directions[lead]
    points = view.clip(start.centre[:, None] + np.outer(start.frame @ along, SCOUTS)).T
    factors = np.tile(start.frame[rest] @ np.linalg.svd([along])[2][1:].T, (len(points), 1, 1))
    (low, high), count = _ends(axis, points[:, lead], view(points.T[None])[0]), FEWEST_BELLS
    for _ in range(LAYINGS):
        u = np.linspace(max(low, axis.reach[0]), min(high, axis.reach[1]), count)
        factors = factors[np.abs(u[:, None] - points[:, lead]).argmin(axis=1)]
        points = np.column_stack([np.interp(u, points[:, lead], line) for line in points.T])
        held = _held(view, lead, u)
        heights = held(points[:, rest, None])[:, 0]
        found = newton(held, Modes(points[:, rest], factors, heights, np.zeros(count, dtype=bool)))
        if not found.converged.all():
            return None
        points[:, rest], points[:, lead], factors = found.points, u, found.factors
        low, high = _ends(axis, u, found.log_masses)
        growth = np.abs(np.diff(found.log_volumes)).sum() / len(rest) ** 0.5
        count = int(np.clip(growth / STEP_GROWTH, FEWEST_BELLS, MOST_BELLS))
        spanned = max(u[0] - low, high - u[-1]) < 2 * (u[1] - u[0]) and high - low > np.ptp(u) / 2
        if spanned and count < 1.2 * len(u):  # a few more bells are not worth another laying
            return replace(found, points=points)
    return None


def _held(view: View, lead: int, u: Floats) -> View:
    return view.take(np.zeros(len(u), dtype=int)).hold(lead, u)


def _centred(view: View, links: Modes, lead: int, rng: np.random.Generator) -> Modes:
    """The links, moved from their peaks to their means, as weighted points show them."""
    points, rest = links.points.copy(), np.delete(np.arange(len(view.free)), lead)
    scores = rng.normal(size=(len(rest), TRIAL_POINTS))
    offsets = links.factors @ scores
    logs = _held(view, lead, points[:, lead])(points[:, rest, None] + offsets)
    logs = np.fmax(logs, NOWHERE) + (scores**2).sum(axis=0) / 2
    pulls = special.softmax(logs, axis=1) - 1 / TRIAL_POINTS
    points[:, rest] += np.einsum("lan,ln->la", offsets, pulls)
    return replace(links, points=points, values=special.logsumexp(logs, axis=1))


def _ends(axis: Axis, u: Floats, log_masses: Floats) -> tuple[float, float]:
    """The range that matters, judged at rising coordinates `u`. It may reach beyond them."""
    logs, x = np.fmax(log_masses - np.fmax.reduce(log_masses), -np.inf), axis.natural(u)
    shares = special.softmax(logs + np.log(np.gradient(u)))
    squares = (x - shares @ x) ** 2
    heights = DEPTH + logs + np.log1p(squares / (shares @ squares + 1e-300))
    matter = np.flatnonzero(~(heights < 0))  # NaN matters, until it is known not to
    ends = u[np.clip(matter[[0, -1]] + [-1, 1], 0, len(u) - 1)]
    # An end that still matters moves out to where its slope leads, by at most the whole range.
    last, falls = heights[[0, -1]], (heights[[1, -2]] - heights[[0, -1]]) / np.diff(u)[[0, -1]]
    beyond = np.where(last > 0, np.fmin(last / np.maximum(falls, 0), np.ptp(u)), 0)
    return ends[0] - beyond[0], ends[1] + beyond[1]


def _chain(links: Modes, lead: int) -> Chain:
    count, dimensions = links.points.shape
    rest, factors = (
        np.delete(np.arange(dimensions), lead),
        np.zeros((count, dimensions, dimensions)),
    )
    # Frames that turn alike from bell to bell keep quasi-random points evenly spread.
    triangles = np.linalg.qr(links.factors.mT).R.mT
    factors[:, rest[:, None], rest] = triangles * np.sign(triangles.diagonal(0, 1, 2))[:, None]
    factors[:, :, lead] = OVERLAP * np.gradient(links.points, axis=0)
    wanted = masses = np.exp(np.maximum(links.log_masses - links.log_masses.max(), -3 * DEPTH))
    blur = np.exp(-(((np.arange(count) - np.arange(count)[:, None]) / OVERLAP) ** 2) / 2)
    for _ in range(SHARPENINGS):
        masses = masses * wanted / (blur @ masses)
    bells = tuple(Bell(*each) for each in zip(links.points, factors, strict=True))
    return Chain(bells, masses / masses.sum())


def small_clouds(
    view: View, proposal: Proposal, weight_variance: float
) -> Iterator[WeightedPoints]:
    """For a dear density, from the core of a chain that fits: heavy tails only scramble them."""
    fits = weight_variance < FITTING and view.target.cost >= DEAR
    for power in CLOUD_POWERS if fits and isinstance(proposal, Chain) else ():
        uniforms, replicate = quasi_uniforms(proposal.dimensions + 1, power)
        picks = np.searchsorted(np.cumsum(proposal.shares)[:-1], uniforms[0])
        factors = np.array([bell.frame for bell in proposal.bells])[picks]
        scores = special.ndtri(uniforms[1:])
        points = proposal.centres[:, picks] + np.einsum("nab,bn->an", factors, scores)
        logs = np.fmax(log_density(view, points) - proposal.log_densities(points)[0], -np.inf)
        yield WeightedPoints(natural(view, points), logs, replicate, REPLICATES)
