"""Phrases that several controllers' messages share."""


def and_more(count: int) -> str:
    """To follow the first of `count` things."""
    return f" (and {count - 1} more)" if count > 1 else ""


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
