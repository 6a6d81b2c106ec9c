"""Command-line arguments of the benchmarks, and timed runs of `gradeline`."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FRAME_MM_PER_PX = (0.275, 0.686)
FULL_SIZE_MM_PER_PX = (0.06, 0.15)
FRAME_SCALE_OPTION = ("--mm-per-px", "{},{}".format(*FRAME_MM_PER_PX))
JSONL_OPTION = ("--format", "jsonl")
LONG_RUN_FACTOR = 5  # copies of the input in the longer of the two runs that give a rate


@dataclass(frozen=True)
class Installation:
    """The command that starts one installation of Gradeline, and its environment."""

    command: tuple[str, ...]
    environment: Mapping[str, str] | None = None

    @classmethod
    def from_program(cls, program: Path) -> Installation:
        """Return the installation whose `gradeline` executable is `program`."""
        # PYTHONPATH would make it import this installation's code.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return cls((str(program),), environment)

    def build_command(self, *arguments: object) -> list[str]:
        """Return the command line of `gradeline` with `arguments`."""
        return [*self.command, *map(str, arguments)]


CURRENT = Installation((sys.executable, "-m", "gradeline"))


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser whose positional argument INPUTS is parsed to `data`, its subdirectory."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", metavar="INPUTS", type=_parse_inputs, help="the directory that holds data/"
    )
    return parser


def _parse_inputs(text: str) -> Path:
    if not (data_directory := Path(text, "data").resolve()).is_dir():
        raise argparse.ArgumentTypeError(f"{data_directory} is not a directory")
    return data_directory


def time_command(
    *arguments: object, output_path: Path | None = None, installation: Installation = CURRENT
) -> float:
    """Run `gradeline` with `arguments`, and return its wall time in seconds.

    Standard output goes to `output_path`, if that is given. Any exit status but 0 ends the
    benchmark, since a failed piece takes less time than a graded one.
    """
    command = installation.build_command(*arguments)
    with (output_path or Path(os.devnull)).open("wb") as output:
        start_time = time.perf_counter()
        process = subprocess.run(
            command, stdout=output, stderr=subprocess.PIPE, env=installation.environment
        )
        elapsed_s = time.perf_counter() - start_time
    if process.returncode:
        raise SystemExit(
            f"{' '.join(command)} exited with {process.returncode}:\n{process.stderr.decode()}"
        )
    return elapsed_s


def run_json_command(*arguments: object, scratch: Path) -> dict[str, Any]:
    """Run `gradeline` with `arguments` and `--format json`, and return its decoded output."""
    output_path = scratch / "output.json"
    time_command(*arguments, "--format", "json", output_path=output_path)
    return json.loads(output_path.read_text())


def read_json_lines(path: Path) -> list[dict[str, Any]]:
    """Return the decoded lines of the JSON Lines file at `path`."""
    return [json.loads(line) for line in path.read_text().splitlines()]


def link_copies(images: Path, copy_count: int, directory: Path) -> Path:
    """Fill `directory` with `copy_count` symbolic links to each file in `images`, and return it."""
    for copy_index in range(copy_count):
        (copy_directory := directory / str(copy_index)).mkdir(parents=True)
        for image in images.iterdir():
            (copy_directory / image.name).symlink_to(image)
    return directory


def measure_rate(
    arguments: Sequence[object],
    images: Path,
    copies: Path,
    output_path: Path,
    installation: Installation = CURRENT,
) -> float:
    """Return pieces per second, from the difference of two runs so that start-up cancels.

    Parameters
    ----------
    arguments : sequence
        The command and its options, without the input.
    images, copies : Path
        The input directory, and one with `LONG_RUN_FACTOR` copies of it.
    output_path : Path
        Receives the JSON lines of the run on `images`.
    """
    long_s = time_command(*arguments, copies, *JSONL_OPTION, installation=installation)
    short_s = time_command(
        *arguments, images, *JSONL_OPTION, output_path=output_path, installation=installation
    )
    if long_s <= short_s:
        raise SystemExit(
            f"{LONG_RUN_FACTOR} copies of {images} took {long_s:.2f} s and one took "
            f"{short_s:.2f} s: use more images, or an idle machine"
        )
    return (LONG_RUN_FACTOR - 1) * len(read_json_lines(output_path)) / (long_s - short_s)


def measure_interleaved[Key](
    measurements: Mapping[Key, Callable[[], float]], round_count: int
) -> dict[Key, np.ndarray]:
    """Return `round_count` values of each of `measurements`.

    Each round calls all of them, in the reverse order of the round before, to cancel drift.
    """
    values: dict[Key, list[float]] = {key: [] for key in measurements}
    for round_index in range(round_count):
        for key in list(measurements)[:: -1 if round_index % 2 else 1]:
            values[key].append(measurements[key]())
    return {key: np.array(series) for key, series in values.items()}


def format_ratios(rates: np.ndarray, reference_rates: np.ndarray) -> str:
    """Return the median and range of `rates` over `reference_rates`, paired by round."""
    ratios = rates / reference_rates
    return f"{np.median(ratios):.3f} ({ratios.min():.3f} to {ratios.max():.3f})"
