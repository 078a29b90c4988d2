"""Draws docs/benchmarks.svg from the tables in docs/benchmarks.md.

python benches/chart.py
"""

import math
from html import escape
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
CASES = [
    "contributions",
    "lightgbm",
    "xgboost",
    "threshold-join",
    "knn-join",
    "nearest-parquet",
    "forest",
    "trained",
    "small",
    "columns",
    "medium",
    "large",
    "nearest-odd",
    "embed",
]
WIDTH, ROW, AXIS, DOUBLING = 860, 26, 400, 60


def bar(top: int, work: str, peer: str, ratio: float) -> str:
    """On a logarithmic scale, so that a loss points left."""
    length = DOUBLING * math.log2(ratio)
    colour = "#2b7a4b" if ratio >= 1 else "#b3412e"
    return (
        f'<text x="{AXIS - 20}" y="{top + 14}" text-anchor="end">{escape(work)}</text>'
        f'<rect x="{AXIS + min(length, 0):.0f}" y="{top}" width="{max(abs(length), 1):.0f}"'
        f' height="18" fill="{colour}"/>'
        f'<text x="{AXIS + max(length, 0) + 8:.0f}" y="{top + 14}">{ratio:g}x {escape(peer)}</text>'
    )


def main() -> None:
    lines = (DOCS / "benchmarks.md").read_text().splitlines()
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines]
    by_case = {row[0]: row for row in rows if row}
    bars = []
    for position, case in enumerate(CASES):
        _, work, _, peer, ratio, *_ = by_case[case]
        bars.append(bar(10 + ROW * position, work, peer, float(ratio)))
    height = 12 + ROW * len(CASES)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}"'
        ' font-family="sans-serif" font-size="13">',
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        *bars,
        f'<path d="M{AXIS} 4V{height - 4}" stroke="black"/></svg>\n',
    ]
    (DOCS / "benchmarks.svg").write_text("\n".join(parts))


if __name__ == "__main__":
    main()
