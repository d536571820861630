"""The model language: what it reads, what it refuses, and what it says when it does."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import special, stats

import bayesfold as bf
from bayesfold.beliefs.methods import MAX_COEFFICIENTS
from bayesfold.integrate.sampling.solve import MAX_PARAMETERS
from bayesfold.model import arguments, builder, reader, syntax
from bayesfold.model.distributions import FAMILIES

PAGE = Path(__file__).parent.parent / "docs" / "language.md"
X = np.array([0.2, 0.5, 0.7])
Y = np.array([0.1, -0.4, 2.0])


def normal_evidence(mean):
    return pytest.approx(stats.norm.logpdf(Y, mean).sum(), abs=1e-9)


EXPRESSIONS = {
    "1 - x - 2 + x": -1,
    "8 / 2 / x * 3": 12 / X,
    "-x ** 2": -(X**2),
    "-x^2": -(X**2),
    "2 * x^2 + 1": 2 * X**2 + 1,
    "2^x^2": 2 ** (X**2),
    "2 ** -x": 2**-X,
    "(x - 1) ** 3": (X - 1) ** 3,
    "sqrt((x - 1) ** 2)": 1 - X,
    "((x - 1) ** 2) ** 0.5": 1 - X,
    "log((x - 1) * (x - 2))": np.log((X - 1) * (X - 2)),
    "log((x - 1) ** 2)": np.log((X - 1) ** 2),
    "+x - -x": 2 * X,
    "1_000e-3 + .5 + 2. + 007": 10.5,
    "(x < 0.5) + (x <= 0.5)": [2, 1, 0],
    "(x > 0.5) - (x >= 0.5)": [0, -1, 0],
    "2 * (x == 0.5) + (x != 0.2)": [0, 3, 1],
    "-(x > 0.3)": [0, -1, -1],
    "0.3 < x < 0.6": [0, 1, 0],
    "x > 0.3 and not x > 0.6 or x < 0.3": [1, 1, 0],
    "where(x > 0.3, log(x - 0.3), 5)": [5, math.log(0.2), math.log(0.4)],
    "minimum(x, 0.4) + maximum(x, 0.6)": [0.8, 1, 1.1],
    "minimum(x, inf) * pi": X * math.pi,
    "exp(x)": np.exp(X),
    "log(x)": np.log(X),
    "log1p(x)": np.log1p(X),
    "expm1(x)": np.expm1(X),
    "abs(x - 0.4)": np.abs(X - 0.4),
    "sin(x) + 2 * cos(x) + 3 * arctan(x)": np.sin(X) + 2 * np.cos(X) + 3 * np.arctan(X),
    "gamma(-x) + lgamma(x)": special.gamma(-X) + special.gammaln(X),
    "logistic(x) + 2 * logit(x) + 3 * Phi(x)": (
        special.expit(X) + 2 * special.logit(X) + 3 * special.ndtr(X)
    ),
}


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_expressions_in_columns_parameters_and_numbers(text):
    expected = np.broadcast_to(EXPRESSIONS[text], 3)
    belief = bf.Belief("", f"y ~ Normal({text}, 1)")
    assert belief.update({"x": X, "y": Y}).log_evidence == normal_evidence(expected)
    unknown = bf.Belief(f"x ~ Choice({X.tolist()})", f"y ~ Normal({text}, 1)")
    assert unknown[text].mean() == pytest.approx(expected.mean(), abs=1e-12)
    each = stats.norm.logpdf(Y, expected[:, None]).sum(axis=1)
    assert unknown.update(Y).log_evidence == pytest.approx(special.logsumexp(each, b=1 / 3))
    fixed = bf.Belief("x = 0.5", f"y ~ Normal({text}, 1)")
    assert fixed.update(Y).log_evidence == normal_evidence(expected[1])


@pytest.mark.parametrize(
    "name",
    [
        "lambda",
        "yield",
        "gamma",
        "exp",
        "if",
        "None",
        "_0",
        "θ",
        "`a b`",
        "`x; #'`",
        "`and`",
        "`1`",
    ],
)
def test_awkward_names_serve_as_columns_and_parameters(name):
    belief = bf.Belief("", f"y ~ Normal(exp({name}) * gamma(2), 1)")
    assert belief.update({name.strip("`"): X, "y": Y}).log_evidence == normal_evidence(np.exp(X))
    belief = bf.Belief(f"{name} ~ Gamma(2, 1)", f"k ~ Poisson({name})").update([4])
    assert belief[name].closed_form == "Gamma(shape=6, rate=2)"


@pytest.mark.parametrize("end", ["\n", "\r\n", ";", " # a; b ~ (\n\n\t"])
def test_statements_comments_and_definitions(end):
    prior = end.join(["a ~ Choice([1,\n 3])", "b ~ DiscreteUniform(1, a)", "c = a + b", ""])
    belief = bf.Belief(prior, end.join(["m = c * x", "y ~ Normal(m, 1)"]))
    assert belief.parameters == ("a", "b")
    assert belief["c"].mean() == pytest.approx((2 + 5) / 2)


def test_labels_and_several_observed_columns():
    text = "y ~ Normal((arm == 'a b') + 2 * (\"#c\" != arm), 1); k ~ Poisson(exp(y))"
    data = {"y": Y, "arm": ["a b", "#c", "d"], "k": [0, 1, 5]}
    expected = stats.norm.logpdf(Y, [3, 0, 2]) + stats.poisson.logpmf(data["k"], np.exp(Y))
    assert bf.Belief("", text).update(data).log_evidence == pytest.approx(expected.sum())


def test_coefficients_in_braces():
    belief = bf.Belief("b{x08...x09, `z z`} ~ Normal(0, 2)", "y ~ Normal(dot(b), 1)")
    assert belief.parameters == ("b[x08]", "b[x09]", "b[z z]")
    x = np.column_stack([X, X**2, -Y])
    after = belief.update({"x08": x[:, 0], "x09": x[:, 1], "z z": x[:, 2], "y": Y})
    expected = stats.multivariate_normal(cov=np.eye(3) + 4 * x @ x.T).logpdf(Y)
    assert after.log_evidence == pytest.approx(expected, abs=after.accuracy.error)


def test_using_binds_numbers_functions_lists_and_scipy_distributions():
    using = {"k": 2, "curve": np.hypot, "sizes": [1, 3], "Skew": stats.skewnorm}
    belief = bf.Belief("a ~ Choice(sizes)", "y ~ Skew(k, curve(a, x))", using=using)
    each = [stats.skewnorm.logpdf(Y, 2, np.hypot(a, X)).sum() for a in (1, 3)]
    found = belief.update({"x": X, "y": Y}).log_evidence
    assert found == pytest.approx(special.logsumexp(each, b=0.5))
    frozen = bf.Belief("t ~ mine", using={"mine": stats.rayleigh(1, 2)})
    assert frozen["t"].mean() == pytest.approx(stats.rayleigh(1, 2).mean(), abs=1e-4)


def test_a_function_may_be_the_likelihood():
    belief = bf.Belief("m ~ Normal(0, 1)", log_likelihood=lambda y, m: stats.norm.logpdf(y, m))
    after = belief.update(Y)
    assert after.accuracy.method == "quadrature"
    assert after["m"].mean() == pytest.approx(Y.sum() / 4, abs=after.accuracy.error / 2)


def test_a_printed_model_names_every_argument():
    text = repr(bf.Belief("s ~ Gamma(2, scale=3)", "y ~ Truncated(Normal(0, s), -1)"))
    assert "Gamma(shape=2, scale=3)" in text
    assert "Truncated(dist=Normal(mu=0, sigma=s), low=-1)" in text


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b ~ Nromal(0, 1)", "Did you mean Normal"),
        ("b ~ normal(0, 1)", "Did you mean Normal"),
        ("b ~ Normal(alpah, 1)", "Did you mean alpha"),
        ("b ~ Normal(0)", "sigma"),
        ("b ~ Normal(0, 1, 2)", r"Normal\(mu, sigma\)"),
        ("b ~ Normal(0, sd=1)", r"Normal\(mu, sigma\)"),
        ("b ~ Normal(0, mu=1)", r"Normal\(mu, sigma\)"),
        ("b ~ Normal(0, sigma=1, sigma=2)", "sigma"),
        ("b ~ Normal", r"Normal\(mu, sigma\)"),
        ("b ~ Gamma(1, 2, scale=3)", "not both"),
        ("b ~ Gamma(1, scale=2, rate=3)", "not both"),
        ("b = Normal(0, 1)", "~"),
        ("b ~ 2 * alpha", "="),
        ("b ~ Normal(0, 1", "bracket"),
        ("b ~ Normal(0, 1))", "bracket"),
        ("b = 2 alpha", "operator|cannot read"),
        ("b = 2alpha", "operator"),
        ("b = ln(alpha)", "Write log"),
        ("b = log10(alpha)", r"Write log\(x\) / log\(10\)"),
        ("b = (alpha > 1) & (alpha < 2)", "write `and`"),
        ("b = exp(1, 2)", "1 argument"),
        ("b = alpha % 2", "not allowed"),
        ("b = alpha // 2", "not allowed"),
        ("b = 'red'", "label"),
        ("b Normal(0, 1)", "expected"),
        ("alpha ~ Normal(0, 1)", "already"),
        ("b ~ Normal(b, 1)", "earlier line"),
        ("b ~ Uniform(3, 1)", "range"),
        ("b ~ Uniform(1, 1)", "range"),
        ("b ~ Truncated(Beta(1, 1), 2, 3)", "range"),
        ("b ~ Truncated(Poisson(1), 0.2, 0.8)", "range"),
        ("b ~ Truncated(Choice([1, 5]), 2, 3)", "range|value"),
        ("b ~ Truncated(Normal(0, 1), 0 / 0)", "range|undefined"),
        ("b ~ Mixture([0.5, 0.6], [Normal(0, 1), Normal(1, 1)])", "sum"),
        ("b ~ Mixture([0.5, 0.5], [Normal(0, 1), Poisson(1)])", "discrete"),
        ("b ~ Choice([1, 2], [1, -1])", "negative"),
        ("b ~ Choice([])", "list"),
        ("b ~ Density(b, -1, 2)", "non-negative"),
        ("b ~ Density(1 / b, 0, 1)", "finite"),
        ("b ~ Sliced(Beta(1, 1), 2, 3, 4)", "Sliced"),
        ("b ~ Censored(Normal(0, 1), right=1)", "likelihood"),
        ("b ~ Dirichlet({'x': 1, 'y': 1})", "only unknown"),
        ("b{x3...x1} ~ Normal(0, 1)", "braces"),
        ("b{x, x} ~ Normal(0, 1)", "twice"),
    ],
)
def test_a_mistake_names_its_line_and_a_remedy(line, message):
    with pytest.raises(bf.ModelError, match=f"prior, line 4.*({message})"):
        bf.Belief(f"# about\nalpha ~ HalfNormal(\n1)\n{line}")


def test_a_misspelt_column_or_parameter_gets_a_suggestion():
    belief = bf.Belief("slope ~ Normal(0, 1)", "height ~ Normal(slope * age, 1)")
    with pytest.raises(bf.DataError, match="Did you mean heigth"):
        belief.update({"heigth": [1], "age": [2]})
    with pytest.raises(bf.ModelError, match="Did you mean slope"):
        belief["slpoe"]
    with pytest.raises(bf.BayesfoldError, match="Did you mean slope"):
        bf.Belief("slope ~ Normal(0, 1)", "y ~ Normal(slpoe, 1)").update({"y": [1]})


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        ("s ~ Normal(100, 1)", "Normal(0, s)"),
        ("s ~ Uniform(-0.001, 50)", "Normal(0, s)"),
        ("s ~ DiscreteUniform(0, 5)", "Normal(0, s)"),
        ("s ~ Poisson(50)", "Normal(0, s)"),
        ("s ~ Normal(0, 1); t ~ Normal(0, s)", "Normal(t, 1)"),
        ("s ~ Normal(3, 1)", "Normal(log(s), 1)"),
        ("s ~ Normal(3, 1)", "Normal(s ** 0.5, 1)"),
        ("p ~ Exponential(90)", "Bernoulli(p)"),
        ("p ~ Beta(1, 1); q ~ Beta(1, 1)", "Bernoulli(p + q)"),
        ("p ~ Beta(1, 1); q ~ Beta(1, 1)", "Poisson(p - q)"),
        ("p ~ Beta(1, 1)", "Bernoulli(p * x)"),
        ("p ~ Beta(1, 1)", "Bernoulli(4.01 * p * (1 - p))"),
        ("n ~ Uniform(1, 9)", "Binomial(n, 0.5)"),
        ("b ~ Normal(0, 1)", "Poisson(5 + b * x)"),
        ("w ~ Beta(1, 1)", "Mixture([w, w], [Poisson(1), Poisson(2)])"),
    ],
)
def test_a_prior_that_allows_an_invalid_argument_is_refused(prior, likelihood):
    with pytest.raises((bf.ModelError, bf.DataError), match="must be"):
        bf.Belief(prior, f"y ~ {likelihood}").update({"y": [1, 1], "x": [0.5, 2]})


@pytest.mark.parametrize(
    ("prior", "likelihood"),
    [
        ("s ~ Uniform(0, 5)", "Normal(0, s)"),
        ("s ~ Normal(0, 1)", "Normal(0, exp(s * x))"),
        ("s ~ Normal(0, 1)", "Poisson(s * s - 2 * s + 1)"),
        ("s ~ Truncated(Normal(0, 1), 0)", "Normal(0, sqrt(s))"),
        ("p ~ Beta(1, 1)", "Bernoulli(4 * p * (1 - p))"),
        ("p ~ Beta(1, 1)", "Bernoulli(p * x / 2)"),
        ("p ~ Beta(1, 1); q ~ Beta(1, 1)", "Bernoulli(p * q + (1 - p) * (1 - q))"),
        ("p ~ Beta(1, 1); q ~ Uniform(0, p)", "Poisson(p - q)"),
        ("p ~ Gamma(2, 1); q ~ Gamma(2, 1)", "Bernoulli(p / (p + q))"),
        ("b ~ Normal(0, 1)", "Bernoulli(exp(b) / (1 + exp(b)))"),
        ("b ~ Normal(0, 1)", "Bernoulli(1 / (1 + exp(-b * x)))"),
        ("b ~ Normal(0, 1)", "Poisson(where(b > 0, sqrt(b), 1))"),
        ("p ~ Choice([0, 0.5, 1])", "Bernoulli(p)"),
        ("n ~ Poisson(3)", "Binomial(2 * n + 1, 0.5)"),
    ],
)
def test_a_valid_prior_is_not_refused(prior, likelihood):
    belief = bf.Belief(prior, f"y ~ {likelihood}").update({"y": [1, 1], "x": [0.5, 2]})
    assert -10 < belief.log_evidence < 0


CHAIN = "".join(f"a{n + 1} = exp(a{n})\n" for n in range(reader.MAX_DEPTH + 1))
PAST_THE_LIMITS = {
    "characters": "#" * (syntax.MAX_CHARACTERS + 1),
    "brackets": "b = " + "(" * 41 + "a0" + ")" * 41,
    "signs": "b = " + "-" * 50_000 + "a0",
    "nots": "b = " + "not " * 20_000 + "a0",
    "powers": "b = " + "a0^" * 20_000 + "2",
    "products": "b = " + "a0*" * 20_000 + "2",
    "terms": "b = " + "+".join(f"sin(a0*{n})" for n in range(reader.MAX_TERMS + 9)),
    "conjunctions": "b = " + " and ".join(f"a0>{n}" for n in range(5000)),
    "definitions": CHAIN,
    "modifiers": "b ~ " + "Truncated(" * 30 + "Normal(0, 1)" + ", -1, 1)" * 30,
    "parameters": f"b{{x1...x{MAX_PARAMETERS}}} ~ Laplace(0, 1)",
    "slices": f"b ~ Sliced(Beta(1, 1), 0, 1, {builder.MAX_CELLS + 1})",
    "components": f"b ~ Mixture([{'1 / 51, ' * 51}], [{'Normal(0, 1), ' * 51}])",
}


@pytest.mark.parametrize("limit", PAST_THE_LIMITS)
def test_text_past_a_limit_is_refused(limit):
    with pytest.raises(bf.ModelError, match=r"limit|over|long|up to") as refusal:
        bf.Belief("a0 ~ Normal(0, 1)\n" + PAST_THE_LIMITS[limit])
    assert len(str(refusal.value)) < 400


@pytest.mark.parametrize(
    "code",
    [
        "open('made', 'w')",
        "__import__('pathlib').Path('made').touch()",
        "exec(\"open('made', 'w')\")",
        "(lambda: open('made', 'w'))()",
        "[open('made', 'w') for x in [1]]",
        "f\"{open('made', 'w')}\"",
        "curve.__call__(1)",
        "(a := 1)",
    ],
)
def test_text_is_never_run(code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for prior in (f"b = {code}", f"b ~ {code}", f"b ~ Normal({code}, 1)"):
        with pytest.raises(bf.ModelError):
            bf.Belief(prior, using={"curve": np.exp})
    with pytest.raises(bf.ModelError):
        bf.Belief("a ~ Normal(0, 1)")[code]
    assert not list(tmp_path.iterdir())


def test_labels_stay_text():
    prior = "p ~ Dirichlet({'<b>x</b>': 1, '[red]y': 1, '\x1b[2Jz': 1})"
    belief = bf.Belief(prior, "`<i>` ~ Categorical(p)").update(["[red]y"])
    text, page = repr(belief), belief._repr_html_()
    assert "p[<b>x</b>]" in text
    assert "p[[red]y]" in text
    assert "\x1b" not in text
    assert "&lt;b&gt;x" in page
    assert "<b>x" not in page
    assert "<i>" not in page


def test_the_reference_lists_every_family_function_and_limit():
    page = PAGE.read_text()
    pages = page + PAGE.with_name("drift.md").read_text()
    listed = dict(re.findall(r"^\| `(?:x\[t\] ~ )?([A-Z]\w+)\((.*?)\)` \|", pages, re.MULTILINE))
    expected = {name: ", ".join(family.arguments) for name, family in FAMILIES.items()}
    for name, signature in arguments.SIGNATURES.items():
        expected[name] = ", ".join(signature.replace("|", "").split())
    assert listed == expected
    assert not [name for name in reader.FUNCTIONS if not re.search(f"`{name}[`(]", page)]
    limits = re.findall(r"\| ([\d,]+) \|$", page.partition("## Limits")[2], re.MULTILINE)
    assert [int(each.replace(",", "")) for each in limits] == [
        syntax.MAX_CHARACTERS,
        syntax.MAX_BRACKETS,
        reader.MAX_DEPTH,
        reader.MAX_TERMS,
        builder.MAX_NESTING,
        builder.MAX_PARTS,
        builder.MAX_CELLS,
        MAX_PARAMETERS,
        MAX_COEFFICIENTS,
    ]
