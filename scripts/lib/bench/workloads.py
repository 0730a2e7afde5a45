"""The data sets. Each is a schema with a table `orders`, and a publication of the same name as the schema."""

from dataclasses import dataclass
from itertools import count

from .stack import DATA, Stack, drop_slots, output, psql, say, sql

PGBENCH_CLIENTS = 4


@dataclass(frozen=True)
class Backlog:
    # Never read itself: each measurement takes a copy.
    slot: str
    end_lsn: str

    def copy_to(self, name: str) -> None:
        sql(f"SELECT pg_copy_logical_replication_slot('{self.slot}', '{name}')")


@dataclass(frozen=True)
class Dataset:
    workload: str
    schema: str
    rows: int
    backlog: Backlog | None
    # With `orders`. Each has as many rows.
    tables: int = 1

    @property
    def table(self) -> str:
        return f"{self.schema}.orders"

    @property
    def names(self) -> list[str]:
        return [*(f"{self.schema}.copy_{n}" for n in range(1, self.tables)), self.table]

    def drop(self) -> None:
        if self.backlog:
            drop_slots(self.backlog.slot)
        sql(f"DROP PUBLICATION {self.schema}")
        # One transaction could not lock thousands of tables.
        listed = f"""SELECT 'DROP TABLE ' || oid::regclass FROM pg_class
            WHERE relkind = 'r' AND relnamespace = '{self.schema}'::regnamespace"""
        psql("-f", "-", input=f"SET synchronous_commit = off; {listed} \\gexec")
        sql(f"DROP SCHEMA {self.schema} CASCADE")


class Loader:
    def __init__(self, stack: Stack) -> None:
        self.stack = stack
        self.numbers = count(1)

    def load(
        self,
        workload: str,
        rows: int,
        *,
        as_backlog: bool = False,
        transaction_rows: int = 1000,
        tables: int = 1,
    ) -> Dataset:
        schema = f"set{next(self.numbers):03}"
        options = f"-c search_path={schema} -c synchronous_commit=off"
        sql(f"CREATE SCHEMA {schema}")
        psql("-v", "rows=0", "-f", DATA / "orders.sql", PGOPTIONS=options)
        if workload in ("keyless", "uuid", "wide", "partitions", "tables"):
            sizes = ["-v", f"rows={rows}", "-v", f"tables={tables}"]
            psql(*sizes, "-f", DATA / f"{workload}.sql", PGOPTIONS=options)
        empty = Dataset(workload, schema, 0, None, tables)
        psql(
            input=f"CREATE PUBLICATION {schema} FOR TABLE {', '.join(empty.names)}"
            f" WITH (publish_via_partition_root = {workload == 'partitions'})"
        )
        if rows == 0:
            return empty

        say(f"loading {rows:,} rows of {workload}")
        slot = f"{self.stack.name}_{schema}"
        if workload == "pgbench":
            sql(f"CREATE SEQUENCE {schema}.order_ids")
        if as_backlog:
            sql(f"SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")
        if workload == "pgbench":
            run_pgbench(rows, options)
        else:
            psql("-c", insertion(rows, transaction_rows), PGOPTIONS=options)
        end_lsn = sql("SELECT pg_current_wal_insert_lsn()")
        # Otherwise both would come by themselves, in the middle of a measurement.
        psql("-c", "VACUUM (FREEZE, ANALYZE)", "-c", "CHECKPOINT")
        backlog = Backlog(slot, end_lsn) if as_backlog else None
        return Dataset(workload, schema, rows, backlog, tables)


def insertion(rows: int, step: int) -> str:
    return f"""DO $$ BEGIN
        FOR id IN 1..{rows} BY {step} LOOP
            PERFORM make_orders(id, least(id + {step} - 1, {rows}));
            COMMIT;
        END LOOP;
    END $$"""


def run_pgbench(rows: int, options: str) -> None:
    clients = PGBENCH_CLIENTS if rows % PGBENCH_CLIENTS == 0 else 1
    output(
        "pgbench",
        "--no-vacuum",
        "--protocol=prepared",
        f"--client={clients}",
        f"--transactions={rows // clients}",
        f"--file={DATA / 'pgbench.sql'}",
        PGOPTIONS=options,
    )
