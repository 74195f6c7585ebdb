"""A Redis master and replica under a Sentinel, on loopback."""

from contextlib import suppress
from urllib.parse import quote

from redis import Redis, RedisError

from orchestrator import pki, processes
from orchestrator.engine import store
from orchestrator.sandbox import binaries
from orchestrator.sdk.testing.waiting import eventually

PASSWORD = "p@ss/w:rd#?;%"


class Sentinels:
    def __init__(self, folder, tls=False):
        self.folder, self._tls, self.processes = folder, tls, {}
        folder.mkdir()
        authority = pki.issue("CN=redis-authority")
        leaf = pki.issue("CN=redis", authority)
        for name, text in {"ca": authority.certificate_pem, "crt": leaf.certificate_pem, "key": leaf.key_pem}.items():
            (folder / name).write_text(text)
        *self.ports, sentinel, dead = processes.free_ports(4)
        shared = f'masterauth "{PASSWORD}"\nrequirepass "{PASSWORD}"\nappendonly yes\nrepl-diskless-sync-delay 0\n'
        self._configure(self.ports[0], shared)
        self._configure(self.ports[1], f"{shared}replicaof 127.0.0.1 {self.ports[0]}\n")
        watching = [f"monitor main 127.0.0.1 {self.ports[0]} 1", f'auth-pass main "{PASSWORD}"']
        watching += ["down-after-milliseconds main 1000", "failover-timeout main 3000"]
        self._configure(sentinel, "requirepass watch\n" + "".join(f"sentinel {each}\n" for each in watching))
        for port in self.ports:
            self.start(port)
        self.await_replica()
        self.start(sentinel, "--sentinel")
        scheme, trust = ("rediss", f"&ssl_ca_certs={folder / 'ca'}") if tls else ("redis", "")
        places = f"127.0.0.1:{dead},127.0.0.1:{sentinel}"
        self.url = f"{scheme}+sentinel://:{quote(PASSWORD, safe='')}@{places}/main/1?sentinel_password=watch{trust}"
        self.redis = store.connect(self.url)
        self._sentinel = self.node(sentinel, "watch")
        eventually(lambda: _attempt(self._sentinel.ping))
        self.await_candidate(self.ports[1])

    def node(self, port, password=PASSWORD):
        secure = {"ssl": True, "ssl_ca_certs": str(self.folder / "ca")} if self._tls else {}
        return Redis(
            "127.0.0.1", port, password=password, decode_responses=True, retry=None, socket_timeout=5, **secure
        )

    def master(self):
        return int(self._sentinel.sentinel_get_master_addr_by_name("main", return_responses=True)[1])

    def set_patience(self, milliseconds):
        self._sentinel.sentinel_set("main", "down-after-milliseconds", milliseconds)

    def await_candidate(self, port):
        """Until the Sentinel would promote that replica."""

        def is_fit(replica):
            return replica["port"] == port and replica["flags"] == "slave" and replica["master-link-status"] == "ok"

        eventually(lambda: any(map(is_fit, self._sentinel.sentinel_slaves("main"))))

    def start(self, port, *flags):
        program = binaries.locate(binaries.REDIS)["redis-server"]
        self.processes[port] = processes.spawn(
            [program, self.folder / f"{port}/conf", *flags], log=self.folder / f"{port}/log"
        )

    def kill(self, port):
        self.processes[port].kill()
        self.processes[port].wait()

    def await_replica(self):
        def is_synced(port):
            return _attempt(lambda: self.node(port).info("replication").get("master_link_status") == "up")

        return eventually(lambda: next(filter(is_synced, self.ports), None))

    def close(self):
        for port in self.processes:
            self.kill(port)

    def _configure(self, port, text):
        (self.folder / str(port)).mkdir()
        files = "".join(
            f"tls-{option}-file {self.folder / name}\n"
            for option, name in (("ca-cert", "ca"), ("cert", "crt"), ("key", "key"))
        )
        listening = (
            f"port 0\ntls-port {port}\ntls-replication yes\ntls-auth-clients no\n{files}"
            if self._tls
            else f"port {port}\n"
        )
        (self.folder / f"{port}/conf").write_text(
            f'bind 127.0.0.1\ndir {self.folder}/{port}\nsave ""\n{listening}{text}'
        )


def _attempt(ask):
    with suppress(RedisError):
        return ask()
