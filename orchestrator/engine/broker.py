"""Celery's settings."""

from urllib.parse import quote

from celery import Celery

from orchestrator.engine.address import Address


def celery_app(redis_url: str) -> Celery:
    app = Celery("orchestrator", set_as_current=False)
    address = Address.parse(redis_url)
    login = f"{quote(address.username or '', safe='')}:{quote(address.password, safe='')}@" if address.password else ""
    scheme = "sentinel" if address.master else "redis"
    url = ";".join(f"{scheme}://{login}{endpoint}/{address.db}" for endpoint in address.endpoints)
    sentinels = {"master_name": address.master, "sentinel_kwargs": address.sentinel_options} if address.master else {}
    app.conf.update(
        # Unlike broker_url, these two are not overridden by a CELERY_BROKER_URL meant for the caller's own app.
        broker_url=url,
        broker_read_url=url,
        broker_write_url=url,
        broker_use_ssl=address.tls,
        accept_content=["json"],
        worker_pool="threads",
        worker_prefetch_multiplier=1,
        worker_send_task_events=True,
        task_acks_late=True,
        task_reject_on_worker_lost=True,
        task_ignore_result=True,
        task_publish_retry_policy={"max_retries": 1, "interval_start": 0},
        # Without the first, a Redis that turns read-only in a failover ends the worker.
        broker_channel_error_retry=True,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_transport_options={
            # Room for the longest countdown plus a step; past it, Celery delivers a message again.
            "visibility_timeout": 30,
            "unacked_restore_interval": 2,
            "unacked_restore_throttle": 1,
            "unacked_mutex_expire": 10,
            "socket_timeout": 5,
            "socket_connect_timeout": 2,
            "socket_keepalive": True,
            "health_check_interval": 5,
            **sentinels,
        },
    )
    return app
