"""What is asked of a distribution, and how far each answer is from the truth.

A judge returns errors as multiples of what the promise allows, so anything over 1 is a miss.
"""

from collections import namedtuple

import numpy as np

from tests.battery.oracles import LEVELS

GAP_DENSITY = 0.1  # in 1 / sd. A quantile between peaks, with less, is judged in probability
SMOOTHED = 0.05  # "a few percent", for a density that is made from points

# `error` is in sds. `tail` is absolute, or 0 for 1% of its size. `shape` is for pdf, mode and hdi.
Allowed = namedtuple("Allowed", "error tail shape sampled")


def moments(truth, allowed, found):
    true = np.array([truth.mean(), truth.std()])
    absent = np.where(np.isfinite(found), np.inf, 0)
    return np.where(np.isfinite(true), abs(found - true) / truth.unit, absent) / allowed.error


def quantiles(truth, allowed, found, which=slice(None)):
    levels, true = LEVELS[which], truth.marks[3:-3][which]
    if truth.discrete:
        errors = np.maximum(levels - truth.cdf(found), truth.cdf(found - 0.5) - levels)
    else:
        (x, heights), here = truth.curve, truth.pdf(true)
        sides = [min(heights[x <= at].max(), heights[x >= at].max()) for at in true]
        gap = (here * truth.unit < GAP_DENSITY) & (2 * here < sides)
        errors = abs(found - true) / truth.unit
        errors = np.where(gap, np.fmin(errors, abs(truth.cdf(found) - levels)), errors)
    return errors / allowed.error / np.where(allowed.sampled & (abs(levels - 0.5) > 0.46), 2, 1)


def summary(truth, allowed, line):
    found = line["mean", "sd", "median", "low", "high"].to_numpy()[0]
    return np.r_[
        moments(truth, allowed, found[:2]), quantiles(truth, allowed, found[2:], [3, 0, 6])
    ]


def tails(truth, allowed, found):
    true = np.r_[truth.cdf(truth.marks[:3]), 1 - truth.cdf(truth.marks[-3:])]
    return abs(found - true) / (allowed.tail or np.maximum(0.01 * true, 1e-11))


def density(truth, allowed, found):
    x = truth.marks[5:8]
    underflows = (x == 0) & (not truth.discrete)
    true = np.where(underflows, found, truth.pdf(x))
    return abs(found - true) / np.maximum(true, GAP_DENSITY / truth.unit) / allowed.shape


def mode(truth, allowed, found):
    """It is near the highest point or, where peaks tie, as high as such a point would be."""
    steps = truth.unit * np.geomspace(1e-4, 1, 20)
    near = found + np.r_[0, -steps, steps]
    near = near.round() if truth.discrete else near
    x, heights = np.r_[near, truth.curve[0]], np.r_[truth.pdf(near), truth.curve[1]]
    drop = np.log(heights.max() / heights[0])
    drop = drop if allowed.shape >= SMOOTHED or truth.discrete else np.sqrt(2 * drop)
    return np.fmin(abs(x[heights.argmax()] - found) / truth.unit, drop) / allowed.shape


def hdi(truth, allowed, found):
    """It holds 90%, and nothing outside is denser than anything inside, give or take a margin."""
    ends, margin = np.ravel(found), 0.5 if truth.discrete else allowed.shape * truth.unit / 2
    outward = np.tile([-margin, margin], len(found))
    wide, narrow = (np.diff(truth.cdf(ends + step))[::2].sum() for step in (outward, -outward))
    near = np.r_[ends - 2 * outward, ends + 2 * outward]
    x, heights = np.r_[near, truth.curve[0]], np.r_[truth.pdf(near), truth.curve[1]]
    inside, clear = np.searchsorted(ends, x) % 2 == 1, abs(x[:, None] - ends).min(axis=1) > margin
    gaps = truth.pdf((ends[1:-1:2] + ends[2::2]) / 2) if len(found) > 1 else []
    highest = np.max([0, *heights[clear & ~inside], *gaps])
    lowest = heights[clear & inside].min(initial=np.inf)
    return np.array([0.9 - wide, narrow - 0.9, highest / lowest - 1]) / allowed.shape


def _tails(found, marks):
    return np.r_[found.cdf(marks[:3]), found.sf(marks[-3:])]


QUESTIONS = {
    "moments": (lambda found, marks: np.array([found.mean(), found.std()]), moments),
    "quantiles": (lambda found, marks: found.ppf(LEVELS), quantiles),
    "tails": (_tails, tails),
    "density": (lambda found, x: (found.pmf if found.discrete else found.pdf)(x[5:8]), density),
    "mode": (lambda found, marks: found.mode(), mode),
    "hdi": (lambda found, marks: found.hdi(0.9), hdi),
}
