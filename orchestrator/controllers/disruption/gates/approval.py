"""A gate that waits for a person. The right to approve is the right to create an Approval."""

from orchestrator.api.disruption.gate import ApprovalCheck
from orchestrator.api.disruption.people import is_person, is_same_person
from orchestrator.controllers.disruption.gates.question import Answer, Question, Verdict
from orchestrator.controllers.disruption.gates.record import APPROVAL
from orchestrator.controllers.disruption.storage.record import requester_of

_WAITING = "waiting for approval"


def ask(question: Question, check: ApprovalCheck) -> Answer:
    entry, subject = question.entry, question.subject
    entry.allows_requester = check.allow_requester or None
    approval = question.cluster.live(APPROVAL, question.key)
    if approval is None:
        # The reason why an approval did not count outlives that approval.
        return Answer(Verdict.NO, entry.message or _WAITING)
    name = requester_of(approval).name
    comment = f": {text:.300}" if (text := approval["spec"].get("comment")) else ""
    if approval["spec"].get("approved") is not True:
        entry.decided_by = name
        return Answer(Verdict.FAIL, f"rejected by {name}{comment}")
    is_own = is_same_person(name, subject.requested_by)
    if is_own and not check.allow_requester:
        # A gate has one Approval, so this one would keep anybody else from deciding.
        question.cluster.delete(APPROVAL, approval)
        return Answer(Verdict.NO, f"{_WAITING} by a second person: that of {name}, who asked, does not count")
    are_both_known = is_person(name) and is_person(subject.requested_by) and not subject.is_self_named
    entry.decided_by, entry.second_person = name, are_both_known and not is_own
    doubt = "" if entry.second_person else "; no second person was proved"
    return Answer(Verdict.PASS, f"approved by {name}{comment}{doubt}")
