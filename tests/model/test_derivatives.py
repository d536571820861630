"""Derivatives of every operation and family, against mpmath's differences at many digits."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
from family_oracles import ORACLES
from scipy import special

from bayesfold.model.derivatives import derivative, gradient, jacobian
from bayesfold.model.distributions import FAMILIES, plain
from bayesfold.model.expression import ZERO, apply, call, column, parameter
from bayesfold.model.extremes import Log1pRatio
from bayesfold.model.functions import exp, log, sqrt, where
from bayesfold.model.modifiers import log_mass
from bayesfold.model.operations import KERNELS
from bayesfold.model.program import evaluate

LEAVES = A, B, C, D = [parameter(name) for name in "abcd"]
ANY, PAIRS = [-300, -2.5, 0.3, 40, 300], [(0.3, 2.5), (-7, 1e-3), (1e9, -4)]
POSITIVE, UNIT = [1e-30, 0.3, 7, 1e30], [1e-30, 0.3, 1 - 1e-12]
OPERATIONS = {
    "add": (lambda a, b: a + b, PAIRS),
    "sub": (lambda a, b: a - b, PAIRS),
    "neg": (lambda a: -a, ANY),
    "mul": (lambda a, b: a * b, PAIRS),
    "times": (lambda a, b: a * b, [*PAIRS, (0, 3)]),
    "div": (lambda a, b: a / b, PAIRS),
    "pow": (lambda a, b: a**b, [(0.3, 2.5), (1e-20, -1.5), (1e9, 4)]),
    "square": (lambda a: a * a, ANY),
    "residual": (lambda a: a * a, ANY),
    "sqrt": (mp.sqrt, POSITIVE),
    "abs": (abs, ANY),
    "floor": (mp.floor, [-2.5, 0.3]),
    "exp": (mp.exp, ANY),
    "expm1": (mp.expm1, ANY),
    "log": (mp.log, POSITIVE),
    "logabs": (lambda a: mp.log(abs(a)), ANY),
    "log1p": (mp.log1p, POSITIVE),
    "log1m": (lambda a: mp.log1p(-a), UNIT),
    "log1mexp": (lambda a: mp.log(-mp.expm1(a)), [-800, -300, -0.3, -1e-30]),
    "logaddexp": (lambda a, b: mp.log(mp.exp(a) + mp.exp(b)), [(0.3, 2.5), (-900, -700), (9, -90)]),
    "softplus": (lambda a: mp.log1p(mp.exp(a)), [*ANY, 800, -800]),
    "logistic": (lambda a: 1 / (1 + mp.exp(-a)), [*ANY, 800, -800]),
    "logit": (lambda a: mp.log(a / (1 - a)), UNIT),
    "Phi": (mp.ncdf, [-30, -2.5, 0.3, 20]),
    "probit": (lambda a: mp.sqrt(2) * mp.erfinv(2 * a - 1), [1e-4, 0.3]),
    Log1pRatio(0, False): (lambda a: mp.log1p(a) / a, [-0.9, -0.049, 1e-12, 0.3, 1e9]),
    "log_Phi": (lambda a: mp.log(mp.ncdf(a)), [-300, -4.1, -3.9, 0.3, 20]),
    "gamma": (mp.gamma, [-2.5, 1e-9, 0.3, 40]),
    "lgamma": (mp.loggamma, POSITIVE),
    "log_rising": (
        lambda a, k: mp.loggamma(a + k) - mp.loggamma(a),
        [(0.3, 2.5), (900, 3), (1100, 0.5), (1e15, 7)],
    ),
    "sin": (mp.sin, ANY),
    "cos": (mp.cos, ANY),
    "arctan": (mp.atan, [*ANY, 1e30]),
    "minimum": (min, PAIRS),
    "maximum": (max, PAIRS),
    "where": (lambda a, b, c: b if a > 0.5 else c, [(0, 2, 3), (1, 2, 3)]),
    np.tan: (mp.tan, ANY),
    np.arctan2: (mp.atan2, PAIRS),
    special.erf: (mp.erf, [-2.5, 0.3, 15]),
    special.erfinv: (mp.erfinv, [0.3, 0.999]),
    special.ndtri: (lambda a: mp.sqrt(2) * mp.erfinv(2 * a - 1), [1e-4, 0.3]),
    special.i0e: (lambda a: mp.besseli(0, a) * mp.exp(-a), [0.3, 9]),
}
TESTS = ["and", "or", "not", "<", "<=", "==", "!="]


def assert_derivatives(expression, oracle, point, highest=3, error=1e-9, digits=400, moving=None):
    """All the partial derivatives, mixed ones too, up to the `highest` order."""
    values = {leaf.value: np.float64(x) for leaf, x in zip(LEAVES, point, strict=False)}
    for order in range(1, highest + 1):
        for positions in itertools.combinations_with_replacement(
            moving or range(len(point)), order
        ):
            found = expression
            for position in positions:
                found = derivative(found, LEAVES[position])
            with mp.workdps(digits // (order + 1)):  # mpmath multiplies the digits again
                counts = [positions.count(n) for n in range(len(point))]
                exact = float(mp.diff(oracle, tuple(map(mp.mpf, point)), counts))
            noise = 10.0 ** -(digits // (order + 1) - 6)
            assert evaluate(found, values) == pytest.approx(exact, rel=error, abs=noise), positions


def test_every_operation_has_an_oracle():
    assert set(KERNELS) <= {*OPERATIONS, *TESTS}


@pytest.mark.parametrize("op", OPERATIONS, ids=lambda op: getattr(op, "__name__", str(op)))
def test_an_operation(op):
    oracle, points = OPERATIONS[op]
    for point in (np.atleast_1d(each).tolist() for each in points):
        leaves = LEAVES[: len(point)]
        expression = apply(op, *leaves) if isinstance(op, str) else call(op, *leaves)
        assert_derivatives(expression, oracle, point)


def test_the_curvature_of_a_probit_keeps_its_digits_at_any_distance():
    assert_derivatives(apply("log_Phi", A), OPERATIONS["log_Phi"][0], [-1e8], highest=2)


@pytest.mark.parametrize("op", TESTS)
def test_a_comparison_is_level(op):
    assert derivative(apply(op, *LEAVES[: 1 if op == "not" else 2]), A) is ZERO


def family_case(name, level):
    """The law with leaves for arguments, a point at that level, and which leaves may move."""
    oracle, law = ORACLES[name], plain(name, *LEAVES[1 : 1 + len(FAMILIES[name].arguments)])
    arguments = oracle.arguments[-1 if law.support.discrete else 0]
    supports = [law.support, *law.family.arguments.values()]
    moving = [n for n, support in enumerate(supports) if not support.discrete]
    return law, [float(oracle.scipy(*arguments).ppf(level)), *arguments], moving


SMOOTH = [name for name in ORACLES if name not in ("Hypergeometric", "DiscreteUniform")]


@pytest.mark.parametrize("name", SMOOTH)
def test_a_log_density(name):
    law, point, moving = family_case(name, 0.3)
    below = ORACLES[name].below

    def oracle(x, *arguments):
        if name == "VonMises":  # differences of its cdf, a quadrature, would be slow
            return arguments[1] * mp.cos(x - arguments[0]) - mp.log(mp.besseli(0, arguments[1]))
        if name == "Bernoulli":
            return mp.log(arguments[0] if x else 1 - arguments[0])
        if law.support.discrete:
            return mp.log(below(x + 1, *arguments) - below(x, *arguments))
        return mp.log(mp.diff(lambda at: below(at, *arguments), x))

    assert_derivatives(law.log_inside(A), oracle, point, 2, digits=60, moving=moving)


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("name", [name for name in SMOOTH if name not in ("VonMises", "Bernoulli")])
def test_a_log_tail(name, upper):
    law, point, moving = family_case(name, 0.8 if upper else 0.3)

    def oracle(x, *arguments):
        if upper:
            return mp.log(ORACLES[name].above(x, *arguments))
        return mp.log(ORACLES[name].below(x + law.support.discrete, *arguments))

    # The shape of an incomplete beta or gamma function is differenced.
    assert_derivatives(law.log_tail_inside(A, upper), oracle, point, 2, 1e-4, 60, moving)


@pytest.mark.parametrize("ends", [(-41, -40), (-1, 2), (40, 41)])
def test_the_mass_of_an_interval(ends):
    def oracle(low, high, mu, sigma):
        return mp.log(mp.ncdf(high, mu, sigma) - mp.ncdf(low, mu, sigma))

    mass = log_mass(plain("Normal", C, D), A, B)
    assert_derivatives(mass, oracle, [*ends, 0.1, 2.5], 2, 1e-8)


def test_the_chain_rule_through_shared_nodes():
    inner = A * exp(B) / (1 + C * C)
    expression = log(1 + inner * inner) * apply("sin", inner) - inner**B

    def oracle(a, b, c):
        inner = a * mp.exp(b) / (1 + c * c)
        return mp.log(1 + inner * inner) * mp.sin(inner) - inner**b

    assert_derivatives(expression, oracle, (0.7, -0.4, 1.3), digits=100)


@pytest.mark.parametrize(
    "curve",
    [
        lambda dose: sqrt(A * dose),
        lambda dose: (dose / A) ** B,
        lambda dose: apply("logistic", B * (log(dose) - A)),
        lambda dose: apply("logistic", B * log(dose / A)),
        lambda dose: where(dose > 0, B * log(A * dose), 1),
        lambda dose: apply("logaddexp", 1, B * log(dose)),
    ],
)
def test_a_row_that_the_parameters_do_not_move_has_no_slope(curve):
    values = {"a": np.float64(2), "b": np.float64(0.7), "dose": np.zeros(1)}
    first = gradient(curve(column("dose")), [A, B])
    for each in [*first, *(second for slope in first for second in gradient(slope, [A, B]))]:
        assert evaluate(each, values) == 0


def test_an_opaque_function_is_differenced():
    expression = call(lambda a, b: np.hypot(a, b) * np.exp(a), 2 * A, B)

    def oracle(a, b):
        return mp.hypot(2 * a, b) * mp.exp(2 * a)

    assert_derivatives(expression, oracle, (0.7, -1.4), highest=2, error=1e-5, digits=100)


def test_a_jacobian_leaves_out_zeros_and_may_stop_at_an_inner_node():
    inner = A + B
    first, second = jacobian([exp(inner) + C, 3 * C], [inner, C])
    assert evaluate(first[inner], {"a": 1.0, "b": 1.0}) == pytest.approx(math.exp(2))
    assert list(second) == [C]
