import duckdb
import psycopg
import pytest

from tests.export.databases import Database, start_postgresql


@pytest.fixture(scope="session")
def sqlite_database():
    return Database("sqlite")


@pytest.fixture(scope="session")
def duckdb_database():
    with duckdb.connect(config={"threads": 1}) as connection:
        yield Database("duckdb", connection)


@pytest.fixture(scope="session")
def postgresql_database():
    """Each pytest-xdist worker starts its own server, on first use."""
    with (
        start_postgresql() as parameters,
        psycopg.connect(parameters, autocommit=True, prepare_threshold=None) as client,
    ):
        yield Database("postgresql", client)


@pytest.fixture(params=["sqlite", "duckdb", "postgresql"])
def database(request):
    return request.getfixturevalue(f"{request.param}_database")
