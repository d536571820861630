"""The inner axes' marginals, as mixtures of their conditionals along the outermost axis.

That is far cheaper than integrating again with each axis outermost. It fails across a thin ridge,
where neighbouring conditionals do not overlap, and then says so.
"""

from dataclasses import replace

import numpy as np

from bayesfold.arrays import Floats, Ints, sums_by
from bayesfold.integrate.modes.search import Survey, locate
from bayesfold.integrate.problem import Goal, View
from bayesfold.integrate.quadrature.integrand import Integrand, Stations, middles
from bayesfold.integrate.quadrature.lattice import units
from bayesfold.integrate.quadrature.marginals import CurveLaw, Marginals
from bayesfold.integrate.quadrature.mixture import CurveMixture
from bayesfold.integrate.quadrature.slices import QUANTILE_FACTOR

MAX_ROUNDS, MAX_GROWTH = 8, 20  # of refinement, and in the number of nodes
BODY_LEVELS = np.array([0.025, 0.07, 0.17, 0.33, 0.5, 0.67, 0.83, 0.93, 0.975])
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
        at = middles(f.view.target, f.index, stations.u)
        fresh = (stations.shares > 1e-60) & (_places(known, at) < 0)
        u, source = np.unique(at[fresh], return_inverse=True)
        shares = sums_by(source, stations.shares[fresh])
        used, conditionals = _conditionals(f, u, shares, heaviest, tolerance)
        known |= {value: len(known) + n for n, value in enumerate(u[used].tolist())}
        place = _places(known, at)
        weights = sums_by(place + 1, stations.shares, len(known) + 1)[1:]
        cut = np.zeros_like(stations.errors(0 * stations.u), dtype=bool)
        for axis in list(laws):
            laws[axis] += [conditionals.law(axis)] if conditionals else []
            mixture = CurveMixture(laws[axis], weights)
            if not np.isfinite(mixture.sd):
                del laws[axis]
                continue
            law = mixture.law(tolerance / 2, f.goal.depth, f.view.work)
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
    at = np.append(np.clip(u, *f.cutoff.points[0, :, 0]), heaviest)
    view = f.view.take(np.zeros(len(at), dtype=int)).hold(f.index, at)
    survey = locate(view)
    values, widths = units(view, survey.best)
    squares = ((values - values[-1]) ** 2 + widths**2) / widths[-1] ** 2
    return view, survey, 1 + np.nan_to_num(squares[:-1]).sum(axis=1)


def _variances_exist(f: Integrand, heaviest: float) -> bool:
    """Whether the conditionals spread more slowly, far out, than their weight falls."""
    logs = np.log(_importance(f, f.cutoff.points.ravel(), heaviest)[2]).reshape(2, 3)
    return bool((f.tails.slope[0] + (logs[:, 0] - logs[:, 1]) / f.cutoff.step[0] < -0.3).all())


def _conditionals(
    f: Integrand, u: Floats, shares: Floats, heaviest: float, tolerance: float
) -> tuple[Ints, Marginals | None]:
    """Which nodes matter, and their slices, as accurate as their weight needs."""
    view, survey, importance = _importance(f, u, heaviest)
    used = np.flatnonzero(shares * importance > 15 * np.exp(-f.goal.depth))
    if not len(used):
        return used, None
    survey, room = survey.take(used), np.log(tolerance / (shares * importance)[used] / len(used))
    goal = Goal(tolerance, np.where(survey.best.converged, survey.best.log_masses + room, -np.inf))
    marginals = Marginals.of(view.take(used), replace(goal, depth=f.goal.depth), survey)
    return used, replace(marginals, log_shares=np.log(shares[used]))


def _errors(
    mixture: CurveMixture, law: CurveLaw, stations: Stations, place: Ints, tolerance: float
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
