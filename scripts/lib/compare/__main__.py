"""The command line and the report."""

import json
import os
import re
import sys
from argparse import ArgumentParser
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .chains import CHAINS
from .columns import BY_EXTENSION
from .differences import Difference, compare
from .registry import Registry
from .run import Run, sql
from .scenario import Scenario


def seeds(text: str) -> range:
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


def show(difference: Difference) -> None:
    """Long texts are shown from shortly before the point where they part."""
    start = max(0, len(os.path.commonprefix([difference.debezium, difference.pgwake])) - 60)
    print(f"  {difference.place}" + (f"  ({difference.column.definition()})" if difference.column else ""))
    print(f"    Debezium: {difference.debezium[start : start + 500]}")
    print(f"    pgwake:   {difference.pgwake[start : start + 500]}")


def main() -> int:
    parser = ArgumentParser(prog="scripts/compare", description="Compares pgwake's records with Debezium's.")
    parser.add_argument("seeds", nargs="*", type=seeds, default=[range(2 * len(CHAINS))], help="N or FIRST-LAST")
    parser.add_argument("--chain", choices=["none", *CHAINS], help="the transforms; by default the seed picks them")
    parser.add_argument("--jobs", type=int, default=3, help="scenarios to play at once")
    parser.add_argument("--show", action="store_true", help="print each scenario instead of playing it")
    arguments = parser.parse_args()
    available = sql("postgres", "SELECT name FROM pg_available_extensions").split()
    extensions = [name for name in BY_EXTENSION if name in available]
    scenarios = [Scenario(seed, arguments.chain, extensions) for span in arguments.seeds for seed in span]
    if arguments.show:
        for scenario in scenarios:
            print(json.dumps([scenario.config, scenario.steps], indent=2), scenario.setup, scenario.changes, sep="\n")
        return 0

    known = re.findall(r"^\| `([a-z-]+)` \|", Path(os.environ["ROOT"], "docs/differences.md").read_text(), re.MULTILINE)
    registry = Registry()

    def play(scenario: Scenario) -> tuple[int, list[Difference]]:
        try:
            debezium, pgwake = Run(scenario, registry).play()
        except (OSError, RuntimeError) as error:
            return 0, [Difference(f"could not be played: {error}", "", "")]
        return sum(map(len, debezium.topics.values())), list(compare(scenario, debezium, pgwake, registry.schemas))

    listed: Counter[str | None] = Counter()
    records = unlisted = 0
    with ThreadPoolExecutor(arguments.jobs) as pool:
        for scenario, (count, differences) in zip(scenarios, pool.map(play, scenarios), strict=True):
            listed.update(found.listed for found in differences if found.listed in known)
            news = [found for found in differences if found.listed not in known]
            records, unlisted = records + count, unlisted + len(news)
            print(
                f"seed {scenario.seed}: {scenario.converter}, {scenario.chain}, {count} records, {len(news)} unlisted"
            )
            if news:
                print(
                    "  with",
                    {k: v for k, v in scenario.config.items() if not k.startswith(("key.", "value."))},
                    scenario.steps,
                )
            # One example for each column or field.
            examples = {
                (" schema" in found.place, found.place.split(".")[-1].split("] ")[-1]): found for found in news[::-1]
            }
            for found in reversed(examples.values()):
                show(found)
            sys.stdout.flush()
    tables = sum(len(scenario.tables) for scenario in scenarios)
    print(f"{len(scenarios)} scenarios, {tables} tables, {records} records, extensions {extensions}")
    print(f"listed differences: {dict(listed)}\nunlisted differences: {unlisted}")
    return 1 if unlisted else 0


sys.exit(main())
