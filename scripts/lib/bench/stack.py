"""One run's share of the servers: a database, slots and topics under one name, and the tools that use them."""

import json
import os
import secrets
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parents[3]
DATA = ROOT / "tests" / "bench"

Figures = dict[str, Any]


class BenchError(Exception):
    """A measurement cannot be made, or its records are wrong."""


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)


def wait_until(what: str, test: Callable[[], bool], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not test():
        if time.monotonic() > deadline:
            raise BenchError(f"gave up waiting for {what}")
        time.sleep(0.1)


def output(*command: str | Path, input: str = "", **variables: str) -> str:
    done = subprocess.run(
        command,
        env=os.environ | variables,
        input=input,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode != 0:
        raise BenchError(f"{Path(command[0]).name} failed: {done.stderr.strip()}")
    return done.stdout.strip()


def psql(*arguments: str | Path, **variables: str) -> str:
    return output("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", *arguments, **variables)


def sql(statement: str) -> str:
    return psql("-c", statement)


def drop_slots(pattern: str) -> None:
    """Waits until nothing reads the slots whose names are LIKE the pattern."""
    slots = f"FROM pg_replication_slots WHERE slot_name LIKE '{pattern}'"
    wait_until(
        f"the slot {pattern} to be free",
        lambda: sql(f"SELECT count(*) {slots} AND active") == "0",
    )
    sql(f"SELECT pg_drop_replication_slot(slot_name) {slots}")


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def cold_server() -> dict[str, str]:
    """The variables that lead to the PostgreSQL with small buffers and direct I/O."""
    lines = os.environ["COLD_SERVER"].replace("export ", "").splitlines()
    pairs = (line.partition("=") for line in lines)
    return {key: value for key, _, value in pairs if key in ("PGPORT", "PGPASSWORD")}


class Watcher:
    """A tool that is listening, and whose result is still to come."""

    def __init__(self, process: subprocess.Popen[str]) -> None:
        self.process = process

    def tell(self, line: str) -> None:
        assert self.process.stdin is not None
        print(line, file=self.process.stdin, flush=True)

    def result(self, check_connector: Callable[[], None]) -> Figures:
        while True:
            try:
                printed, complaint = self.process.communicate(timeout=2)
                break
            except subprocess.TimeoutExpired:
                check_connector()
        if self.process.returncode != 0:
            check_connector()
            raise BenchError(complaint.strip())
        return dict(json.loads(printed))


class Stack:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = f"bench{secrets.token_hex(3)}"
        self.tools = os.environ["BENCH_TOOLS_BIN"]
        self.numbers = count(1)

    def __enter__(self) -> Self:
        psql("-d", "postgres", "-c", f"CREATE DATABASE {self.name}")
        os.environ["PGDATABASE"] = self.name
        data = Path(sql("SHOW data_directory"))
        pid_files = {
            "postgres": data / "postmaster.pid",
            "broker": Path(os.environ["PGWAKE_STACK"]) / "kafka.pid",
        }
        self.process_arguments = [
            f"--process={name}={path.read_text().split()[0]}"
            for name, path in pid_files.items()
        ]
        return self

    def __exit__(self, *_: object) -> None:
        drop_slots(f"{self.name}%")
        psql("-d", "postgres", "-c", f"DROP DATABASE {self.name} WITH (FORCE)")
        self.tool("delete-topics", self.name)

    @contextmanager
    def trial(self) -> Iterator[str]:
        """A name for one measurement's connector, slot and topic prefix.

        All have one length, because the name is in every record.
        """
        name = f"{self.name}_{next(self.numbers):04}"
        try:
            yield name
        finally:
            drop_slots(name)
            self.tool("delete-topics", name)

    def topic(self, prefix: str, table: str) -> str:
        name = f"{prefix}.{table}"
        self.tool("create-topic", name)
        return name

    def tool(self, *arguments: str, **variables: str) -> Figures:
        return dict(json.loads(output(self.tools, *arguments, **variables)))

    @contextmanager
    def watcher(self, *arguments: str) -> Iterator[Watcher]:
        pipe = subprocess.PIPE
        with subprocess.Popen(
            [self.tools, *arguments], stdin=pipe, stdout=pipe, stderr=pipe, text=True
        ) as process:
            try:
                assert process.stdout is not None
                if process.stdout.readline().strip() != "ready":
                    raise BenchError(process.communicate()[1].strip())
                yield Watcher(process)
            finally:
                process.kill()
