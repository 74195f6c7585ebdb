import pytest


def thorough(*values):
    """Parameters that repeat what a quick case covers."""
    return [pytest.param(each, marks=pytest.mark.thorough) for each in values]
