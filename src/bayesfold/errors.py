"""Everything that bayesfold raises or warns of on purpose."""

from collections.abc import Iterable


class BayesfoldError(Exception):
    """The base of every refusal. Its message gives the place, the cause and a remedy."""


class ModelError(BayesfoldError):
    """The model text, or a question put to it, is mistaken."""


class DataError(BayesfoldError):
    """An observation or a file cannot be taken in. The belief is unchanged."""


class ImpossibleRow(DataError):
    """The row is valid, but the model gives it no probability."""


class InferenceError(BayesfoldError):
    """The posterior is improper or impossible, or could not be computed accurately."""


class Unsuited(Exception):
    """A method does not suit this model, and another is to be tried. Users never see it."""


class AccuracyWarning(UserWarning):
    """A derived figure fell short of its target. The message says what it did reach."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the known name nearest to `name`, or "" if none is near."""
    import difflib

    spellings = {candidate.casefold(): candidate for candidate in known}
    nearest = difflib.get_close_matches(name.casefold(), spellings, n=1)
    return f" Did you mean {spellings[nearest[0]]}?" if nearest else ""
