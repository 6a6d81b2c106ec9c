"""The cases of the complexity benchmark, by name."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.performance.complexity.workloads import Workloads
from benchmarks.support.resource_usage import ResourceUsage

SIZE_FACTOR = 10

CaseFunction = Callable[[Workloads, int], ResourceUsage]


class ComplexityCase(NamedTuple):
    """A function that measures one feature, the input sizes to give it, and their unit."""

    measure: CaseFunction
    sizes: tuple[int, ...]
    unit: str


CASES: dict[str, ComplexityCase] = {}


def register_case(size: int, unit: str, scales: bool = True) -> Callable[[CaseFunction], None]:
    """Return a decorator that registers `measure_a_b` as the case `a-b`.

    The case runs at `size` and, if `scales`, at `SIZE_FACTOR` times that.
    """

    def register(measure: CaseFunction) -> None:
        name = measure.__name__.removeprefix("measure_").replace("_", "-")
        sizes = (size, SIZE_FACTOR * size) if scales else (size,)
        CASES[name] = ComplexityCase(measure, sizes, unit)

    return register
