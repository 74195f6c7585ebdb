"""Publishing steps as Celery messages.

Celery's `send_task` costs a round trip and much CPU for each message, and a caller would have to import Celery.
So these are written in Celery's documented message protocol, version 2, and pushed in one command.
"""

import uuid
from base64 import b64encode
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import orjson
from redis import RedisError

from orchestrator.engine.work_queue import Message, QueueSpec, WorkQueue

MESSAGE_VERSION = 1
# Begins the delivery tag of a message that runs at once. If such a message is lost, the work queue sends it again.
IMMEDIATE_TAG = "wake-up:"

_NO_CANVAS = dict.fromkeys(("callbacks", "errbacks", "chain", "chord"))


def task_name(queue: QueueSpec, step: str) -> str:
    return f"{queue.name}.{step}"


def arguments(message: Message) -> tuple[str, int, int]:
    return message.name, message.generation, MESSAGE_VERSION


def publish(work_queue: WorkQueue, messages: Sequence[Message]) -> None:
    """Never fails: the work queue already holds these, so the sweeper sends whatever does not get through."""
    try:
        if messages:
            work_queue.redis.lpush(work_queue.spec.name, *(_envelope(work_queue.spec, each) for each in messages))
    except RedisError as error:
        import structlog  # slow to import, and a client needs it for nothing else

        structlog.get_logger().warning(
            "left wake-ups to the sweeper", controller=work_queue.spec.name, error=str(error)
        )


def _envelope(queue: QueueSpec, message: Message) -> bytes:
    task_id = str(uuid.uuid4())
    headers = {
        "lang": "py",
        "task": task_name(queue, message.step),
        "id": task_id,
        "root_id": task_id,
        "eta": datetime.now(UTC) + timedelta(seconds=message.countdown) if message.countdown else None,
        "retries": 0,
        "argsrepr": repr(arguments(message)),
        "kwargsrepr": "{}",
        "ignore_result": True,
    }
    properties = {
        "correlation_id": task_id,
        "delivery_tag": task_id if message.countdown else IMMEDIATE_TAG + task_id,
        "delivery_info": {"exchange": "", "routing_key": queue.name},
        "priority": 0,
        "body_encoding": "base64",
    }
    return orjson.dumps(
        {
            "body": b64encode(orjson.dumps([arguments(message), {}, _NO_CANVAS])).decode(),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": headers,
            "properties": properties,
        }
    )
