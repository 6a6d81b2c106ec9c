"""The class names that belong to the class indices of YOLO labels and to mask values."""

import json
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import yaml

from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.annotations import LogCallback
from gradeline_stages.datasets.file_index import DatasetFileIndex, read_lines
from gradeline_stages.datasets.split_lists import SPLIT_ALIASES
from gradeline_stages.datasets.tables import read_table

YAML_SUFFIXES = (".yaml", ".yml")
LABELME_IGNORE_CLASS = "__ignore__"
_PARSE_ERRORS = (ValueError, OverflowError, LookupError, TypeError, RecursionError, yaml.YAMLError)
_DATASET_KEY = re.compile(r"^\W*(names|train|val)\W*:", re.MULTILINE)
_LABELMAP_LINE = re.compile(r"([^#].*?):(\d+), ?(\d+), ?(\d+)(:.*)?")

ClassNames = dict[int, str]


def load_yaml(file: Path) -> dict[str, Any]:
    """Return the mapping in a data set's YAML file, or {} for a YAML file of another purpose.

    Every scalar is a string, or a class called `no` would be false.
    """
    try:
        text = "\n".join(read_lines(file, errors="replace"))
        if not _DATASET_KEY.search(text.replace("\0", "")):
            return {}
        document = yaml.load(file.read_bytes(), yaml.BaseLoader)
    except (OSError, RecursionError, yaml.YAMLError) as error:
        raise UsageError(f"{file}: not valid YAML: {error}") from error
    return document if isinstance(document, dict) else {}


def parse_yaml_names(document: dict[str, Any], file: Path) -> ClassNames:
    """Return the classes from `names` or else `nc` in `document`, the content of `file`."""
    names = document.get("names") or []
    entries = list(names.items() if isinstance(names, dict) else enumerate(names))
    if isinstance(names, str) or not all(
        str(index).isdecimal() and isinstance(name, str) for index, name in entries
    ):
        raise UsageError(f"{file}: `names` must be a list of names, or map indices to names")
    class_count = document.get("nc") or str(len(entries))
    if not (isinstance(class_count, str) and re.fullmatch(r"\d{1,5}(\.0*)?", class_count)):
        raise UsageError(f"{file}: `nc` must be a whole number below 100,000")
    if not entries:
        return {index: f"class_{index}" for index in range(int(float(class_count)))}
    if float(class_count) != len(entries):
        raise UsageError(f"{file}: `nc` is {class_count}, but `names` has {len(entries)} entries")
    return {int(index): name for index, name in entries}


def _read_yaml_names(file: Path) -> ClassNames:
    document = load_yaml(file)
    return parse_yaml_names(document, file) if "names" in document else {}


def _read_name_list(file: Path) -> ClassNames:
    names = [line for line in read_lines(file) if line]
    # LabelMe's labels.txt starts at the index -1.
    return dict(enumerate(names[1:] if names[:1] == [LABELME_IGNORE_CLASS] else names))


def _read_label_studio_notes(file: Path) -> ClassNames:
    categories = json.loads(file.read_bytes())["categories"]
    return {int(category["id"]): str(category["name"]) for category in categories}


def _read_mvtec_config(file: Path) -> ClassNames:
    defects = json.loads(file.read_bytes())
    return {int(defect["pixel_value"]): str(defect["defect_name"]) for defect in defects}


def _read_roboflow_table(file: Path) -> ClassNames:
    table = read_table(file, ("pixel value", "class"))
    values = (int(float(value)) for value in table.get_column("pixel value"))
    return dict(zip(values, table.get_column("class"), strict=True))


def _read_cvat_labelmap(file: Path) -> ClassNames:
    matches = [match for line in read_lines(file) if (match := _LABELMAP_LINE.fullmatch(line))]
    if not matches:
        raise ValueError("no line has the form name:red,green,blue::")
    return {int.from_bytes(map(int, match.group(2, 3, 4))): match[1] for match in matches}


# By file name pattern, in order of precedence.
_NAME_READERS: dict[str, Callable[[Path], ClassNames]] = {
    **dict.fromkeys(("*.yaml", "*.yml"), _read_yaml_names),
    **dict.fromkeys(
        ("classes.txt", "*.names", "_darknet.labels", "class_names.txt", "labels.txt"),
        _read_name_list,
    ),
    "notes.json": _read_label_studio_notes,
    "_classes.csv": _read_roboflow_table,
    "defects_config.json": _read_mvtec_config,
}


def read_class_names(tree: DatasetFileIndex, log: LogCallback) -> ClassNames:
    """Return the class name of each index or mask value, or {} if the data set names none."""
    named_file = tree.named_file
    yaml_files = [named_file] if named_file and named_file.suffix.lower() in YAML_SUFFIXES else []
    if names := _merge_names(yaml_files, _read_yaml_names, log):
        return names
    files = _list_metadata_files(tree)
    for pattern, read_names in _NAME_READERS.items():
        matches = [file for file in files if fnmatchcase(file.name.lower(), pattern)]
        if names := _merge_names(matches, read_names, log):
            return names
    return {}


def read_color_names(tree: DatasetFileIndex, log: LogCallback) -> ClassNames:
    """Return the class name of each 0xRRGGBB colour in CVAT's labelmap.txt, or {} without one."""
    files = [file for file in _list_metadata_files(tree) if file.name.lower() == "labelmap.txt"]
    return _merge_names(files, _read_cvat_labelmap, log)


def _list_metadata_files(tree: DatasetFileIndex) -> list[Path]:
    """List the files of `tree` and, if its root is one split, those of the export around it.

    A YAML file there that lists splits is excluded: `find_yolo_config` decides if it applies.
    """
    root = tree.root.resolve()
    name = root.name.lower().removeprefix("obj_").removesuffix("_data")
    if name not in SPLIT_ALIASES:
        return tree.files
    return tree.files + [
        file
        for file in sorted(root.parent.glob("*.*"))
        if not (file.suffix.lower() in YAML_SUFFIXES and SPLIT_ALIASES.keys() & load_yaml(file))
    ]


def _merge_names(
    files: list[Path], read_names: Callable[[Path], ClassNames], log: LogCallback
) -> ClassNames:
    """Merge the names in `files`, which must agree, and log the files that have any."""
    merged: ClassNames = {}
    sources: dict[int, Path] = {}
    for file in files:
        try:
            names = read_names(file)
        except UnicodeDecodeError as error:
            raise UsageError(f"{file}: not UTF-8 text; save it as UTF-8") from error
        except (OSError, *_PARSE_ERRORS) as error:
            raise UsageError(f"{file}: its class names cannot be read: {error}") from error
        for index, name in names.items():
            source = sources.setdefault(index, file)
            if merged.setdefault(index, name) != name:
                raise UsageError(
                    f"{file}: class {index} is '{name}', but '{merged[index]}' in {source}: "
                    "make them agree, or pass the directory of one data set"
                )
    for file in dict.fromkeys(sources.values()):
        log(f"class names from {file}")
    return merged
