"""A directory watcher on a manual clock, for tests."""

from types import SimpleNamespace

import cv2
import numpy as np

from gradeline.monitoring.alarms import Alarms
from gradeline.settings.line import CameraSettings
from gradeline.sources.input_queue import InputQueue
from gradeline.sources.watcher.directory_watcher import DirectoryWatcher
from support.boards import KNOT, draw_board

SETTLE_S = 1
TIMEOUT_S = 60


class WatcherHarness:
    """Polls on demand, and remembers the keys of each submitted piece as a store would."""

    def __init__(self, directory, job):
        self.directory = directory
        self.job = job
        self.now_s = 0.0
        self.input_pieces = []
        self.graded_keys = set()
        self.lookup_count = 0
        self.input_queue = InputQueue(10_000, 1e10)
        self.alarms = Alarms()
        self.watcher = self._create_watcher()

    def _create_watcher(self):
        settings = CameraSettings(source="folder", address=str(self.directory))
        graded_keys = SimpleNamespace(find=self._find_graded, close=lambda: None)
        return DirectoryWatcher(
            settings, self.job, graded_keys, self.input_queue, self.alarms, lambda: self.now_s
        )

    def _find_graded(self, keys):
        self.lookup_count += 1
        return self.graded_keys & keys

    def restart(self):
        self.watcher.close()
        self.watcher = self._create_watcher()

    def advance(self, duration_s=2 * SETTLE_S):
        """Poll five times, evenly spaced from now until `duration_s` later."""
        for step_s in [0] + [duration_s / 4] * 4:
            self.now_s += step_s
            self.watcher.poll()
            for input_piece in self.input_queue.take_all():
                self.input_pieces.append(input_piece)
                self.graded_keys |= {input_piece.source_key, *input_piece.extra_source_keys}

    @property
    def views(self):
        return [view for input_piece in self.input_pieces for view in input_piece.views]

    @property
    def lost_count(self):
        return self.alarms.get_counts()["lost_inputs"]

    @property
    def alarm_names(self):
        return [alarm["alarm"] for alarm in self.alarms.get_active()]

    def assert_submitted(self, images):
        """Assert that exactly `images` were submitted, in order, with no loss and no alarm."""
        assert [view.error_message or view.review_reason for view in self.views] == [None] * len(
            images
        )
        for view, image in zip(self.views, images, strict=True):
            np.testing.assert_array_equal(view.image, image)
        assert (self.lost_count, self.alarm_names) == (0, [])


def create_image(seed=0, **options):
    return draw_board(KNOT, size_mm=(80, 160), seed=seed, **options).image


def encode_image(image, suffix, *params):
    return cv2.imencode(suffix, image, params)[1].tobytes()
