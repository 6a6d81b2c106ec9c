"""Carry the corrections of a results directory's wood over to another model's results."""

import functools
import json
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from gradeline.filenames import IDENTITIES_FILE, RULES_FILE
from gradeline.outputs.directory.input_identities import InputIdentities, InputIdentity
from gradeline.outputs.formats.parser import parse_result
from gradeline.store.connection import StoreConnection
from gradeline.store.corrections import compute_source_key, iter_corrected_lines
from gradeline_stages.core.result import Correction, Result

if TYPE_CHECKING:
    from gradeline_stages.grading.rules.rule_set import Rules


class _CorrectedReading(NamedTuple):
    identity: InputIdentity
    original: Result
    corrections: list[Correction]


class WoodCarryover:
    """The corrected pieces in `connection`, the store of the results directory `directory`."""

    def __init__(self, connection: StoreConnection, directory: Path) -> None:
        self._directory = directory
        self._identities = InputIdentities(directory)
        self._readings_by_piece_id = defaultdict[str, list[_CorrectedReading]](list)
        self._load_rules = functools.cache(self._read_rules)
        has_other_model = (directory / IDENTITIES_FILE).exists()
        for original_line, line in iter_corrected_lines(connection) if has_other_model else []:
            identity = self._identities.find_identity(compute_source_key(original_line))
            if identity and (corrections := parse_result(line).corrections):
                reading = _CorrectedReading(identity, parse_result(original_line), corrections)
                self._readings_by_piece_id[identity.piece_id].append(reading)

    def apply_to_line(self, line: str | bytes) -> tuple[Result, Result] | None:
        """Return the result `line` before and after the corrections of the same input.

        Those of the reading that was corrected last apply, each at its box. Returns None if there
        are none, or if `line` is itself that reading.
        """
        if not self._readings_by_piece_id:
            return None
        if (identity := self._identities.find_identity(compute_source_key(line))) is None:
            return None
        newest = max(
            (
                reading
                for reading in self._readings_by_piece_id.get(identity.piece_id, [])
                if reading.identity.is_same_input(identity)
            ),
            key=lambda reading: (len(reading.corrections), reading.identity == identity),
            default=None,
        )
        result = parse_result(line)
        if not (newest and result.grade) or newest.identity.source_key == identity.source_key:
            return None
        from gradeline.jobs.corrections import apply_corrections  # imports numba

        corrections = _attach_boxes(newest.corrections, newest.original)
        return result, apply_corrections(result, corrections, self._load_rules(result.rules))

    def _read_rules(self, version: str) -> Rules:
        from gradeline.jobs.rule_text import get_source_name
        from gradeline_stages.grading.rules.rule_set import Rules

        table = json.loads((self._directory / RULES_FILE).read_bytes())
        return Rules(table, get_source_name(version))


def _attach_boxes(corrections: list[Correction], original: Result) -> list[Correction]:
    """Return `corrections`, each with the box of the region in `original` that it classifies."""
    from gradeline.jobs.corrections import get_region_subject

    regions = {
        get_region_subject(face, region): msgspec.structs.replace(
            region, face=face.face, probabilities={}
        )
        for face in original.faces or [original]
        for region in face.regions
    }
    return [
        msgspec.structs.replace(correction, region=regions.get(correction.subject))
        if correction.kind == "region" and correction.now and not correction.region
        else correction
        for correction in corrections
    ]
