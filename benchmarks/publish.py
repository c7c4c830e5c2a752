"""Writes the stored results into the README and its picture, the performance page, and results/README.md.

Run it after measure.py. In the first two, each table goes between `<!-- NAME -->` and `<!-- end -->`.
"""

import re
from pathlib import Path

from cells import duration
from full_tables import full_page
from short_tables import EAGER, headline_cards, headline_contests, short_tables
from store import Stored

from gradops.bench.report import draw_bars

ROOT = Path(__file__).resolve().parents[1]
README, PERFORMANCE = ROOT / "README.md", ROOT / "docs" / "performance.md"
ALL_RESULTS = ROOT / "benchmarks" / "results" / "README.md"
PICTURE = ROOT / "docs" / "images" / "benchmark.png"


def pages() -> dict[Path, str]:
    gpu, cpu = Stored("gpu"), Stored("cpu")
    tables = short_tables(gpu, cpu)

    def filled(page: Path) -> str:
        return re.sub(
            r"(?s)<!-- ([\w ]+) -->\n.*?<!-- end -->",
            lambda match: f"<!-- {match[1]} -->\n\n{tables[match[1]]}\n\n<!-- end -->",
            page.read_text(encoding="utf-8"),
        )

    return {README: filled(README), PERFORMANCE: filled(PERFORMANCE), ALL_RESULTS: full_page(gpu, cpu)}


def draw_headlines(path: Path) -> None:
    gpu, groups = Stored("gpu"), []
    for job, contest in headline_contests(gpu).items():
        times = {name: contest.seconds(name) for name in (contest.own, contest.rival)}
        mark = "" if contest.as_graph else f" {EAGER}"
        bars = {f"{name}: {duration(seconds)}{mark}": seconds for name, seconds in times.items()}
        groups.append((f"{job}\n{contest.result.name}", bars))
    title = f"Time of forward and backward: gradops and the best peer\n{headline_cards(gpu)}"
    draw_bars(groups, title, path, f"CUDA graphs, or eager calls ({EAGER})")


def main() -> None:
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
    draw_headlines(PICTURE)


if __name__ == "__main__":
    main()
