"""How to write here what other tools call by another name."""

import re

MIXED_MODEL = (
    "For a group's effect, such as (1 | g), put tau ~ HalfNormal(1); u[g] ~ Normal(0, tau) in the "
    "prior, and add u[g] to the mean. For (x | g), declare R ~ LKJ(2); u[g], v[g] ~ "
    "MvNormal([0, 0], [sd_u, sd_v], R), and add u[g] + v[g] * x."
)
_BASES = {
    "poisson": "Poisson(rate)",
    "negativebinomial": "NegativeBinomial(mean, size)",
    "binomial": "Binomial(n, chance)",
    "betabinomial": "BetaBinomial(n, a, b)",
    "gamma": "Gamma(shape, rate)",
    "lognormal": "LogNormal(mu, sigma)",
    "weibull": "Weibull(shape, scale)",
    "exponential": "Exponential(rate)",
    "beta": "Beta(a, b)",
}
_COUNTS = ("poisson", "binomial")
_SHORT = {
    "^zip$": "zeroinflatedpoisson",
    "^zinb$": "zeroinflatednegativebinomial",
    "^zoib$": "zerooneinflatedbeta",
    "negbin(om(ial)?)?2?$|nbinom[12]?$": "negativebinomial",
}
_WHOLE_NAMES = {
    "cumulative|ordinal|orderedlogit|ordinallogistic|proportionalodds": (
        "OrderedLogistic(eta, [c, c + d]), with a positive d"
    ),
    "orderedprobit": (
        "Choice([1, 2, 3], [Phi(c - eta), Phi(c + d - eta) - Phi(c - eta), Phi(eta - c - d)])"
    ),
    "categoricallogit|softmax|multinomiallogit": 'Categorical(logits={"a": 0, "b": eta})',
    "multinomial": "Categorical(p), with one row for each label and its number in counts=",
    "genextreme(value)?|generali[sz]edextremevalue": "GEV(loc, scale, shape)",
    "intervalcensored|surv": "low ~ Censored(dist, upper=high)",
    "bernoullilogit": "Bernoulli(logistic(eta))",
    "binomiallogit": "Binomial(n, logistic(eta))",
    "poissonlog": "Poisson(exp(eta))",
    "truncatednormal|truncnorm": "Truncated(Normal(mu, sigma), low, high)",
    "weibull3p?|threeparameterweibull": "Shifted(Weibull(shape, scale), by)",
}


def our_spelling(name: str) -> str:
    """A sentence to follow "there is no family ...", or nothing."""
    name = name.lower().replace("_", "")
    for short, long in _SHORT.items():
        name = re.sub(short, long, name)
    for pattern, spelling in _WHOLE_NAMES.items():
        if re.fullmatch(pattern, name):
            return f" Write {spelling}."
    found = re.fullmatch(
        "(zeroinflated|zerooneinflated|oneinflated|hurdle|zerotruncated|shifted)(.*)", name
    )
    if not found:
        return ""
    base = _BASES.get(found[2], "dist")
    positive = f"Truncated({base}, low=1)" if found[2].endswith(_COUNTS) else base
    forms = {
        "zeroinflated": f"Mixture([1 - p, p], [0, {base}])",
        "zerooneinflated": f"Mixture([z * (1 - p), z * p, 1 - z], [0, 1, {base}])",
        "oneinflated": f"Mixture([1 - p, p], [1, {base}])",
        "hurdle": f"Mixture([1 - p, p], [0, {positive}])",
        "zerotruncated": f"Truncated({base}, low=1)",
        "shifted": f"Shifted({base}, by)",
    }
    return f" Write {forms[found[1]]}."
