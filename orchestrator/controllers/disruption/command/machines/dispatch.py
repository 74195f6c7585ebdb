"""Gives a provider an order, and does for it what it cannot do itself: storing, locking, and telling commands apart."""

from collections.abc import Callable
from dataclasses import replace

from orchestrator.api.disruption.plan import Blocker
from orchestrator.api.disruption.scaling import Scaling
from orchestrator.api.disruption.status import NodeResult, Reason, Shape
from orchestrator.controllers.disruption.command.run import Run
from orchestrator.controllers.disruption.nodes.machines import Machine
from orchestrator.controllers.disruption.providers import registry
from orchestrator.controllers.disruption.providers.orders import Answer, Guard, Order
from orchestrator.controllers.disruption.storage.store import Quota, holds_scope_of
from orchestrator.sdk import Cluster

# Such a share has no limit. It only leads other commands to this one's status.
_NEVER = Blocker(reason=Reason.BLOCKED, message="")


def launch(run: Run, result: NodeResult, shape: Shape | None) -> Answer:
    return _carry_out(run, result, registry.provider_of(result).launch, lambda order: replace(order, shape=shape))


def observe(run: Run, result: NodeResult) -> Answer:
    return _carry_out(run, result, registry.provider_of(result).observe)


def guard(run: Run, result: NodeResult, stage: Guard) -> str | None:
    """Returns why the stage may not go on yet."""
    commands = run.commands
    if result.group and (unread := commands.unread_holder(result)):
        return f"waiting for command {unread}, which shares its guards on {result.group}, to be read again"

    def complete(order: Order) -> Order:
        if not result.group:
            return replace(order, stage=stage)
        held, extras = commands.holds(result, but=run.id), commands.extras(result)
        return replace(order, stage=stage, held_by_others=held, extras=extras)

    return _carry_out(run, result, registry.provider_of(result).guard, complete).waiting


def end(run: Run, result: NodeResult, observed: Machine) -> Answer:
    return _carry_out(run, result, registry.provider_of(result).end, lambda order: replace(order, observed=observed))


def _carry_out(
    run: Run,
    result: NodeResult,
    ask: Callable[[Cluster, Order], Answer],
    complete: Callable[[Order], Order] = lambda order: order,
) -> Answer:
    """Returns as soon as `result` has a machine that it had not, since that may have pods."""
    now = run.now()
    while True:
        order = complete(Order(run.status.model_copy(), result.model_copy(), now))
        run.context.ensure_held()
        answer = _choose(run, ask(run.cluster, order))
        if holder := _store(run, result, answer):
            return order.wait(f"waiting for command {holder} to finish changing {result.group}")
        if answer.error:
            raise answer.error
        if not answer.is_intent:
            return answer


def _choose(run: Run, answer: Answer) -> Answer:
    """Takes the first newcomer that no other command has."""
    if not answer.newcomers:
        return answer
    result = answer.machine
    # Asked after the listing: a command that has added a member holds the lock until it has locked that one.
    if (holder := run.commands.group_holder(result)) not in (None, run.id):
        return Answer(result, waiting=f"waiting for command {holder} to finish changing {result.group}")
    scaling = (result.scaling or Scaling()).model_copy(update={"has_lock": None, "asked_at": None})
    for member in answer.newcomers:
        found = result.model_copy(
            update={"machine_id": member.id, "provider_id": member.provider_id, "scaling": scaling}
        )
        if not run.commands.is_counted(found) and run.commands.lock(run.context, [found]) is None:
            return Answer(found)
    return answer


def _store(run: Run, result: NodeResult, answer: Answer) -> str | None:
    """Stores nothing if another command has the lock that the answer asks for, and returns that command."""
    status, commands, wanted = run.status, run.commands, answer.machine
    before, after = result.scaling or Scaling(), wanted.scaling or Scaling()
    # The record says so before the group is changed, so the lock is rebuilt if Redis is lost.
    if after.has_lock and not before.has_lock and (holder := commands.lock_group(run.context, result)):
        return holder
    if after.holds and not before.holds:
        run.reserve([Quota(holds_scope_of(result), {run.id: 1}, _NEVER)])
    is_found = wanted.machine_id != result.machine_id
    must_save = answer.is_intent or is_found or wanted.scaling != result.scaling
    for name, value in wanted:
        setattr(result, name, value)
    if answer.raised_pool:
        status.raised_pools = [*(status.raised_pools or []), answer.raised_pool]
    if answer.warning:
        status.note_warning(answer.warning)
    if is_found:
        commands.lock(run.context, [result])
    if must_save:
        run.save()
    fellows = (each for each in status.nodes if (each.provider, each.group) == (result.provider, result.group))
    if before.has_lock and not any(each.scaling and each.scaling.has_lock for each in fellows):
        commands.unlock_group(run.context, result)
    return None
