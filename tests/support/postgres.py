"""A throwaway PostgreSQL server, on loopback only."""

import os
import resource
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.programs import missing

PASSWORD = f"pw-{secrets.token_hex(8)}"
ROLES = ("writer", "reader", "eraser")
_SETTINGS = """
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
shared_buffers = 32MB
min_wal_size = 2MB
"""


def _programs():
    """Debian keeps the server's programs off the path."""
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *filter(None, [shutil.which("initdb")])]
    return Path(found[0]).resolve().parent if found else missing("postgresql")


class Server:
    """Its superuser is `owner`, and each of `ROLES` can log in."""

    def __init__(self, folder):
        self._programs, self.folder, self.data = _programs(), folder, folder / "data"
        # The server refuses to run as root.
        self._account = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
        (folder / "password").write_text(PASSWORD)
        for path in (folder, folder / "password") if self._account else ():
            shutil.chown(path, "postgres", "postgres")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.port = probe.getsockname()[1]
        options = "--username=owner --auth=md5 --pwfile=password --encoding=UTF8 --locale=C --no-sync --wal-segsize=1"
        self._run("initdb", *options.split())
        self.configure(f"{_SETTINGS}port = {self.port}")

    def _run(self, program, *arguments, **options):
        command = [self._programs / program, "-D", self.data, *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **self._account, **options)
        assert done.returncode == 0, done.stdout + done.stderr + self.log()

    def log(self):
        return (self.folder / "log").read_text()[-4000:] if (self.folder / "log").exists() else ""

    def configure(self, settings):
        with (self.data / "postgresql.conf").open("a") as file:
            file.write(f"{settings}\n")

    def start(self, largest_file=None):
        """The server takes a file that may not grow as it takes a full disk."""

        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, largest_file))

        self._run("pg_ctl", "-l", "log", "-w", "start", preexec_fn=limit if largest_file else None)

    def stop(self, mode="immediate"):
        """`immediate` is a crash: the next start recovers from the write-ahead log."""
        if (self.data / "postmaster.pid").exists():
            self._run("pg_ctl", "-m", mode, "-w", "stop")

    def url(self, schema="public", role="owner", port=None):
        address = f"127.0.0.1:{port or self.port}"
        return f"postgresql://{role}:{PASSWORD}@{address}/postgres?options=-csearch_path%3D{schema}"

    def schema(self):
        name = f"s{secrets.token_hex(6)}"
        sql(self.url(), f"CREATE SCHEMA {name}")
        return name

    def ledger(self):
        """The owner's URL of a new, empty ledger, on which each of `ROLES` has its rights."""
        from provenance_es import postgres

        url = self.url(self.schema())
        postgres.init(url, **{role: role for role in ROLES})
        return url


def as_role(url, role):
    """A SQLite path stays as it is."""
    return url.replace("//owner:", f"//{role}:") if isinstance(url, str) else url


def sql(url, statement, parameters=None):
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def running():
    # Not under pytest's folder, which only its own user may enter.
    with tempfile.TemporaryDirectory(prefix="provenance-postgres-") as folder:
        server = Server(Path(folder))
        try:
            server.start()
            sql(server.url(), ";".join(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'" for role in ROLES))
            yield server
        finally:
            server.stop()
