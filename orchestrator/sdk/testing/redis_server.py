"""A real Redis on loopback, set up like the one that `orchestrator up` runs."""

from pathlib import Path
from urllib.parse import urlsplit

from redis import RedisError

from orchestrator import processes
from orchestrator.engine import embedded_redis, store
from orchestrator.sandbox import binaries
from orchestrator.sdk.testing.waiting import eventually


class RedisServer:
    def __init__(self, folder: Path, *flags: str) -> None:
        self._config, self.url = embedded_redis.configure(folder)
        self._flags, self.port = flags, urlsplit(self.url).port
        self.redis = store.connect(self.url)
        self.start()

    def start(self) -> None:
        program = binaries.locate(binaries.REDIS)["redis-server"]
        self.process = processes.spawn([program, self._config, *self._flags])
        eventually(self._answers, interval=0.005)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def _answers(self) -> bool:
        try:
            return bool(self.redis.ping())
        except RedisError:
            return False
