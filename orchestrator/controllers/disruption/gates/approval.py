"""A gate that waits for a person. The right to approve is the right to create an Approval."""

from orchestrator.controllers.disruption.gates.question import Answer, Question, Verdict
from orchestrator.controllers.disruption.gates.record import APPROVAL
from orchestrator.controllers.disruption.storage.record import requester_of


def ask(question: Question) -> Answer:
    approval = question.cluster.live(APPROVAL, question.key)
    if approval is None:
        return Answer(Verdict.NO, "waiting for approval")
    question.entry.decided_by = name = requester_of(approval).name
    comment = f": {text:.300}" if (text := approval["spec"].get("comment")) else ""
    if approval["spec"].get("approved") is True:
        return Answer(Verdict.PASS, f"approved by {name}{comment}")
    return Answer(Verdict.FAIL, f"rejected by {name}{comment}")
