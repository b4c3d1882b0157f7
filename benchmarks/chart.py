"""Draws the figures that peers.py wrote as an SVG: for each model, tosac's speed over that of the fastest peer."""

import argparse
from html import escape
from pathlib import Path

from figures import Figures, Row, milliseconds, thread_count

WIDTH, TOP, ROW_HEIGHT, BAR_HEIGHT = 820, 76, 28, 18
BARS_LEFT, BARS_WIDTH, TOSAC_RIGHT, PEER_RIGHT = 190, 350, 640, 700

# The chart has no background, and each colour has a contrast of 4:1 or more on both white and near black.
STYLE = """
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #737b85 }
.title { font-size: 16px; font-weight: 600 }
.end { text-anchor: end }
.middle { text-anchor: middle }
.level { fill: #737b85; opacity: 0.35 }
.ahead { fill: #2f7de1; font-weight: 600 }
.behind { fill: #c8611a; font-weight: 600 }
line { stroke: #737b85 }
"""


def text(x: float, y: float, content: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" class="{style}">{escape(content)}</text>'


def bar(left: float, right: float, top: float, style: str) -> str:
    return f'<rect x="{left:.1f}" y="{top:.0f}" width="{right - left:.1f}" height="{BAR_HEIGHT}" class="{style}"/>'


def row_shapes(row: Row, top: float, unit: float) -> list[str]:
    """The bar is grey as far as the peer gets, and coloured beyond."""
    end, level, baseline = BARS_LEFT + row.ratio * unit, BARS_LEFT + unit, top + 14
    style = "ahead" if row.ratio >= 1 else "behind"
    return [
        text(BARS_LEFT - 10, baseline, row.model, "end"),
        bar(BARS_LEFT, min(end, level), top, "level"),
        bar(min(end, level), max(end, level), top, style),
        text(max(end, level) + 6, baseline, f"{row.ratio:.2f}×", style),
        text(TOSAC_RIGHT, baseline, milliseconds(row.tosac_ms), "end"),
        text(PEER_RIGHT, baseline, milliseconds(row.peer_ms), "end"),
        text(PEER_RIGHT + 8, baseline, row.fastest_peer),
    ]


def chart(figures: Figures, threads: int) -> str:
    rows = figures.on(threads)
    if not rows:
        raise SystemExit(f"error: there are no figures for {thread_count(threads)}")
    unit = BARS_WIDTH / max(1.5, *(row.ratio for row in rows))
    level, bottom = BARS_LEFT + unit, TOP + ROW_HEIGHT * len(rows)
    peers = ", ".join(peer for peer in figures.versions if any(peer in row.peers_ms for row in rows))
    title = "Speed of tosac over the fastest other engine"
    shapes = [
        f"<title>{title}</title><style>{STYLE}</style>",
        text(8, 20, title, "title"),
        text(8, 40, f"Against {peers}. {figures.processor}, {thread_count(threads)}."),
        text(level, TOP - 10, "1×", "middle"),
        text(TOSAC_RIGHT, TOP - 10, "tosac, ms", "end"),
        text(PEER_RIGHT - 30, TOP - 10, "Fastest other, ms"),
    ]
    for position, row in enumerate(rows):
        shapes += row_shapes(row, TOP + ROW_HEIGHT * position, unit)
    shapes.append(f'<line x1="{level:.1f}" x2="{level:.1f}" y1="{TOP - 5}" y2="{bottom - 5}"/>')
    size = f'width="{WIDTH}" height="{bottom}" viewBox="0 0 {WIDTH} {bottom}"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">', *shapes, "</svg>\n"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", type=Path)
    parser.add_argument("svg", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    options.svg.write_text(chart(Figures.read(options.figures), options.threads), encoding="utf-8")
