"""Write MODEL_CARD.md, the readable form of a manifest's `card`."""

from pathlib import Path
from typing import Any

from gradeline_stages.models.anomaly import AnomalyManifest
from gradeline_stages.models.detector import DetectorManifest
from gradeline_stages.models.directory import CARD_FILE
from gradeline_stages.models.whole_image import WholeImageManifest


def write_detector_card(manifest: DetectorManifest, directory: Path) -> None:
    """Write the card of a detector to `directory`."""
    card: dict[str, Any] = manifest.card
    x_mm, y_mm = card["mm_per_px"]
    metrics = ", ".join(f"{name} {value}" for name, value in card["held_back"].items())
    origin = f"{card['steps']} steps"
    if card["start"]:
        origin = f"{origin} from the network of" if card["steps"] else "with the network of"
        origin += f" `{card['start']}`"
    methods = ""
    if card["patch_steps"]:
        methods += f"\nThe patch network was trained for {card['patch_steps']} steps."
    if card["distilled"]:
        teachers = ["a larger segmenter", *(f"`{name}`" for name in card["backbones"])]
        methods += f"\nDistilled from teachers built on: {', '.join(teachers)}."
    if card["synthetic_defects"]:
        methods += "\nSynthetic splits, pith and rims of belt were added to copies of the images."
    text = f"""\
{card["images"]} images at {x_mm} x {y_mm} mm/px, in colour and turned grey,
rescaled to pixels of up to {manifest.coarsest_mm_per_px:g} mm; {origin}, seed {card["seed"]}.\
{methods}

| Class | Training defects |
|---|---|
{_format_count_rows(card["defects"])}

A class with few examples is detected poorly, and a defect of no class here is not assessed.

## Validation set

Another {card["held_back_images"]} images set the calibration, the size errors, the novelty
limits and the threshold. On them, at IoU 0.5: {metrics}.
The model is tuned to those images: `gradeline evaluate` measures on other data.
"""
    if card["start_about"]:
        text += f"\n## The model that it started from\n\n{card['start_about']}\n"
    _write_card(directory, manifest.name, card["about"], text)


def write_anomaly_card(manifest: AnomalyManifest, directory: Path) -> None:
    """Write the card of an anomaly model to `directory`."""
    x_mm, y_mm = manifest.card["mm_per_px"]
    text = f"""\
{manifest.card["images"]} images of clean material at {x_mm} x {y_mm} mm/px, with no labels.
It reports what is unlike them as `anomaly`, and names no kind of defect.

Expect a false alarm on at most {manifest.false_alarm_rate:.1%} of clean images of the same size,
material and camera. A piece of twice the area has about twice the probability of one. How many
defects it finds has not been measured: `gradeline evaluate` does so on labelled images.
"""
    _write_card(directory, manifest.name, manifest.card["about"], text)


def write_whole_image_card(manifest: WholeImageManifest, directory: Path) -> None:
    """Write the card of a whole-image classifier to `directory`."""
    card, (width, height) = manifest.card, manifest.size_px
    text = f"""\
Whole images, described at {width} x {height} pixels by Gabor energies and SOM histograms, and
classified by `{card["classifier"]}`.

| Class | Training images |
|---|---|
{_format_count_rows(card["images"])}

Its cross-validated accuracy was {card["cross_validated_accuracy"]}. The classifier is tuned to it:
`gradeline evaluate` measures on other data. An image is for review below a confidence of
{manifest.least_confidence}, or when it is unlike all the training images.
"""
    _write_card(directory, manifest.name, card["about"], text)


def _format_count_rows(counts: dict[str, int]) -> str:
    return "\n".join(f"| `{label}` | {count} |" for label, count in counts.items())


def _write_card(directory: Path, name: str, about: str, training_section: str) -> None:
    about = about or "No description of the data was given."
    text = f"# Model card: {name}\n\n{about}\n\n## Training\n\n{training_section}"
    (directory / CARD_FILE).write_text(text, encoding="utf-8")
