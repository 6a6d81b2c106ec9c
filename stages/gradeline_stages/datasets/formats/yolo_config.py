"""The data set YAML file of Ultralytics: the root directory, the splits and the class names."""

import contextlib
import os
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from gradeline_stages.core.errors import UsageError
from gradeline_stages.datasets.annotations import ErrorCollector
from gradeline_stages.datasets.file_index import (
    DatasetFileIndex,
    list_files,
    parse_path,
    read_lines,
)
from gradeline_stages.datasets.formats.class_names import (
    YAML_SUFFIXES,
    ClassNames,
    load_yaml,
    parse_yaml_names,
)
from gradeline_stages.datasets.split_lists import SPLIT_ALIASES
from gradeline_stages.imaging.io.decode import SUFFIXES

PARENT_SEARCH_DEPTH = 2  # as from datasets/wood/ to a wood.yaml next to datasets/


@dataclass(frozen=True)
class YoloConfig:
    """A data set YAML file, with its paths resolved."""

    file: Path
    root: Path  # the directory that the split entries are relative to
    splits: dict[Path, str]  # the split of each listed image, by absolute path
    directories: list[Path]  # the split entries that are directories, not image lists
    missing_entries: list[str]  # the split entries that do not exist, as `key: value`
    class_names: ClassNames
    keypoint_value_count: int  # of the values after the box in a pose row
    warnings: list[str]


@lru_cache(maxsize=1)
def find_yolo_config(tree: DatasetFileIndex) -> YoloConfig | None:
    """Return the YAML file that defines the data set in `tree`, or None if there is none.

    It is the file that the user named, or the topmost one in the tree. Failing that, it is one
    just above the root that lists images under the root, and only those images are kept.
    Raises `UsageError` if several files qualify and they differ.
    """
    if tree.named_file and tree.named_file.suffix.lower() in YAML_SUFFIXES:
        return _load_config(tree.named_file, tree.is_archive)
    files = tree.find_by_suffix(*YAML_SUFFIXES)
    for depth in sorted({len(file.parts) for file in files}):
        candidates = [
            _load_config(file, tree.is_archive) for file in files if len(file.parts) == depth
        ]
        if configs := [config for config in candidates if config]:
            return _select_config(configs, tree.root)
    if configs := _load_parent_configs(to_absolute(tree.root)):
        return _select_config(configs, tree.root)
    return None


def to_absolute(path: Path) -> Path:
    """Return `path` as an absolute path without `..`, leaving symlinks unresolved."""
    return Path(os.path.abspath(path))  # noqa: PTH100  (labels lie next to a symlink, not its target)


def _load_parent_configs(root: Path) -> list[YoloConfig]:
    configs = []
    for directory in root.parents[:PARENT_SEARCH_DEPTH]:
        for file in sorted(directory.glob("*.y*ml")):
            # A file that cannot be loaded lists no image of this data set.
            with contextlib.suppress(UsageError):
                config = _load_config(file, is_archive=False, subtree=root)
                if config and config.splits:
                    configs.append(config)
    return configs


def _select_config(configs: list[YoloConfig], root: Path) -> YoloConfig:
    """Prefer the file that is named after the directory `root`, as Ultralytics does."""
    configs = [config for config in configs if config.file.stem == root.stem] or configs
    first = configs[0]
    for other in configs[1:]:
        if (other.splits, other.class_names) != (first.splits, first.class_names):
            raise UsageError(
                f"{root}: {first.file} and {other.file} define different data sets: "
                "pass one of these files instead of the directory"
            )
    return first


