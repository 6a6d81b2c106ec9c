"""The image feature extractors, by name."""

from collections.abc import Callable, Sequence

from gradeline_stages.classifiers.estimators.image_features import (
    GaborSomFeatures,
    ImageFeatures,
    KarhunenLoeve,
    NeocognitronFeatures,
)
from gradeline_stages.classifiers.inference.classifier import resolve_name
from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.training.characters.lenet_features import (
    NEEDS_TORCH,
    LeNetFeatures,
    can_fit_lenet,
)

FEATURE_SETS: dict[str, tuple[str, Callable[[], ImageFeatures]]] = {
    "gabor-som": ("Gabor and SOM", GaborSomFeatures),
    "kl": ("Karhunen-Loeve", KarhunenLoeve),
    "neocognitron": ("Neocognitron", NeocognitronFeatures),
    "lenet": ("LeNet", LeNetFeatures),
}
SUPERVISED = "lenet"  # it has seen every fold's labels, which flatters its cross-validated error


def resolve_feature_set_names(requested_names: Sequence[str], report: LogCallback) -> list[str]:
    """Return the canonical `requested_names`, or all that can run; `report` logs omissions."""
    names = [resolve_name(name, tuple(FEATURE_SETS), "image features") for name in requested_names]
    if can_fit_lenet():
        return list(dict.fromkeys(names or FEATURE_SETS))
    if SUPERVISED in names:
        raise UsageError(f"LeNet {NEEDS_TORCH}")
    if not names:
        report(f"LeNet is left out, as it {NEEDS_TORCH}")
    return list(dict.fromkeys(names or (name for name in FEATURE_SETS if name != SUPERVISED)))
