"""Fit one bell to weighted points that are skewed, long-tailed, bent or funnel-shaped."""

from __future__ import annotations

import numpy as np
from scipy import special

from bayesfold.arrays import Floats
from bayesfold.integrate.sampling.importance import effective_size
from bayesfold.integrate.sampling.proposal import WARP_SCORES, Bell, Bend, ramps
from bayesfold.integrate.sampling.shaping import moved

WARP_POINTS = 15  # effective points for each axis, to place a warp's knots
TAIL_WIDENING, LEAST_TAIL = 1.25, 0.3  # a warp's last slopes: too steep is safe, too gentle is not
TURNS = 12  # steps of the search for a bell's least Normal directions
KURTOSIS_WEIGHT = 70.0  # the ratio of the two measures' variances on Normal points
SCALE_STEPS = 11  # of Fisher scoring, for a bend's scales and centres
STIFFNESS = 1.0  # imaginary points that hold a bend straight where there are few real ones


def _too_few(points: Floats, weights: Floats) -> bool:
    return effective_size(weights) < WARP_POINTS * max(len(points), 10)


def warped(bell: Bell, points: Floats, weights: Floats) -> Bell:
    """A bell that follows the points' own marginals, along their least Normal directions."""
    bell = moved(bell, points, weights)
    if _too_few(points, weights):
        return bell
    weights, scores = weights / weights.sum(), bell.whiten(points)
    turn = _independent(scores, weights)
    return Bell(bell.centre, bell.frame @ turn.T, _warp(turn @ scores, weights))


def bent(bell: Bell, points: Floats, weights: Floats) -> Bell:
    """A bell in which the one axis that most sways the others sets their centres and widths."""
    bell = moved(bell, points, weights)
    if _too_few(points, weights) or bell.rank == 1:
        return bell
    weights, scores = weights / weights.sum(), bell.whiten(points)
    turn = _swayed(bell, scores, weights)
    scores = (turn @ scores).clip(-1e3, 1e3)
    basis = ramps(scores[0])
    stiffness = np.eye(len(basis)) * STIFFNESS / effective_size(weights)
    regress = np.linalg.solve((basis * weights) @ basis.T + stiffness, basis * weights).T
    pairs = (basis[:, None] * basis).reshape(-1, len(weights))
    shifts = scores[1:] @ regress
    residues, log_scales = scores[1:] - shifts @ basis, np.zeros_like(shifts)
    for step in range(SCALE_STEPS):
        precisions = np.exp(np.minimum(-2 * log_scales @ basis, 20))
        if step % 3 == 2:  # the centres matter most where the funnel is narrow
            precisions *= weights
            grams = (precisions @ pairs.T).reshape(-1, *stiffness.shape) + stiffness
            shifts += np.linalg.solve(grams, (precisions * residues @ basis.T)[..., None])[..., 0]
            residues = scores[1:] - shifts @ basis
        else:
            log_scales += (np.minimum(residues**2 * precisions, 25) - 1) @ regress / 1.5
    scores[1:] = residues * np.exp(-log_scales @ basis)
    return Bell(bell.centre, bell.frame @ turn.T, _warp(scores, weights), Bend(shifts, log_scales))


def _swayed(bell: Bell, scores: Floats, weights: Floats) -> Floats:
    """Turn white scores so that the swaying axis comes first, then the directions it stretches."""
    axes = bell.directions
    along = axes @ scores
    skews = along**2 * along @ weights
    stretching = along @ (weights * (scores**2).sum(axis=0)) - skews
    bending = ((along**2 * weights @ scores.T) ** 2).sum(axis=1) - skews**2
    lead = np.argmax(stretching**2 / len(scores) + bending)
    others = np.linalg.svd(axes[[lead]])[2][1:]
    stretches = others @ (scores * (weights * along[lead]) @ scores.T) @ others.T
    return np.vstack([axes[lead], np.linalg.eigh(stretches)[1].T @ others])


def _independent(scores: Floats, weights: Floats) -> Floats:
    """Turn white scores to their least Normal directions, by Hyvarinen's fixed-point iteration.

    Each direction is drawn by its skewness, and by a robust measure of its kurtosis.
    """
    turn = np.eye(len(scores))
    scores = scores.clip(-30, 30).astype(np.float32)  # ample, and much faster
    weighted = (scores * weights.astype(np.float32)).T
    for _ in range(TURNS):
        turned = turn.astype(np.float32) @ scores
        squashed = np.tanh(turned)
        skew = turned**2 @ weighted
        kurtosis = squashed @ weighted - (1 - squashed**2 @ weights)[:, None] * turn
        pulls = [(each * turn).sum(axis=1, keepdims=True) * each for each in (skew, kurtosis)]
        left, _, right = np.linalg.svd(pulls[0] + KURTOSIS_WEIGHT * pulls[1])
        turn = left @ right
    return turn


def _warp(scores: Floats, weights: Floats) -> Floats:
    """For each line of scores, its quantiles at WARP_SCORES."""
    inner, warp = WARP_SCORES[1:-1], []
    measured = special.ndtr(-np.abs(inner)) * effective_size(weights) > 4
    for line in scores:
        order = np.argsort(line)
        knots = np.interp(special.ndtr(inner), np.cumsum(weights[order]), line[order])
        slopes = np.maximum(np.diff(knots[measured]) / np.diff(inner[measured]), 0.02)
        ends = np.maximum(TAIL_WIDENING * slopes[[0, -1]], LEAST_TAIL)
        slopes = np.pad(slopes, (~measured).sum() // 2, constant_values=tuple(ends))
        rises = np.append(0, np.cumsum(slopes * np.diff(inner)))
        knots = rises + (knots - rises)[len(inner) // 2]
        warp.append([ends[0] * WARP_SCORES[0], *knots, ends[1] * WARP_SCORES[-1]])
    return np.array(warp)
