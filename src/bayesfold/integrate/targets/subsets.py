"""Starts from curves that pass through a few rows each.

Heavy-tailed noise or a mixture lets a curve ignore some rows, so there may be a mode for each set
of rows that agree. Such a mode is narrow, and a start reaches it only if it already fits them.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesfold.arrays import Floats
from bayesfold.integrate.targets.starts import some_rows
from bayesfold.integrate.targets.structure import Curve
from bayesfold.laws.axes import Axis
from bayesfold.model.program import Program
from bayesfold.observations.plan import Plan
from bayesfold.observations.summary import Summary

# With half of the rows in agreement, some ten fits of six parameters use only those, or of three.
FITS, GROUP_FITS = 512, 96
MOST_FITTED = 40  # parameters: a curve through more rows than this hardly ever avoids the outliers
NEWTON_STEPS, NUDGE = 4, 1e-6


def subset_starts(
    curve: Curve, axes: Sequence[Axis], typical: Floats, plan: Plan, summary: Summary
) -> Floats:
    """(groups, axes, any): the `typical` starts, with the curve's parameters fitted."""
    moved = [n for n, axis in enumerate(axes) if axis.name in curve.residual.parameters]
    moved = [n for n in moved if not axes[n].discrete]
    if not 0 < len(moved) <= MOST_FITTED or (table := some_rows(summary)) is None:
        return typical[..., :0]
    rows = dict(zip(plan.kept_columns, table, strict=True))
    count, size = FITS if summary.size == 1 else GROUP_FITS, table.shape[2]
    u = typical.take(np.arange(count), axis=2, mode="wrap").transpose(1, 0, 2)[..., None].copy()
    picks = np.random.default_rng(0).integers(size, size=(count, len(moved)))
    program, few = Program(curve.residual), {name: x[:, picks] for name, x in rows.items()}

    # What the rows leave open is settled by the least move, measured in the starts' own spread.
    units = np.nan_to_num(typical[0].std(axis=1)) + NUDGE

    def residuals(u: Floats, columns: Mapping[str, Floats]) -> Floats:
        values = {axis.name: axis.natural(each) for axis, each in zip(axes, u, strict=True)}
        found: Floats = program({**values, **columns})[0] + 0 * u[0]
        return np.nan_to_num(found, posinf=0, neginf=0)

    for _ in range(1 if curve.linear and all(axes[n].linear for n in moved) else NEWTON_STEPS):
        here, slopes = residuals(u, few), []
        for n in moved:
            nudged, step = u.copy(), NUDGE * (1 + np.abs(u[n]))
            nudged[n] += step
            slopes.append((residuals(nudged, few) - here) / step * units[n])
        steps = np.linalg.pinv(np.nan_to_num(np.stack(slopes, axis=-1))) @ here[..., None]
        for line, n in enumerate(moved):
            step = units[n] * steps[:, :, line]
            step = step if axes[n].linear else np.clip(step, -2, 2)
            u[n] = np.clip(u[n] - step, *axes[n].reach)
    # The scale that suits the best third of the rows keeps an ascent from drifting to all of them.
    misses = np.abs(residuals(u, {name: x[:, None] for name, x in rows.items()}))
    rank = min(max(size // 3, len(moved) + 1), size - 1)
    for n, axis in enumerate(axes):
        if curve.scale.parameters == {axis.name} and not axis.discrete:
            near = np.partition(misses, rank, axis=2)[..., rank, None]
            fitted = axis.coordinate(near) if curve.scale.op == "parameter" else np.log(near)
            u[n] = np.where((fitted > axis.reach[0]) & (fitted < axis.reach[1]), fitted, u[n])
    return np.asarray(u[..., 0].transpose(1, 0, 2))
