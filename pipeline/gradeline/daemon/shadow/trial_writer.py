"""Buffer the outcomes of a shadow trial, and write them to the store in short transactions."""

import contextlib
from collections import Counter, deque
from pathlib import Path

from gradeline.store.connection import StoreError, begin_transaction
from gradeline.store.models import ModelReading, add_model_files, add_model_reading
from gradeline.store.schema import open_for_editing
from gradeline.store.shadow_trials import Disagreement, VerdictPair, add_disagreement, update_trial
from gradeline_stages.core.errors import UsageError

EDIT_TIMEOUT_S = 0.5
MAX_BUFFERED_DISAGREEMENTS = 16  # their images bound the duration of a transaction


class TrialWriter:
    """The unsaved outcomes of one trial in the store `store_path`.

    `files_by_version` holds the files of the line's model, and then those of the shadow model.
    """

    def __init__(self, store_path: Path, files_by_version: dict[str, dict[str, bytes]]) -> None:
        self._store_path = store_path
        line_version, shadow_version = files_by_version
        self._versions = (line_version, shadow_version)
        self._unsaved_files = files_by_version
        self.pair_counts = Counter[VerdictPair]()
        self.skipped_count = 0
        self.disagreements = deque[Disagreement](maxlen=MAX_BUFFERED_DISAGREEMENTS)
        self.readings: list[ModelReading] = []

    @property
    def is_full(self) -> bool:
        """Whether another disagreement would displace one."""
        return len(self.disagreements) == MAX_BUFFERED_DISAGREEMENTS

    def flush(self) -> bool:
        """Write the buffered outcomes. If the store fails, keep them and return False."""
        outcomes = (self.pair_counts, self.skipped_count, self.disagreements, self.readings)
        if not (self._unsaved_files or any(outcomes)):
            return True
        try:
            with contextlib.closing(open_for_editing(self._store_path, EDIT_TIMEOUT_S)) as store:
                # The write lock is not held for an fsync. The next verdict's commit does that.
                store.execute("PRAGMA synchronous = NORMAL")
                with begin_transaction(store):
                    for version, files in self._unsaved_files.items():
                        add_model_files(store, version, files)
                    for reading in self.readings:
                        add_model_reading(store, reading)
                    trial_id = update_trial(
                        store, self._versions, self.pair_counts, self.skipped_count
                    )
                    deferred = [
                        d for d in self.disagreements if not add_disagreement(store, trial_id, d)
                    ]
        except StoreError, UsageError:  # the daemon's own writer raises the alarm
            return False
        self._unsaved_files = {}
        self.pair_counts.clear()
        self.skipped_count = 0
        self.readings.clear()
        self.disagreements = deque(deferred, MAX_BUFFERED_DISAGREEMENTS)
        return True
