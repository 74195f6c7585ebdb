"""The dry run of a rollout, on its way through Redis to a worker and back."""

import json
import uuid
from collections.abc import Mapping

from orchestrator.api.disruption.query import LIFETIME, Answer
from orchestrator.api.disruption.rollout import RolloutRequest
from orchestrator.controllers.disruption.storage.queries import PREFIX
from orchestrator.controllers.disruption.storage.store import CONTROLLER_NAME
from orchestrator.sdk import Store

TASK = "plan"
# Its key in the work queue is like that of a Query, but no object's name has a colon.
MARK = "plan:"


def ask(store: Store, request: Mapping[str, object]) -> str:
    """Returns the name to look for the answer under."""
    name, transaction = MARK + uuid.uuid4().hex, store.redis.pipeline()
    transaction.set(_key("request", name), json.dumps(request), ex=LIFETIME)
    Store.of(store.redis, CONTROLLER_NAME, TASK).wake([PREFIX + name], transaction)
    return name


def request_of(store: Store, name: str) -> RolloutRequest | None:
    """None once nobody waits for it. Raises InvalidInput."""
    text = store.redis.get(_key("request", name))
    return RolloutRequest.parse_json(str(text)) if text else None


def put_answer(store: Store, name: str, answer: Answer) -> None:
    store.redis.set(_key("answer", name), answer.packed(), ex=LIFETIME)


def answer_to(store: Store, name: str) -> Answer | None:
    text = store.redis.get(_key("answer", name))
    return Answer.unpack(str(text)) if text else None


def forget(store: Store, name: str) -> None:
    store.redis.delete(_key("request", name), _key("answer", name))


def _key(part: str, name: str) -> str:
    return Store.key(CONTROLLER_NAME, part, name)
