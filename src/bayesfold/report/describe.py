"""The report on a belief of any kind."""

from bayesfold.beliefs.groups.groups import Groups
from bayesfold.beliefs.hypotheses.hypotheses import AnyBelief, Hypotheses
from bayesfold.report import beliefs, groups, tables
from bayesfold.report.page import Page


def describe(belief: AnyBelief, level: float = 0.95) -> Page:
    if isinstance(belief, Hypotheses):
        return tables.describe_hypotheses(belief)
    if isinstance(belief, Groups):
        return groups.describe(belief, level)
    return beliefs.describe(belief, level)