def _load_config(file: Path, is_archive: bool, subtree: Path | None = None) -> YoloConfig | None:
    """Load `file`, or return None if it lists no splits. `subtree` restricts the images."""
    document = load_yaml(file)
    entries = _parse_split_entries(document)
    if not entries:
        return None
    declared_root = str(document.get("path") or "")
    roots = _list_root_candidates(file, declared_root, is_archive)
    roots = [root for root in roots if any(_resolve_entry(root, text) for _, text in entries)]
    if not roots:
        if not document.keys() & {"names", "nc"}:  # training options, not a data set
            return None
        key, text = entries[0]
        raise UsageError(
            f"{file}: `{key}: {text}` is not found under `path: {declared_root or '.'}`: "
            "set `path` to the data set's directory"
        )
    root = roots[0]
    warnings = []
    if parse_path(declared_root).name not in ("", "..", root.name):
        warnings.append(f"warning: {file}: `path: {declared_root}` is not used; reading {root}")
    images: dict[str, list[Path]] = {"train": [], "test": [], "val": []}
    directories = []
    missing_entries = []
    for key, text in entries:
        sources = _resolve_entry(root, text)
        if len(sources) > 1:
            raise UsageError(
                f"{file}: `{key}: {text}` is ambiguous: {sources[0]} or {sources[1]}. "
                "Write the path without `..`"
            )
        if not sources:
            missing_entries.append(f"{key}: {text}")
        elif not sources[0].is_dir():
            images[SPLIT_ALIASES[key.lower()]] += _read_image_list(sources[0], root)
        elif directory := _intersect_directories(sources[0], subtree):
            directories.append(directory)
            images[SPLIT_ALIASES[key.lower()]] += filter(_is_image, list_files(directory))
    splits = {path: split for split, paths in images.items() for path in paths}
    if images["train"] and all(splits[path] != "train" for path in images["train"]):
        warnings.append(f"warning: {file}: `val` or `test` lists every training image too")
        splits |= dict.fromkeys(images["train"], "train")
    config = YoloConfig(
        file,
        root,
        splits,
        directories,
        missing_entries,
        parse_yaml_names(document, file),
        _count_keypoint_values(document, file),
        warnings,
    )
    if subtree is None:
        return config
    splits = {path: split for path, split in splits.items() if path.is_relative_to(subtree)}
    return replace(config, root=subtree, splits=splits, missing_entries=[])


def _parse_split_entries(document: dict[str, Any]) -> list[tuple[str, str]]:
    """Return the key and each path of every split. CVAT's keys may be `Train` or `Validation`."""
    return [
        (key, text)
        for key, value in document.items()
        if key.lower() in SPLIT_ALIASES
        for text in (value if isinstance(value, list) else [value])
        if isinstance(text, str) and text not in ("", "~", "null", "None")
    ]


def _list_root_candidates(file: Path, declared_root: str, is_archive: bool) -> list[Path]:
    """List the directories that `path` may denote, in order of precedence.

    Ultralytics tries the working directory and its `datasets/` directory, and ignores `path` in
    an archive. The last two candidates serve a data set that has been moved.
    """
    directory = file.parent
    path = parse_path(declared_root)
    candidates = [directory / path]
    if path.name:
        candidates += [directory / "datasets" / path, path, "datasets" / path]
        candidates += [directory.parent / "datasets" / path, directory / path.name, directory]
    return [to_absolute(root) for root in ([directory] if is_archive else []) + candidates]


def _resolve_entry(root: Path, text: str) -> list[Path]:
    """Return the existing paths that a split entry may denote.

    Roboflow writes `../train/images` for `train/images`.
    """
    path = parse_path(text).as_posix()
    candidates = (to_absolute(root / path), to_absolute(root / path.removeprefix("../")))
    return [candidate for candidate in dict.fromkeys(candidates) if os.path.exists(candidate)]  # noqa: PTH110


def _intersect_directories(directory: Path, subtree: Path | None) -> Path | None:
    if subtree is None or directory.is_relative_to(subtree):
        return directory
    return subtree if subtree.is_relative_to(directory) else None


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def _read_image_list(file: Path, root: Path) -> list[Path]:
    """Return the images that `file` lists, one path per line, or `file` if it is an image."""
    if _is_image(file):
        return [file]
    errors = ErrorCollector()
    images = []
    with errors.capture(file):
        for line_number, line in enumerate(read_lines(file), 1):
            if _is_image(path := parse_path(line)):
                with errors.capture(f"{file}: line {line_number}"):
                    images.append(_find_listed_image(path, file.parent, root))
    errors.raise_errors()
    return images


def _find_listed_image(path: Path, list_directory: Path, root: Path) -> Path:
    """Resolve `path`. If it is another computer's, its longest suffix under `root` is used."""
    suffixes = (root.joinpath(*path.parts[start:]) for start in range(1, len(path.parts)))
    for candidate in (list_directory / path, root / path, *suffixes, path):
        if os.path.isfile(candidate):  # noqa: PTH113  (also false for a path that is too long)
            return to_absolute(candidate)
    raise ValueError(f"the image {path} is not in {root}")


def _count_keypoint_values(document: dict[str, Any], file: Path) -> int:
    match document.get("kpt_shape"):
        case None | "":
            return 0
        case [str(count), str(dimensions)] if count.isdecimal() and dimensions.isdecimal():
            return int(count) * int(dimensions)
        case _:
            raise UsageError(f"{file}: `kpt_shape` must be two whole numbers, such as [17, 3]")
