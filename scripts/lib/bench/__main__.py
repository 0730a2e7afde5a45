"""The command line."""

import os
import signal
import sys
import tempfile
import time
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from . import chart, report
from .parts import DEFAULT_PARTS, PARTS, Bench
from .results import CONTENDERS, Results
from .stack import ROOT, BenchError, Stack, say, sql


def names(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        if not set(text.split(",")) <= set(known):
            raise ArgumentTypeError(f"choose from {', '.join(known)}")
        return text.split(",")

    return parse


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError("must be at least 1")
    return int(text)


def setting(text: str) -> tuple[str, str]:
    key, value = text.split("=", 1)
    return key, value


def existing(text: str) -> Path:
    if not Path(text).is_file():
        raise ArgumentTypeError(f"{text} is not a file")
    return Path(text)


def parse_options() -> Namespace:
    parser = ArgumentParser(
        prog="scripts/bench",
        description="Measures pgwake beside Debezium; see docs/performance.md.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "--parts",
        type=names(PARTS),
        default=DEFAULT_PARTS,
        help=f"any of {', '.join(PARTS)}; by default the first {len(DEFAULT_PARTS)}",
    )
    add(
        "--contenders",
        type=names(list(dict.fromkeys([*CONTENDERS, *report.LABELS]))),
        default=CONTENDERS,
        help=f"any of {', '.join(CONTENDERS)}, or single series such as copy-floor",
    )
    add("--rows", type=positive, default=1_000_000, help="in the snapshot of orders")
    add("--runs", type=positive, default=3, help="of each measurement")
    add("--seconds", type=positive, default=6, help="of a latency or idle run")
    add(
        "--stream-buffer",
        type=positive,
        default=64 << 10,
        metavar="BYTES",
        help="the bare slot stream's receive buffer",
    )
    add(
        "--stream-pause",
        type=int,
        default=20,
        metavar="MS",
        help="its wait after a read that empties the socket",
    )
    add(
        "--results",
        type=Path,
        default=ROOT / "target" / "bench" / time.strftime("%Y%m%d-%H%M%S.jsonl"),
        metavar="FILE",
        help="appended to; measurements that it holds are not made again",
    )
    add(
        "--reuse",
        type=existing,
        action="append",
        default=[],
        metavar="FILE",
        help="earlier results, for the series that --results lacks",
    )
    add("--report", type=existing, metavar="FILE", help="only reports on these results")
    for contender in ("pgwake", "debezium"):
        add(
            f"--{contender}-set",
            type=setting,
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="overrides a setting",
        )
    # Lets scripts/bench refuse bad usage before it builds anything.
    add("--dry-run", action="store_true", help="only checks the options")
    return parser.parse_args()


def machine() -> str:
    cpuinfo = Path("/proc/cpuinfo").read_text().splitlines()
    models = (line.split(":", 1)[1].strip() for line in cpuinfo if "model name" in line)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores ({next(models, os.uname().machine)}),"
        f" {memory:.0f} GiB, PostgreSQL {sql('SHOW server_version').split()[0]}"
    )


def measure(options: Namespace, results: Results) -> list[str]:
    """Returns what failed."""
    results.path.parent.mkdir(parents=True, exist_ok=True)
    say(f"results go to {results.path}")
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        bench = Bench(options, cleanup.enter_context(Stack(folder)), results, cleanup)
        results.context = {
            "machine": machine(),
            "pgwake_set": dict(options.pgwake_set),
            "debezium_set": dict(options.debezium_set),
        }
        try:
            for part in options.parts:
                bench.run(part)
        except KeyboardInterrupt:
            bench.failures.append(f"interrupted; resume with --results {results.path}")
        return bench.failures


def main() -> int:
    options = parse_options()
    if options.dry_run:
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results = Results(options.report or options.results, options.reuse)
    try:
        failures = [] if options.report else measure(options, results)
    except BenchError as error:
        failures = [str(error)]
    tables = report.markdown(results)
    print(tables)
    results.path.with_suffix(".md").write_text(tables)
    results.path.with_suffix(".svg").write_text(chart.svg(results))
    say(f"the tables and the chart are in {results.path.with_suffix('.{md,svg}')}")
    for failure in failures:
        say(f"error: {failure}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
