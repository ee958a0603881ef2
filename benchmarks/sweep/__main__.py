"""Print the speed sweep as Markdown: python -m benchmarks.sweep [--wall] [NAME...]"""

import argparse
import time

import cv2
from threadpoolctl import threadpool_limits

from benchmarks.common import describe_machine
from benchmarks.sweep import commands, estimators, images, models, video
from benchmarks.sweep.timing import Case, read_cpu_time, time_case

SECTIONS = {
    "Images": images.CASES,
    "Models": models.CASES,
    "Video": video.CASES,
    "Estimators": estimators.CASES,
    "Commands": commands.CASES,
}
COLUMNS = ["Case", "Inputs", "Small", "Large", "Time growth", "Input growth", "Peer", "Small ratio", "Large ratio"]


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}"


def format_seconds(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{format_number(seconds * scale)} {unit}"


def format_cells(case: Case, small: list[float], large: list[float]) -> list[str]:
    """A ratio is the peer's time over haarvest's. Bold marks a ratio below 1, or 1.5 times the input's growth."""

    def format_marked(value: float, is_gap: bool) -> str:
        return f"**{format_number(value)}**" if is_gap else format_number(value)

    growth = large[0] / small[0]
    ratios = [format_marked(peer / own, peer < own) for own, peer in (small, large)]
    return [
        f"`{case.name}`",
        "; ".join(case.input.description.format(*size) for size in (case.input.small, case.input.large)),
        format_seconds(small[0]),
        format_seconds(large[0]),
        format_marked(growth, growth > 1.5 * case.input.growth),
        format_number(case.input.growth),
        f"`{case.peer_name}`",
        *ratios,
    ]


def print_row(cells: list[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a section, or a part of a case's name")
    parser.add_argument("--wall", action="store_true", help="measure wall time instead of CPU time")
    arguments = parser.parse_args()
    selection = {
        title: [case for case in cases if any(name == title or name in case.name for name in arguments.names or [""])]
        for title, cases in SECTIONS.items()
    }
    if not any(selection.values()):
        parser.error(f"no section or case matches {' '.join(arguments.names)}")
    cv2.setNumThreads(1)
    threadpool_limits(1)
    print(describe_machine())
    for title, cases in selection.items():
        if cases:
            print(f"\n### {title}\n")
            print_row(COLUMNS)
            print("|---" * len(COLUMNS) + "|")
        for case in cases:
            print_row(format_cells(case, *time_case(case, time.perf_counter if arguments.wall else read_cpu_time)))


if __name__ == "__main__":
    main()
