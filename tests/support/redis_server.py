from redis import RedisError

from orchestrator import processes
from orchestrator.engine import store
from orchestrator.sandbox import binaries
from tests.support.waiting import eventually
from workers import embedded_redis


class RedisServer:
    def __init__(self, folder):
        self._config, self.url = embedded_redis.configure(folder)
        self.redis = store.connect(self.url)
        self.start()

    def start(self):
        self.process = processes.spawn([binaries.locate(binaries.REDIS)["redis-server"], self._config])
        eventually(self._answers)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.redis.ping()
        except RedisError:
            return False
