"""The reasons for refusing a posterior, in the words that every method uses."""

from collections.abc import Sequence

MOST_NAMES = 8


def some_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more


def improper(cause: str) -> str:
    return (
        f"The posterior is improper: {cause}. "
        "Use a proper prior that vanishes faster there, or add rows that pin the parameter down."
    )


def impossible(names: str) -> str:
    return (
        f"The rows are impossible together: no value of {names or 'the model'} was found that "
        "allows them all. Look for a mistaken row, or widen the prior."
    )


def undefined(point: str) -> str:
    return (
        f"The density is undefined (NaN) near {point}. An argument is invalid or overflows there: "
        "narrow the prior, or rewrite the expression."
    )
