"""The admit step: refuse the command with the cluster untouched, or claim its nodes and record it."""

from orchestrator.api.command import MAX_OPEN_COMMANDS
from orchestrator.api.durations import format_duration
from orchestrator.api.status import Phase, Reason
from orchestrator.controllers.disruption import capacity, decisions
from orchestrator.controllers.disruption import record as records
from orchestrator.controllers.disruption.case import Case
from orchestrator.controllers.disruption.halt import Halt
from orchestrator.controllers.disruption.placement import placeholders
from orchestrator.controllers.disruption.preview import plan_of
from orchestrator.controllers.disruption.review import Review, summary
from orchestrator.controllers.disruption.store import TOO_MANY, open_count
from orchestrator.engine.outcomes import Outcome


def admit(case: Case) -> Outcome:
    status = case.status
    if status.reason == Reason.MALFORMED:
        raise Halt(Reason.MALFORMED, status.message)
    case.check_not_cancelled()
    if decisions.is_overdue(status, case.turn.now()):
        limit = format_duration(decisions.LONGEST_PENDING)
        raise Halt(Reason.EXPIRED, f"no worker could admit it within {limit}; submit it again under a new id")
    # The failover may have lost a refusal or a cancellation that its caller has already been told of.
    if not status.dry_run and case.commands.is_inherited(case.id):
        raise Halt(Reason.INTERRUPTED, "Redis failed over before it was admitted; submit it again under a new id")
    # One that was created in the cluster has passed no limit on its way in.
    if case.record and open_count(case.turn.ledger.redis) > MAX_OPEN_COMMANDS:
        raise Halt(Reason.OVERLOADED, TOO_MANY)

    review = Review.for_admission(case.turn, case.cluster, status)
    if status.dry_run:
        status.plan = plan_of(review)
    if review.standing:
        # Whatever else is wrong with a node that is taken or unknown, that alone explains it.
        first = review.standing[0]
        alone = first.reason in (Reason.CONFLICT, Reason.UNKNOWN_NODE)
        raise Halt(first.reason, summary([first] if alone else review.standing))
    if status.dry_run:
        return case.enter(Phase.SUCCEEDED, Reason.DRY_RUN, "it would be admitted; nothing was changed")

    # Found out later, this would have cost a machine and the whole of the timeout.
    sample = review.needs[:1] if status.checks_placement and not status.terminate_first else []
    if sample and (why := placeholders.rejection(case.cluster, case.id, sample[0], case.turn.now())):
        raise Halt(Reason.NO_PLACE, f"no place can be proved, since placeholder pods are rejected: {why}")

    nodes = [*(subject.result for subject in review.subjects), *review.replacements]
    case.claim(nodes)
    if exceeded := case.reserve(review.quotas):
        raise Halt(exceeded[0].reason, summary(exceeded))

    if case.record:
        case.record = case.cluster.edit(records.DISRUPTION, case.record, records.hold)
        case.check_not_cancelled()
    case.record = case.record or case.cluster.create(records.DISRUPTION, records.new_record(status))
    nodes += capacity.planned(case, case.record, review.launches)
    # Until the record existed, another worker could end the command in Redis alone. This fenced call finds
    # that out; from here on, the record's resourceVersion does.
    case.claim(nodes)
    status.nodes = nodes
    if status.override:
        case.note_override(f"overrides: {', '.join(status.override)}")
    if status.awaits_capacity and not status.checks_placement:
        case.note_override("placement is off, so pods may be left without a node")
    case.note_overridden(review.blockers)
    return case.enter(Phase.WAITING, Reason.ADMITTED, "its nodes are claimed")
