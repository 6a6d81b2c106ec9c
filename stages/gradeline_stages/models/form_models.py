"""The version of all models that read a form, which is computed without loading any of them."""

import hashlib
from importlib.metadata import version

from gradeline_stages.models.character_manifest import get_shipped_version
from gradeline_stages.models.mark_model import load_shipped_mark_model
from gradeline_stages.models.text_calibration import SHIPPED_CALIBRATION


def compute_form_model_version() -> str:
    """Return `forms@digest` of the character, line and mark models and the text calibration."""
    mark_model = load_shipped_mark_model()
    parts = (
        get_shipped_version().encode(),
        version("rapidocr").encode(),
        SHIPPED_CALIBRATION.read_bytes(),
        mark_model.appearance_network,
        mark_model.context_network,
    )
    return f"forms@{hashlib.sha256(b'\0'.join(parts)).hexdigest()[:12]}"
