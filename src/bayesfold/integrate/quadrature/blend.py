"""The inner axes' marginals, as mixtures of their conditionals along the outermost axis.

That is far cheaper than integrating again with each axis outermost. It fails across a thin ridge,
where neighbouring conditionals do not overlap, and then says so.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from bayesfold.arrays import Floats, Ints, sums_by
from bayesfold.integrate.modes.search import Survey, locate
from bayesfold.integrate.problem import Goal, View
from bayesfold.integrate.quadrature.integrand import Integrand, Stations
from bayesfold.integrate.quadrature.lattice import units
from bayesfold.integrate.quadrature.marginals import CurveLaw, Marginals
from bayesfold.integrate.quadrature.mixture import Mixture
from bayesfold.integrate.quadrature.slices import QUANTILE_FACTOR

MAX_ROUNDS, MAX_GROWTH = 8, 20  # of refinement, and in the number of nodes
SAME = 1e-8  # in widths
BODY_LEVELS = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.95])
TAIL_LEVELS = np.array([1e-3, 1e-6, 1e-9])
TAIL_ERROR = 0.1  # of a tail's own size: the bound is over ten times the error


def blend(stations: Stations, tolerance: float) -> dict[int, CurveLaw]:
    """The law of each inner axis for which a mixture is accurate. Each step gets `tolerance`."""
    f, first_size = stations.f, len(stations.u)
    found: dict[int, CurveLaw] = {}
    laws: dict[int, list[CurveLaw]] = {axis: [] for axis in f.view.free if axis != f.index}
    known: dict[float, int] = {}  # from a node's coordinate to its conditional's place in a mixture
    heaviest = stations.u[stations.shares.argmax()]
    for _ in range(MAX_ROUNDS if _variances_exist(f, heaviest) else 0):
        fresh = np.flatnonzero((stations.shares > 1e-60) & (_places(known, stations.u) < 0))
        u, count = stations.u[fresh], max(known.values(), default=-1) + 1
        used, source, conditionals = _conditionals(
            f, u, stations.shares[fresh], heaviest, tolerance
        )
        known |= zip(u[used].tolist(), (count + source).tolist(), strict=True)
        place = _places(known, stations.u)
        weights = sums_by(place + 1, stations.shares, max(known.values()) + 2)[1:]
        cut = np.zeros_like(stations.errors(0 * stations.u), dtype=bool)
        for axis in list(laws):
            laws[axis] += [conditionals.law(axis)] if conditionals else []
            mixture = Mixture(laws[axis], weights)
            if not np.isfinite(mixture.sd):
                del laws[axis]
                continue
            law = mixture.law(tolerance / 2, f.view.work)
            errors = _errors(mixture, law, stations, place, tolerance)
            if errors.sum() > 2 * tolerance:
                cut |= errors >= min(tolerance / 8, errors.max() / 10)
                continue
            del laws[axis]
            law.error = law.error + errors.sum()
            found |= {axis: law} if law.error[0] <= 3.5 * tolerance else {}
        if not laws or len(stations.u) > MAX_GROWTH * first_size:
            break
        stations = stations.refined(cut)
    return found


def _places(known: dict[float, int], u: Floats) -> Ints:
    return np.array([known.get(value, -1) for value in u.tolist()], dtype=int)


def _importance(f: Integrand, u: Floats, heaviest: float) -> tuple[View, Survey, Floats]:
    """The slices at `u`, their modes, and 1 plus each one's rough share in the inner variances."""
    at = np.append(np.clip(u, *f.horizon.points[0, :, 0]), heaviest)
    view = f.view.take(np.zeros(len(at), dtype=int)).hold(f.index, at)
    survey = locate(view)
    values, widths = units(view, survey.best)
    squares = ((values - values[-1]) ** 2 + widths**2) / widths[-1] ** 2
    return view, survey, 1 + np.nan_to_num(squares[:-1]).sum(axis=1)


def _variances_exist(f: Integrand, heaviest: float) -> bool:
    """Whether the conditionals spread more slowly, far out, than their weight falls."""
    logs = np.log(_importance(f, f.horizon.points.ravel(), heaviest)[2]).reshape(2, 3)
    return bool((f.tails.slope[0] + (logs[:, 0] - logs[:, 1]) / f.horizon.step[0] < -0.3).all())


def _conditionals(
    f: Integrand, u: Floats, shares: Floats, heaviest: float, tolerance: float
) -> tuple[Ints, Ints, Marginals | None]:
    """Which nodes matter, each one's slice, and the slices, as accurate as their weight needs."""
    view, survey, importance = _importance(f, u, heaviest)
    used = np.flatnonzero(shares * importance > 15 * np.exp(-f.goal.depth))
    if not len(used):
        return used, used, None
    # Between two jumps, as of a change point, the slices differ only by a factor.
    modes = survey.best.take(used)
    change = np.abs(np.diff(modes.points, axis=0)) + np.abs(np.diff(modes.widths, axis=0))
    same = (change < SAME * modes.widths[1:]).all(axis=1) & modes.converged[1:] & f.axis.rough
    new = np.append(True, ~same)
    source, survey = np.cumsum(new) - 1, survey.take(used[new])
    room = np.log(tolerance / sums_by(source, (shares * importance)[used]) / new.sum())
    goal = Goal(tolerance, np.where(survey.best.converged, survey.best.log_masses + room, -np.inf))
    marginals = Marginals.of(view.take(used[new]), replace(goal, depth=f.goal.depth), survey)
    return used, source, replace(marginals, log_shares=np.log(sums_by(source, shares[used])))


def _errors(
    mixture: Mixture, law: CurveLaw, stations: Stations, place: Ints, tolerance: float
) -> Floats:
    """By piece of the rule, the error of whichever figure has the most, in sds or the like."""
    far = TAIL_LEVELS[np.log(TAIL_LEVELS) > 7 - stations.f.goal.depth]
    levels = np.concatenate([BODY_LEVELS, far, 1 - far])
    x = law.quantile(np.zeros(len(levels), dtype=int), levels)
    tails = np.where(
        (levels > 0.5)[:, None], mixture.each(x, "tail", True), mixture.each(x, "tail", False)
    )
    factors = np.append(QUANTILE_FACTOR + 0 * BODY_LEVELS, np.tile(tolerance / TAIL_ERROR / far, 2))
    figures = [mixture.scores, mixture.sizes / 2, *(tails * factors[:, None])]
    return max((stations.errors(np.append(each, 0.0)[place]) for each in figures), key=np.sum)
