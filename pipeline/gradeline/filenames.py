"""The names of the files and subdirectories in an `--out` directory.

They are part of the stored format. `gradeline.outputs.directory` writes the directory; the names
are here because lower layers must recognize one.
"""

from pathlib import Path

RUN_FILE = "gradeline-run.json"  # the run's settings; also the lock, and the directory's marker
RESULTS_FILE = "results.jsonl"
PAGES_FILE = ".pages.jsonl"  # forms only: the page results that RESULTS_FILE is collated from
INPUTS_FILE = ".inputs.jsonl"  # the index from input files to results
IDENTITIES_FILE = ".identities.jsonl"  # the inputs of results by several models
RULES_FILE = ".rules.json"
DIRECTORY_STORE_FILE = "console.db"  # the console's corrections and rule changes

PIECES_TABLE_FILE = "pieces.csv"
DEFECTS_TABLE_FILE = "defects.csv"
DOCUMENTS_TABLE_FILE = "documents.csv"
REPORT_FILE = "report.html"

OVERLAYS_DIRECTORY = "overlays"
CROPS_DIRECTORY = "crops"
EVALUATION_DIRECTORY = "evaluation"
METRICS_FILE = f"{EVALUATION_DIRECTORY}/figures.json"
ERROR_REJECT_PLOT_FILE = f"{EVALUATION_DIRECTORY}/error-reject.png"


def has_form_results(directory: Path) -> bool:
    """Return whether the `--out` directory `directory` holds results of forms."""
    return (directory / PAGES_FILE).exists()


def get_image_directory_names(directory: Path) -> tuple[str, ...]:
    """Return the subdirectories of the `--out` directory `directory` that hold generated images."""
    if has_form_results(directory):
        return CROPS_DIRECTORY, EVALUATION_DIRECTORY
    return (OVERLAYS_DIRECTORY,)
