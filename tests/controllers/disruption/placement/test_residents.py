"""Pods are found by their labels, and none is missed that judging each would find."""

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.controllers.disruption.placement.residents import Profile, Residents, selects

KEYS, VALUES, NAMESPACES = (st.sampled_from(each) for each in ("jk", "vw", "mn"))
LABELS = st.dictionaries(KEYS, VALUES)
EXPRESSIONS = st.fixed_dictionaries(
    {"key": KEYS, "operator": st.sampled_from(["In", "NotIn"]), "values": st.lists(VALUES, min_size=1, unique=True)}
)
SELECTORS = st.fixed_dictionaries(
    {}, optional={"matchLabels": LABELS, "matchExpressions": st.lists(EXPRESSIONS, max_size=2)}
)
TERMS = st.fixed_dictionaries({}, optional={"labelSelector": SELECTORS, "namespaces": st.lists(NAMESPACES, max_size=2)})
PROFILES = st.builds(Profile, NAMESPACES, LABELS, st.lists(TERMS, max_size=2))


def no_labels(_):
    return {}


def uids_of(found):
    return {uid for fellows in found for uid, _ in fellows.places}


@given(st.lists(PROFILES, max_size=8), TERMS, PROFILES)
def test_it_finds_whom_a_term_selects_and_who_avoids_a_pod(profiles, term, own):
    residents, by_uid = Residents(), {str(number): each for number, each in enumerate(profiles * 2)}
    for uid, profile in by_uid.items():
        residents.add(profile, "a", uid)

    assert uids_of(residents.selected_by(term, "m", no_labels)) == {
        uid for uid, other in by_uid.items() if selects(term, "m", other, no_labels)
    }
    assert uids_of(fellows for fellows, _ in residents.avoiding(own, no_labels)) == {
        uid
        for uid, other in by_uid.items()
        if any(selects(each, other.namespace, own, no_labels) for each in other.anti_affinity)
    }
