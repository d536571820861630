"""Joint contours for pairs of parameters."""

import itertools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from bayesfold.arrays import Floats
from bayesfold.beliefs.belief import Belief
from bayesfold.beliefs.marginal import checked_level
from bayesfold.beliefs.questions import expression_of
from bayesfold.errors import ModelError
from bayesfold.model.dates import is_date
from bayesfold.model.program import evaluate
from bayesfold.report.canvas import POSTERIOR, legend, name_axis, panels, percent
from bayesfold.report.densities import window

DRAWS = 20_000  # these place a contour's probability to about 0.003
CELLS = 120  # along each side
SMOOTHING = 3.0  # cells, for a density that is estimated from draws
DOTS = 2_000
OPACITY = 0.25  # of each region; they lie on top of each other


def plot_joint(
    belief: Belief, *names: str, levels: Sequence[float] = (0.5, 0.8, 0.95), ax: Axes | None = None
) -> Figure:
    """The smallest regions that hold each level of probability, for every pair of names."""
    names = names or belief.parameters
    if len(set(names)) < max(len(names), 2):
        raise ModelError("A joint plot needs two or more different parameters or expressions.")
    levels = sorted(set(map(checked_level, levels)), reverse=True)
    pairs = list(itertools.combinations(names, 2))
    figure, axes = panels(len(pairs), ax, height=3.6)
    sample = {column.name: column.to_numpy() for column in belief.sample(DRAWS, rng=0)}
    draws = {
        n: evaluate(expression_of(belief.inference, n), sample) + np.zeros(DRAWS) for n in names
    }
    for pair, panel in zip(pairs, axes, strict=True):
        points = np.array([draws[name] for name in pair])
        flat = not np.ptp(points, axis=1).all() or abs(np.corrcoef(points)[0, 1]) > 1 - 1e-9
        if flat or any(belief[name].discrete for name in pair):
            _dots(panel, points)
        else:
            _contours(panel, belief, pair, points, levels)
        for axis, name in zip((panel.xaxis, panel.yaxis), pair, strict=True):
            name_axis(axis, name, is_date(name, belief.ledger.dates))
    return figure


def _dots(ax: Axes, points: Floats) -> None:
    """Where there is no joint density: draws, with an area that counts their repeats."""
    distinct, counts = np.unique(points, axis=1, return_counts=True)
    if len(counts) > DOTS:
        distinct, counts = np.unique(points[:, :DOTS], axis=1, return_counts=True)
    areas = counts * min(4.0, 150 / counts.max())
    ax.scatter(
        distinct[0], distinct[1], areas, color=POSTERIOR, alpha=0.6, lw=0, label="draws, by area"
    )
    legend(ax)


def _contours(
    ax: Axes, belief: Belief, pair: tuple[str, str], points: Floats, levels: Sequence[float]
) -> None:
    spans = [window(belief[name], levels[0]) for name in pair]
    edges = [np.linspace(*span, CELLS + 1) for span in spans]
    x, y = ((each[1:] + each[:-1]) / 2 for each in edges)
    if exact := set(pair) == set(belief.parameters):
        density = belief.pdf(**{pair[0]: x[:, None], pair[1]: y})
        at_draws = belief.pdf(**dict(zip(pair, points, strict=True)))
    else:
        from scipy.interpolate import interpn
        from scipy.ndimage import gaussian_filter

        density = gaussian_filter(np.histogram2d(points[0], points[1], edges)[0], SMOOTHING)
        at_draws = interpn((x, y), density, points.T, bounds_error=False, fill_value=None)
    for n, level in enumerate(levels):
        # A hair lower, so that a level density is inside its own contour.
        least = max(np.quantile(at_draws, 1 - level) * (1 - 1e-9), 1e-300)
        ax.contourf(x, y, density.T, [least, np.inf], colors=[POSTERIOR], alpha=OPACITY)
        ax.fill(
            [],
            [],
            color=to_rgba(POSTERIOR, 1 - (1 - OPACITY) ** (n + 1)),
            lw=0,
            label=percent(level),
        )
    ax.set(xlim=spans[0], ylim=spans[1])
    legend(ax, None if exact else "smoothed from draws")
