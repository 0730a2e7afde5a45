"""Runs a file of Flink SQL on a cluster in a child process, until it is killed.

Usage: python -m consumers.flink FILE JAR...
"""

import os
import sys
from pathlib import Path

from pyflink.common import Configuration  # type: ignore[import-not-found]
from pyflink.table import EnvironmentSettings, TableEnvironment  # type: ignore[import-not-found]

SETTINGS = {
    "parallelism.default": "1",
    "rest.bind-address": "127.0.0.1",
    "jobmanager.bind-host": "127.0.0.1",
    "taskmanager.bind-host": "127.0.0.1",
    "table.exec.mini-batch.enabled": "true",
    "table.exec.mini-batch.allow-latency": "500 ms",
    "table.exec.mini-batch.size": "5000",
}


def main(file: str, *jars: str) -> None:
    # Or PyFlink would start a server for functions in Python, which needs Beam.
    os.environ["_python_worker_execution_mode"] = "process"
    configuration = Configuration()
    for key, value in SETTINGS.items():
        configuration.set_string(key, value)
    configuration.set_string(
        "pipeline.jars", ";".join(Path(jar).absolute().as_uri() for jar in jars)
    )
    settings = (
        EnvironmentSettings.new_instance()
        .in_streaming_mode()
        .with_configuration(configuration)
        .build()
    )
    tables = TableEnvironment.create(settings)
    # An empty line ends a statement.
    for statement in Path(file).read_text().split("\n\n"):
        tables.execute_sql(statement).wait()


if __name__ == "__main__":
    main(*sys.argv[1:])
