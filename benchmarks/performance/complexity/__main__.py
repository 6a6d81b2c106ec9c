"""Every feature through every interface, on an input and on one ten times its size.

Name cases, or prefixes of their names, to run only those. Exits 1 if the CPU time of any grows
faster than its input. Wall times need idle cores, and all measurements need cached kernels.
"""

import sys
import tempfile
from pathlib import Path

import cv2

from benchmarks.performance.complexity import other_cases, wood_cases  # noqa: F401 (they add cases)
from benchmarks.performance.complexity.registry import CASES
from benchmarks.performance.complexity.workloads import Workloads
from benchmarks.support.commands import create_parser

MAX_CPU_GROWTH = 14  # for ten times the input: CPU caches hold less of it, and timings are noisy


def run_case(name: str, data: Path) -> bool:
    """Print a Markdown table row for case `name`, and return whether it is within the limit."""
    measure, sizes, unit = CASES[name]
    with tempfile.TemporaryDirectory() as scratch:
        workloads = Workloads(data, Path(scratch))
        try:
            usages = [measure(workloads, size) for size in sizes]
        except RuntimeError as error:
            print(f"{name}: {error}", file=sys.stderr)
            return False
    growth = usages[-1].cpu_s / usages[0].cpu_s
    marginal_ms = 1000 * (usages[-1].cpu_s - usages[0].cpu_s) / (sizes[-1] - sizes[0] or 1)
    cells = [
        f"`{name}`",
        f"{'; '.join(f'{size:,}' for size in sizes)} {unit}",
        "; ".join(f"{usage.wall_s:.3g}" for usage in usages),
        "; ".join(f"{usage.cpu_s:.3g}" for usage in usages),
        "; ".join(f"{usage.peak_mb:,.0f}" for usage in usages),
        *([f"{growth:.1f}", f"{marginal_ms:.3g}"] if sizes[1:] else ["", ""]),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return growth <= MAX_CPU_GROWTH


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("cases", nargs="*", default=[""], help=", ".join(CASES))
    options = parser.parse_args()
    if unknown := [
        prefix for prefix in options.cases if not any(name.startswith(prefix) for name in CASES)
    ]:
        parser.error(f"no case's name starts with '{unknown[0]}'")
    cv2.setNumThreads(1)
    print("| Row | Sizes | Wall, s | CPU, s | Memory, MB | CPU growth | CPU for one more, ms |")
    print("|---" * 7 + "|")
    names = [name for name in CASES if name.startswith(tuple(options.cases))]
    if failed_names := [name for name in names if not run_case(name, options.data)]:
        sys.exit(f"these failed, or grow faster than their input: {', '.join(failed_names)}")


if __name__ == "__main__":
    main()
