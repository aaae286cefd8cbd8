"""SQLite and PostgreSQL adapters that create a store, dump it as SQL and read its rows."""

import sqlite3
import subprocess
import uuid
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from deployment import Clock


class SqliteStore:
    name = "sqlite"

    def __init__(self, directory: Path):
        self.directory = directory
        self.arguments = ["--data", str(directory)]

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def set_clock(self, clock: Clock | None):
        """Does nothing: SQLite runs in the server process and uses its clock."""

    def dump_sql(self) -> dict[str, str]:
        """Returns the SQL dump of each database, keyed by file name."""
        dumps = {}
        for service in ("tree", "workflow"):
            with closing(sqlite3.connect(self.directory / f"{service}.db")) as connection:
                dumps[f"{service}.sql"] = "\n".join(connection.iterdump())
        return dumps

    def select_rows(self, state_machine: str, table: str) -> list[tuple]:
        service = "workflow" if state_machine == "workflow" else "tree"
        with closing(sqlite3.connect(self.directory / f"{service}.db")) as connection:
            return connection.execute(f"SELECT * FROM {state_machine}_{table}").fetchall()


class PostgresStore:
    """A temporary database. The server must be local, and `admin_url` must authenticate a superuser."""

    name = "postgres"

    def __init__(self, admin_url: str):
        self.admin_url = admin_url
        self.database = f"copse_release_{uuid.uuid4().hex}"
        self.url = urlsplit(admin_url)._replace(path=f"/{self.database}").geturl()
        self.arguments = ["--database-url", self.url]

    def __enter__(self):
        execute_sql(self.admin_url, f"CREATE DATABASE {self.database}")
        return self

    def __exit__(self, *exception):
        execute_sql(self.admin_url, f"DROP DATABASE {self.database} WITH (FORCE)")

    def set_clock(self, clock: Clock | None):
        """Overrides `clock_timestamp`, Copse's time source, in new sessions. `None` removes the override."""
        if clock is None:
            execute_sql(self.url, f"DROP SCHEMA fake_time CASCADE; ALTER DATABASE {self.database} RESET search_path")
            return
        execute_sql(
            self.url,
            f"""CREATE SCHEMA fake_time;
            CREATE FUNCTION fake_time.clock_timestamp() RETURNS timestamptz LANGUAGE sql
                AS $$ SELECT pg_read_file('{clock.path}')::timestamp AT TIME ZONE 'UTC' $$;
            ALTER DATABASE {self.database} SET search_path = public, fake_time, pg_catalog""",
        )

    def dump_sql(self) -> dict[str, str]:
        """Returns the SQL dump without psql meta-commands or version-specific SET statements."""
        dump = subprocess.check_output(
            ["pg_dump", "--no-owner", "--no-privileges", "--rows-per-insert=1000", self.url], text=True
        )
        statements = [line for line in dump.splitlines() if line and not line.startswith(("\\", "--", "SET "))]
        return {"database.sql": "\n".join(statements)}

    def select_rows(self, state_machine: str, table: str) -> list[tuple]:
        """Returns the table's rows. The last column is `bytes` and the others are `str`."""
        rows = [
            line.split("|") for line in execute_sql(self.url, f"SELECT * FROM {state_machine}_{table}").splitlines()
        ]
        return [(*values, bytes.fromhex(blob.removeprefix("\\x"))) for *values, blob in rows]


def execute_sql(url: str, sql: str) -> str:
    options = ["--no-psqlrc", "--quiet", "--no-align", "--tuples-only"]
    return subprocess.check_output(["psql", *options, "--command", sql, url], text=True)
