"""Raw results: a file with one line of JSON for each measurement, written as soon as it is made."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from .stack import Figures, say

CONTENDERS = ["debezium", "pgwake", "limits"]

Metric = Callable[[Figures], float]


def contender_of(series: str) -> str:
    name = series.split("-")[0]
    return name if name in CONTENDERS else "limits"


def rate(line: Figures) -> float:
    return float(line["size"] / line["seconds"])


def rate_from_launch(line: Figures) -> float:
    return float(line["size"] / (line["seconds"] + line.get("startup_seconds", 0)))


def field(name: str) -> Metric:
    return lambda line: float(line[name])


def cpu_micros(process: str) -> Metric:
    return lambda line: float(line["cpu_seconds"][process] * 1e6 / line["size"])


def read(path: Path) -> list[Figures]:
    return [json.loads(line) for line in path.read_text().splitlines() if line]


class Results:
    def __init__(self, path: Path, reused: list[Path]) -> None:
        self.path = path
        self.lines = read(path) if path.exists() else []
        self.reused = [read(other) for other in reused]
        # The machine and the settings, for the lines added from now on.
        self.context: Figures = {}

    def has(self, part: str, series: str, size: float, run: int) -> bool:
        return any(
            (line["part"], line["series"], line["size"], line["run"])
            == (part, series, size, run)
            for line in self.lines
        )

    def add(
        self, part: str, series: str, size: float, run: int, figures: Figures
    ) -> None:
        line: Figures = {"part": part, "series": series, "size": size, "run": run}
        line |= figures | {"time": time.strftime("%FT%T%z")} | self.context
        self.lines.append(line)
        with self.path.open("a") as file:
            print(json.dumps(line), file=file)
        say(f"{part}, {series}, run {run}: {summary(line)}")

    def runs(self, part: str, series: str) -> list[Figures]:
        """From the first file that has the series, and of the size that it measured last."""
        for lines in (self.lines, *self.reused):
            found = [x for x in lines if (x["part"], x["series"]) == (part, series)]
            if found:
                return [line for line in found if line["size"] == found[-1]["size"]]
        return []

    def series(self, part: str) -> list[str]:
        lines = (line for file in (self.lines, *self.reused) for line in file)
        names = dict.fromkeys(line["series"] for line in lines if line["part"] == part)
        return sorted(names, key=lambda name: CONTENDERS.index(contender_of(name)))

    def median(self, part: str, series: str, metric: Metric) -> float | None:
        runs = self.runs(part, series)
        return median(map(metric, runs)) if runs else None


def summary(line: Figures) -> str:
    if "p99_ms" in line:
        return f"p50 {line['p50_ms']:.1f} ms, p99 {line['p99_ms']:.1f} ms"
    if "core_percent" in line:
        return f"{line['core_percent']:.2f}% of a core"
    cpu = (f"{name} {cpu_micros(name)(line):.1f}" for name in line["cpu_seconds"])
    return f"{rate(line):,.0f} a second, {rate_from_launch(line):,.0f} from the launch; µs of CPU each: {', '.join(cpu)}"
