#!/usr/bin/env python3
"""Draw the first table of docs/performance.md as docs/performance.svg."""

import itertools
import math
import re
from pathlib import Path

DOCS_DIRECTORY = Path(__file__).resolve().parents[1] / "docs"
LEFT_MARGIN, TOP_MARGIN, PANEL_WIDTH, ROW_HEIGHT = 70, 56, 215, 22
MIN_RATIO, MAX_RATIO = 0.1, 100.0


def read_table() -> list[list[str]]:
    lines = (DOCS_DIRECTORY / "performance.md").read_text().splitlines()
    start = itertools.dropwhile(lambda line: not line.startswith("|"), lines)
    rows = itertools.takewhile(lambda line: line.startswith("|"), start)
    return [
        [cell.strip() for cell in row.strip("|").split("|")] for row in rows if "---" not in row
    ]


def parse_ratio(cell: str) -> float:
    return float(re.findall(r"([\d.,]+)x", cell)[0].replace(",", ""))


def draw_text(x: float, y: float, content: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{content}</text>'


def draw_panel(left: int, title: str, cells: list[str], goals: list[float]) -> list[str]:
    """Return SVG elements: bars from 1x on a logarithmic axis, and a tick at each row's goal."""

    def scale_to_x(value: float) -> float:
        fraction = math.log(
            min(max(value, MIN_RATIO), MAX_RATIO) / MIN_RATIO, MAX_RATIO / MIN_RATIO
        )
        return left + fraction * (PANEL_WIDTH - 55)

    elements = [
        draw_text(left, 18 + 15 * index, line) for index, line in enumerate(title.split(", to "))
    ]
    for index, (value, goal) in enumerate(zip(map(parse_ratio, cells), goals, strict=True)):
        y, (low, high) = TOP_MARGIN + index * ROW_HEIGHT, sorted((scale_to_x(1), scale_to_x(value)))
        colour, width = "#2a7f62" if value >= goal else "#c8553d", high - low + 1
        elements += [
            f'<rect x="{low:.1f}" y="{y}" width="{width:.1f}" height="14" fill="{colour}"/>',
            f'<path d="M{scale_to_x(goal):.1f} {y - 2}v18" stroke="#222"/>',
            draw_text(max(high, scale_to_x(goal)) + 5, y + 11, f"{value:g}x"),
        ]
    return elements


def main() -> None:
    (_, *titles), *rows = read_table()
    names = [row[0] for row in rows]
    writes = ("load", "build", "fresh", "insert", "update")
    goals = {
        "PostgreSQL": [2.0] * len(rows),
        "CouchDB": [1.0] * len(rows),
        "bare": [0.9] * len(rows),
    }
    goals["SQLite"] = [2.0 if name in writes else 1.0 for name in names]
    width, height = (
        LEFT_MARGIN + PANEL_WIDTH * len(titles),
        TOP_MARGIN + ROW_HEIGHT * len(rows) + 30,
    )
    elements = [
        draw_text(LEFT_MARGIN - 8, TOP_MARGIN + index * ROW_HEIGHT + 11, name, "end")
        for index, name in enumerate(names)
    ]
    for index, title in enumerate(titles):
        goal = next(goal for peer, goal in goals.items() if peer in title)
        elements += draw_panel(
            LEFT_MARGIN + index * PANEL_WIDTH, title, [row[index + 1] for row in rows], goal
        )
    legend = (
        "Throughput over the peer's, on a logarithmic scale. A tick marks the goal; green meets it."
    )
    (DOCS_DIRECTORY / "performance.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="12" fill="#222">\n'
        '<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join([*elements, draw_text(LEFT_MARGIN, height - 10, legend)])
        + "\n</svg>\n"
    )


if __name__ == "__main__":
    main()
