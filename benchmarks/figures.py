"""What peers.py measures, as a file and as Markdown. Run on such a file, it prints the tables."""

import json
import statistics
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

# Peers are called from Python, which adds up to 50 microseconds.
SHORTEST_MS_IN_MEAN = 0.2


@dataclass(frozen=True)
class Row:
    model: str
    threads: int
    tosac_ms: float
    peers_ms: dict[str, float]
    left_out: list[str]
    """The peers that refuse the model, or get it wrong."""

    @property
    def fastest_peer(self) -> str:
        return min(self.peers_ms, key=self.peers_ms.__getitem__)

    @property
    def peer_ms(self) -> float:
        return self.peers_ms[self.fastest_peer]

    @property
    def ratio(self) -> float:
        return self.peer_ms / self.tosac_ms


@dataclass(frozen=True)
class Figures:
    processor: str
    versions: dict[str, str]
    rows: list[Row]

    @staticmethod
    def read(file: Path) -> "Figures":
        fields = json.loads(file.read_text())
        return Figures(**fields | {"rows": [Row(**row) for row in fields["rows"]]})

    def write(self, file: Path) -> None:
        file.write_text(json.dumps(asdict(self), indent=1) + "\n")

    def on(self, threads: int) -> list[Row]:
        return [row for row in self.rows if row.threads == threads]


def milliseconds(value: float) -> str:
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def thread_count(threads: int) -> str:
    return "one thread" if threads == 1 else f"{threads} threads"


def table(figures: Figures) -> str:
    sections = []
    for threads in sorted({row.threads for row in figures.rows}):
        rows = figures.on(threads)
        peers = [peer for peer in figures.versions if any(peer in row.peers_ms for row in rows)]
        cells = [["Model", "tosac", *peers, "Ratio"], ["---", *["---:"] * (len(peers) + 2)]]
        for row in rows:
            theirs = [milliseconds(row.peers_ms[peer]) if peer in row.peers_ms else "-" for peer in peers]
            cells.append([row.model, milliseconds(row.tosac_ms), *theirs, f"{row.ratio:.2f}"])
        mean = statistics.geometric_mean(
            [row.ratio for row in rows if row.peer_ms >= SHORTEST_MS_IN_MEAN] or [row.ratio for row in rows]
        )
        least = min(row.ratio for row in rows)
        sections.append(f"In ms, on {thread_count(threads)}. The mean ratio is {mean:.2f}, and the least {least:.2f}.")
        sections.append("\n".join(f"| {' | '.join(line)} |" for line in cells))
    return "\n\n".join(sections)


if __name__ == "__main__":
    print(table(Figures.read(Path(sys.argv[1]))))
