"""The benchmarks need data that the tests lack, so only their imports are checked."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_benchmark_modules_can_be_imported():
    paths = sorted(path.relative_to(ROOT) for path in (ROOT / "benchmarks").rglob("*.py"))
    paths.remove(Path("benchmarks/performance/som.py"))  # it needs the `benchmarks` extra
    program = "\n".join(f"import {'.'.join(path.with_suffix('').parts)}" for path in paths)
    subprocess.run([sys.executable, "-c", program], check=True, cwd=ROOT)
