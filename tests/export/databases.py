"""Load a DataFrame into each database engine, and run a statement on it."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.api.types import infer_dtype

from tests.export.planted import convert_cell, quote_identifier, run_sql

COLUMN_TYPES = {
    "integer": "BIGINT",
    "floating": "DOUBLE PRECISION",
    "empty": "DOUBLE PRECISION",
    "decimal": "DECIMAL(38, 20)",
    "boolean": "BOOLEAN",
    "date": "DATE",
    "datetime": "TIMESTAMP",
}


def find_postgresql_directory():
    """Return the directory of the server's programs, or skip the test."""
    programs = [
        *Path("/usr/lib/postgresql").glob("*/bin/initdb"),
        shutil.which("initdb"),
    ]
    if programs[0] is None:
        pytest.skip("PostgreSQL is not installed: apt-get install postgresql")
    return Path(programs[0]).resolve().parent


@contextmanager
def start_postgresql():
    """Run a temporary server on 127.0.0.1, and yield its connection parameters."""
    program_directory = find_postgresql_directory()
    # PostgreSQL refuses to run as root, and nobody cannot enter pytest's tmp_path.
    user = "nobody" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory(prefix="lotustree-postgresql-") as directory:

        def run_program(name, *arguments):
            command = [program_directory / name, "--pgdata=data", *arguments]
            subprocess.run(command, cwd=directory, user=user, check=True, timeout=120)

        password, password_file = secrets.token_hex(), Path(directory, "password")
        password_file.write_text(password)
        if user:
            shutil.chown(directory, user)
            shutil.chown(password_file, user)
        run_program(
            *("initdb", "--username=test", "--auth=scram-sha-256", "--pwfile=password"),
            *("--encoding=UTF8", "--no-locale", "--no-sync"),
        )
        with socket.create_server(("127.0.0.1", 0)) as listener:
            host, port = listener.getsockname()
        options = f"-h {host} -p {port} -k '' -c fsync=off -c jit=off"
        run_program("pg_ctl", "start", "--wait", f"--options={options}")
        try:
            yield f"postgresql://test:{password}@{host}:{port}/postgres"
        finally:
            run_program("pg_ctl", "stop", "--wait", "--mode=immediate")


def infer_column_type(column):
    if column.dtype == np.float32:
        return "REAL"
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        return "TIMESTAMPTZ"
    return COLUMN_TYPES.get(infer_dtype(column.dropna().tolist()), "TEXT")


class Database:
    """A connection to one engine. SQLite needs none, and ignores column types."""

    def __init__(self, dialect, connection=None):
        self.dialect, self.connection = dialect, connection
        self.schema = "public" if dialect == "postgresql" else "main"

    def score_rows(
        self, model, data, table="t", types=None, stores_nan=False, **options
    ):
        """Run `model.to_sql` on `data`, stored with the SQL `types` by column name.

        With `stores_nan`, a missing float is stored as NaN instead of NULL.
        """
        statement = model.to_sql(table, dialect=self.dialect, **options)
        if self.connection is None:
            return run_sql(statement, data, table)
        types = {name: infer_column_type(data[name]) for name in data} | (types or {})
        if self.dialect == "duckdb":
            # Registering is far faster than INSERT, and text preserves every digit.
            texts = {
                name: pd.array(convert_column(data[name], stores_nan), "string")
                for name in data
            }
            self.connection.register("source", pd.DataFrame(texts))
        table = quote_identifier(table)
        columns = ", ".join(f"{quote_identifier(name)} {types[name]}" for name in data)
        self.connection.execute(f"DROP TABLE IF EXISTS {table}")
        self.connection.execute(f"CREATE TABLE {table} ({columns})")
        if self.dialect == "duckdb":
            self.connection.execute(f"INSERT INTO {table} SELECT * FROM source")
        else:
            values = (convert_column(data[name], stores_nan) for name in data)
            with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                for row in zip(*values, strict=True):
                    copy.write_row(row)
        cursor = self.connection.execute(statement)
        names = [column[0] for column in cursor.description]
        return pd.DataFrame(cursor.fetchall(), columns=names)


def convert_column(column, stores_nan):
    """Return each value as text, or None for NULL."""
    missing = "NaN" if stores_nan and column.dtype.kind == "f" else None
    values = map(convert_cell, column.astype(object))
    return [missing if value is None else str(value) for value in values]
