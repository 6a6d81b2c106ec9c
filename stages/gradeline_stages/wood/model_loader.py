"""Loading of a detector or anomaly model directory as the resources of a wood job."""

from pathlib import Path

from gradeline_stages.core.errors import UsageError
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.models.anomaly import ANOMALY_MODEL_KIND, AnomalyModel
from gradeline_stages.models.base import DETECTOR, get_model_kind, read_model_kind
from gradeline_stages.models.detector import SHIPPED_MODEL, WEIGHTS_FILE, DetectorModel
from gradeline_stages.models.directory import FINGERPRINTS_FILE, MANIFEST_FILE, read_files
from gradeline_stages.wood.anomaly_detection import AnomalyResources
from gradeline_stages.wood.resources import WoodResources

STARTER_RULES_FILE = "rules.toml"  # in a model directory; used if no rules are configured
TRAINING_FILES = (WEIGHTS_FILE, FINGERPRINTS_FILE)  # optional, and not needed for inference


def find_model_directory(name: str | Path, base_directory: Path = Path()) -> Path:
    """Resolve `name`, a path relative to `base_directory` or the shipped model's name."""
    directory = base_directory / Path(name).expanduser()
    if str(name) == SHIPPED_MODEL.name and not (directory / MANIFEST_FILE).exists():
        return SHIPPED_MODEL
    if not directory.is_dir():
        raise UsageError(
            f"model: '{name}' is not a directory; the shipped model is '{SHIPPED_MODEL.name}'"
        )
    return directory


def read_inference_files(directory: Path) -> dict[str, bytes]:
    """Return the contents, by file name, of the files in `directory` that inference needs."""
    kind = read_model_kind(directory)
    if kind not in (DETECTOR, ANOMALY_MODEL_KIND):
        raise UsageError(
            f"model: {directory} is of the kind '{kind}', which finds no defects to grade by; "
            "`gradeline classify` applies a model that was trained from class directories"
        )
    model_class = DetectorModel if kind == DETECTOR else AnomalyModel
    return model_class.read_files(directory)


def read_model_files(directory: Path) -> dict[str, bytes]:
    """Return the files of `read_inference_files`, and those of `TRAINING_FILES` that exist."""
    names = [name for name in TRAINING_FILES if (directory / name).exists()]
    return read_inference_files(directory) | read_files(directory, *names)


def select_inference_files(files: dict[str, bytes]) -> dict[str, bytes]:
    """Return the output of `read_model_files` without `TRAINING_FILES`."""
    return {name: content for name, content in files.items() if name not in TRAINING_FILES}


def create_resources(files: dict[str, bytes], source_name: str, rules: Rules) -> WoodResources:
    """Load the model in `files` and pair it with `rules`. `source_name` appears in errors."""
    if get_model_kind(files) == ANOMALY_MODEL_KIND:
        return AnomalyResources(AnomalyModel.from_files(files, source_name), rules)
    return WoodResources(DetectorModel.from_files(files, source_name), rules)
