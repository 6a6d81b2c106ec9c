"""Read scans as `read` would, and measure the results against a table of true values."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

from gradeline.filenames import ERROR_REJECT_PLOT_FILE, EVALUATION_DIRECTORY, METRICS_FILE
from gradeline.jobs.job import Job
from gradeline.sources.files import find_images
from gradeline.workflows.batch import BatchRun, Progress
from gradeline_stages.core.errors import UsageError
from gradeline_stages.evaluation.forms import compute_form_metrics, draw_error_reject
from gradeline_stages.evaluation.ground_truth import match_documents, read_truth

TRUTH_FILES = ("truth.csv", "truth.xlsx")


def evaluate_forms(
    job: Job,
    scans: Path,
    truth_file: Path | None,
    output_directory: Path | None,
    progress: Progress,
) -> dict[str, Any]:
    """Read `scans` with `job`, and return the metrics under their JSON keys.

    If `truth_file` is None, it is looked for in `scans` and its parent. `output_directory`, if
    given, gets the results, the metrics and the error-reject plot. `progress` wraps the pages.
    """
    files = find_images([scans], with_pdf=True)
    truth = read_truth(truth_file or _find_truth_file(scans), job.field_names or [])
    with BatchRun(job, files, output_directory) as batch:
        # Not `batch.iter_results`: corrections made in the console must not count.
        results = list(job.collate_documents(chain.from_iterable(progress(batch, len(files)))))
    pairs, unmatched_results = match_documents(truth, results)
    if not (matched := [(document, result) for document, result in pairs if result]):
        raise UsageError(f"truth: none of its files is among the scans in {scans}")
    metrics = {
        "format_version": 1,
        "model": job.model_version,
        "rules": job.rules_version,
        **compute_form_metrics(matched, job.resources.templates),
        "failed": {
            result.piece_id: result.reasons[0] for _, result in matched if result.status == "failed"
        },
        "truth_without_scan": [document.file for document, result in pairs if not result],
        "scans_without_truth": [result.piece_id for result in unmatched_results],
    }
    if not metrics["fields"]:
        raise UsageError("truth: it has no column for any field of the forms that were found")
    if output_directory is not None:
        (output_directory / EVALUATION_DIRECTORY).mkdir(exist_ok=True)
        (output_directory / METRICS_FILE).write_text(
            json.dumps(metrics, indent=2), encoding="utf-8"
        )
        draw_error_reject(metrics, output_directory / ERROR_REJECT_PLOT_FILE)
    return metrics


def _find_truth_file(scans: Path) -> Path:
    candidates = (directory / name for directory in (scans, scans.parent) for name in TRUTH_FILES)
    if truth_file := next((path for path in candidates if path.is_file()), None):
        return truth_file
    raise UsageError(f"there is no truth.csv in or beside {scans}: name the table with --truth")
