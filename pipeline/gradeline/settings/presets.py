"""Find a config, a rule file or a cutting list by its shipped name or by its path."""

from pathlib import Path

from gradeline_stages.core.errors import UsageError, suggest_closest
from gradeline_stages.core.schema import read_toml

_PACKAGED_DIRECTORY = Path(__file__).with_name("presets")
# The wheel carries the repository's config/ directory; a checkout reads it where it is.
PRESET_DIRECTORY = (
    _PACKAGED_DIRECTORY if _PACKAGED_DIRECTORY.is_dir() else Path(__file__).parents[3] / "config"
)


def is_rule_file(table: dict[str, object]) -> bool:
    """Return whether the parsed TOML `table` is a rule file rather than a config."""
    return bool({"grades", "rule"} & {key.lower() for key in table})


def find_toml(name: str | Path, key: str, base_directory: Path = Path()) -> Path:
    """Return the file `name` in `base_directory`, or else the preset of that name.

    `key` is the setting: it selects the type of preset, and prefixes the UsageError.
    """
    path = base_directory / Path(name).expanduser()
    if path.is_file():
        return path
    pattern = {"cutting_list": "cutting-lists/*.toml", "file": "**/*.toml"}.get(key, "*.toml")
    presets = {
        preset.stem: preset
        for preset in sorted(PRESET_DIRECTORY.glob(pattern))
        if key not in ("config", "rules") or is_rule_file(read_toml(preset)) == (key == "rules")
    }
    if str(name).lower() in presets:
        return presets[str(name).lower()]
    raise UsageError(
        f"{key}: '{name}' is neither a file nor a preset ({', '.join(presets)}): "
        f"{suggest_closest(str(name), presets)}"
    )
