"""Rules for a new model's classes, so that it grades at once and its user has a file to edit."""

from pathlib import Path

import tomlkit

from gradeline.settings.presets import PRESET_DIRECTORY
from gradeline_stages.core.result import OUTLINE_CLASSES, WANE
from gradeline_stages.grading.rules.rule_set import Rules
from gradeline_stages.wood.model_loader import STARTER_RULES_FILE

SIMPLE_RULES_FILE = PRESET_DIRECTORY / "simple.toml"


def write_starter_rules(classes: list[str], model_directory: Path) -> Path | None:
    """Write rules for `classes` in `model_directory`, and return their path.

    Classes of the preset `simple` keep its limits, and any other defect gives the last grade.
    Returns None, and writes nothing, if `simple` already fits.
    """
    preset_classes = Rules.load(SIMPLE_RULES_FILE).classes[:-1]
    model_classes = dict.fromkeys([*classes, *OUTLINE_CLASSES])
    if WANE not in classes:
        del model_classes[WANE]  # the limits of edge defects apply to it
    if set(preset_classes) == set(model_classes):
        return None
    table = tomlkit.parse(SIMPLE_RULES_FILE.read_text("utf-8")).unwrap()
    if (set(classes) & set(preset_classes)) - set(OUTLINE_CLASSES):
        table["not_assessed"] = [label for label in preset_classes if label not in model_classes]
    else:
        preset_classes = []
        table |= {"grades": ["pass", "reject"], "rule": []}
    table["title"] = "Starter rules for this model's classes"
    table["source"] = (
        "Written by `gradeline train`: put your own limits here. It follows no standard."
    )
    table["rule"] += [
        {"classes": [label], "max_size": dict.fromkeys(table["grades"][:-1], "none")}
        for label in model_classes
        if label not in preset_classes
    ]
    for rule in table["rule"]:
        limits = rule["max_size"]
        rule["max_size"] = tomlkit.inline_table()
        rule["max_size"].update(limits)
    (model_directory / STARTER_RULES_FILE).write_text(tomlkit.dumps(table), encoding="utf-8")
    return model_directory / STARTER_RULES_FILE
