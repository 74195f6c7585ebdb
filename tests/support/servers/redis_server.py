from urllib.parse import urlsplit

from redis import RedisError

from orchestrator import processes
from orchestrator.engine import store
from orchestrator.sandbox import binaries
from tests.support.waiting import eventually
from workers import embedded_redis


class RedisServer:
    def __init__(self, folder, *flags):
        self._config, self.url = embedded_redis.configure(folder)
        self._flags, self.port = flags, urlsplit(self.url).port
        self.redis = store.connect(self.url)
        self.start()

    def start(self):
        program = binaries.locate(binaries.REDIS)["redis-server"]
        self.process = processes.spawn([program, self._config, *self._flags])
        eventually(self._answers, interval=0.005)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            return self.redis.ping()
        except RedisError:
            return False
