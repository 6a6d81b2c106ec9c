"""Time and memory of `gradeline read` on a simulated PDF of 1,000 pages, against one of 100."""

import argparse
import itertools
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.support.commands import CURRENT, read_json_lines
from benchmarks.support.resource_usage import get_child_cpu_s, track_peak_memory
from gradeline_stages.synthetic.forms.delivery_note import create_delivery_note, generate_answers
from gradeline_stages.synthetic.forms.filling import fill_form
from gradeline_stages.synthetic.forms.scanning import encode_jpeg, simulate_scan, write_pdf

DISTINCT_DOCUMENT_COUNT = 10


def measure_read(
    pdf: Path, template: Path, output_directory: Path
) -> tuple[float, float, list[float]]:
    """Return wall and CPU seconds of `read`, and the peak MB of it and then of each worker."""
    command = CURRENT.build_command("read", pdf, "--template", template, "--out", output_directory)
    cpu_before_s = get_child_cpu_s()
    start_time = time.perf_counter()
    with (
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process,
        track_peak_memory(process.pid) as peaks_mb,
    ):
        _, log = process.communicate()
    if process.returncode:
        raise SystemExit(log.decode())
    return time.perf_counter() - start_time, get_child_cpu_s() - cpu_before_s, [*peaks_mb.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pages", type=int, default=1000)
    max_pages = parser.parse_args().pages
    form = create_delivery_note()
    rng = np.random.default_rng(0)
    jpegs = [
        encode_jpeg(simulate_scan(page, rng, skew_deg=rng.normal()))
        for _ in range(DISTINCT_DOCUMENT_COUNT)
        for page in fill_form(form, generate_answers(rng), rng)
    ]
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        form.save(scratch / "template")
        for page_count in (max_pages // 10, max_pages):
            pdf = write_pdf(
                scratch / f"{page_count}.pdf", itertools.islice(itertools.cycle(jpegs), page_count)
            )
            output_directory = scratch / str(page_count)
            seconds, cpu_s, (main_mb, *worker_mb) = measure_read(
                pdf, scratch / "template", output_directory
            )
            statuses = Counter(
                line["status"] for line in read_json_lines(output_directory / "results.jsonl")
            )
            print(
                f"{page_count} pages, {pdf.stat().st_size / 1e6:.0f} MB: {seconds:.1f} s, "
                f"{1000 * cpu_s / page_count:.0f} ms of CPU per page; "
                f"peak {main_mb:.0f} MB, "
                f"and {max(worker_mb, default=0):.0f} MB in a worker; documents {dict(statuses)}"
            )


if __name__ == "__main__":
    main()
