"""The medians as an SVG of bar charts, each on its own scale."""

from html import escape

from .report import COMPARED, LABELS, number
from .results import Metric, Results, contender_of, field, rate

COLOURS = {"debezium": "#d08b2c", "pgwake": "#2563b0", "limits": "#b4bac2"}
WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE = 720, 200, 440, 20


def text(x: float, y: float, content: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{attributes}>{escape(content)}</text>'


def svg(results: Results) -> str:
    panels: list[tuple[str, str, Metric, int]] = [
        (part, f"{part.replace('-', ' ')}: events a second", rate, 0)
        for part in COMPARED
    ]
    title = "commit to consumer: p99 in milliseconds (lower is better)"
    panels.append(("latency", title, field("p99_ms"), 1))

    shapes, y = [], 0
    for part, title, metric, digits in panels:
        bars = {s: results.median(part, s, metric) or 0 for s in results.series(part)}
        if not any(bars.values()):
            continue
        y += LINE * 3 // 2
        shapes.append(text(12, y, title, ' font-weight="bold"'))
        for series, value in bars.items():
            y += LINE
            length = BAR_WIDTH * value / max(bars.values())
            shapes += [
                text(LABEL_WIDTH - 8, y, LABELS[series], ' text-anchor="end"'),
                (
                    f'<rect x="{LABEL_WIDTH}" y="{y - 12}" width="{length:.1f}"'
                    f' height="15" fill="{COLOURS[contender_of(series)]}"/>'
                ),
                text(LABEL_WIDTH + length + 6, y, number(value, digits)),
            ]
    return "\n".join(
        [
            (
                f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}"'
                f' height="{y + LINE}" font-family="sans-serif" font-size="13" fill="#222">'
            ),
            "<title>pgwake and Debezium, side by side</title>",
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )
