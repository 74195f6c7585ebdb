"""Which recorded names stand for one user of the cluster, and so can be told apart. Pure decisions."""

LONGEST_NAME = 256
# Whoever holds the server's own token.
SHARED_TOKEN = "api-token"
# The beginnings of the names of a kubectl user whom the cluster did not name, and of a policy.
UNNAMED = "an unnamed user of "
POLICY = "NodePolicy "
# The ways in at which a caller says who they are.
SELF_NAMING = ("cli", "python", "celery")


def is_person(name: str | None) -> bool:
    return bool(name and name != SHARED_TOKEN and not name.startswith((UNNAMED, POLICY)))


def is_same_person(one: str | None, other: str | None) -> bool:
    return is_person(one) and (one or "")[:LONGEST_NAME] == (other or "")[:LONGEST_NAME]
