"""The list of scenarios, which each module here adds to as it is imported."""

SCENARIOS = []


def scenario(function):
    SCENARIOS.append(function)
    return function
