"""Whatever the rules prove concave must be so at any two points and the point between."""

import numpy as np

from bayesfold.model.expression import apply, number, parameter
from bayesfold.model.program import evaluate
from bayesfold.model.proofs import AFFINE, LOG_AFFINE, is_concave
from bayesfold.model.ranges import Range, bounds_from

UNARY = "neg exp sqrt log logabs log1p log1m log1mexp softplus expm1 log_Phi logistic Phi square"
OPERATIONS = dict.fromkeys([*UNARY.split(), "abs", "lgamma", "sin"], 1) | dict.fromkeys(
    ["add", "sub", "mul", "div", "pow", "minimum", "maximum", "logaddexp"], 2
)
X, S, HELD = map(parameter, ("x", "s", "held"))


def random_expression(rng, depth):
    if not depth or rng.random() < 0.15:
        return [X, X, S, S, HELD, number(2), number(-0.5)][rng.integers(7)]
    op = list(OPERATIONS)[rng.integers(len(OPERATIONS))]
    return apply(op, *(random_expression(rng, depth - 1) for _ in range(OPERATIONS[op])))


def test_what_is_proved_concave_is_concave():
    rng, proved = np.random.default_rng(0), 0
    ends, held = rng.normal(size=(2, 2, 100)), rng.normal(size=100)
    x, log_s = np.concatenate([ends, ends.mean(axis=1, keepdims=True)], axis=1)
    for _ in range(4_000):
        root = random_expression(rng, 3)
        with np.errstate(all="ignore"):
            bounds = bounds_from({"s": Range(0, np.inf)}, {})
            if root.parameters - {"held"} and is_concave(root, {X: AFFINE, S: LOG_AFFINE}, bounds):
                one, other, middle = evaluate(root, {"x": x, "s": np.exp(log_s), "held": held})
                dips = (one + other) / 2 - middle > 1e-9 * (1 + np.abs(one) + np.abs(other))
                assert not dips.any(), root
                proved += 1
    assert proved > 400
