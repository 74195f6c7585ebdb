"""With no watch, queue or lock: eight threads that are told how many there are, and begin on SIGUSR1."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import orjson

from orchestrator.kube.client.credentials import Credentials

if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    connection = Credentials.discover().current()
    pool = connection.pool.connection_from_url(connection.host)

    def mark(number):
        path = f"/apis/bench.orchestrator.dev/v1/widgets/w{number}/status"
        headers = {"Content-Type": "application/merge-patch+json", "Authorization": connection.authorization}
        return orjson.loads(pool.urlopen("PATCH", path, b'{"status": {"seen": true}}', headers).data)

    print("ready", flush=True)
    signal.sigwait([signal.SIGUSR1])
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(mark, range(int(sys.argv[1]))))
    signal.pause()
