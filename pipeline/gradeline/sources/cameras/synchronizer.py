"""Match the views of a piece from several cameras by their position on the belt."""

import threading
import time
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from gradeline.monitoring.alarms import Alarms
from gradeline.settings.line import CameraSettings
from gradeline.sources.input_queue import InputPiece, InputQueue, View
from gradeline_stages.core.result import Point

MIN_OVERLAP_FRACTION = 0.5  # of the shorter observation, along the belt
DRIFT_GAIN = 0.1
MAX_TIMED_OUT_GROUPS = 256


class Observation(NamedTuple):
    """One camera's view of a piece, with its belt position and monotonic timestamps."""

    view: View
    along_mm: Point  # on the belt, as the first camera would count it
    lateral_position: float  # of its center, as a fraction of the belt's width
    detected_at: float
    passed_at: float = 0.0  # when its middle was under the camera


@dataclass
class _ObservationGroup:
    observations: dict[str, Observation] = field(default_factory=dict)
    due_at: float | None = None  # when the belt had carried it past every camera

    def get_distance(self, camera: str, observation: Observation) -> float | None:
        """Return the lateral distance to `observation`, or None if it is of another piece."""
        first = next(iter(self.observations.values()))
        (start, end), (other_start, other_end) = first.along_mm, observation.along_mm
        overlap_mm = min(end, other_end) - max(start, other_start)
        if camera in self.observations or overlap_mm < MIN_OVERLAP_FRACTION * min(
            end - start, other_end - other_start
        ):
            return None
        return abs(first.lateral_position - observation.lateral_position)


class CameraSynchronizer:
    """Groups observations into pieces, and queues them in order of first detection.

    Thread-safe. A view that is missing `timeout_s` after the piece has passed the last camera is
    queued without pixels.
    """

    def __init__(
        self,
        cameras: list[CameraSettings],
        timeout_s: float,
        input_queue: InputQueue,
        alarms: Alarms,
    ) -> None:
        self._offsets_mm = {camera.name: camera.offset_mm for camera in cameras}
        self._timeout_s = timeout_s
        self._input_queue = input_queue
        self._alarms = alarms
        self._travel_mm: dict[str, float] = {}
        self._corrections_mm = dict.fromkeys(self._offsets_mm, 0.0)
        self._groups: deque[_ObservationGroup] = deque()
        self._timed_out_groups: deque[_ObservationGroup] = deque(maxlen=MAX_TIMED_OUT_GROUPS)
        self._lock = threading.Lock()

    def get_travel_mm(self) -> float:
        """Return the belt's travel, which is the initial position of a camera that starts now."""
        with self._lock:
            return max(self._travel_mm.values(), default=0.0)

    def report(self, camera: str, travel_mm: float | None, observations: list[Observation]) -> None:
        """Add the `observations` of `camera`. `travel_mm` is None while it is disconnected."""
        with self._lock:
            if travel_mm is not None and camera not in self._travel_mm:
                # The camera's line count has restarted, which invalidates earlier positions.
                self._timed_out_groups.clear()
                self._corrections_mm = dict.fromkeys(self._offsets_mm, 0.0)
            if travel_mm is None:
                self._travel_mm.pop(camera, None)
            else:
                self._travel_mm[camera] = travel_mm
            for observation in observations:
                start, end = (mm + self._corrections_mm[camera] for mm in observation.along_mm)
                self._add_observation(camera, observation._replace(along_mm=(start, end)))
            self._emit_groups(is_final=False)

    def flush(self) -> None:
        """Queue all pending pieces, without waiting for their missing views."""
        with self._lock:
            self._emit_groups(is_final=True)

    def _add_observation(self, camera: str, observation: Observation) -> None:
        candidates = [
            (distance, index, group)
            for index, group in enumerate([*self._groups, *self._timed_out_groups])
            if (distance := group.get_distance(camera, observation)) is not None
        ]
        if not candidates:
            self._groups.append(_ObservationGroup({camera: observation}))
            return
        _, index, group = min(candidates)
        is_too_late = index >= len(self._groups)  # its piece has had its verdict
        group.observations[camera] = (
            observation._replace(view=View(camera)) if is_too_late else observation
        )

    def _correct_drift(self, observations: dict[str, Observation]) -> None:
        """Move each camera's position correction toward the first camera's, by `DRIFT_GAIN`."""
        first = observations.get(next(iter(self._offsets_mm)))
        for camera, observation in observations.items():
            if first and not (first.view.error_message or observation.view.error_message):
                self._corrections_mm[camera] += DRIFT_GAIN * (
                    first.along_mm[0] - observation.along_mm[0]
                )

    def _emit_groups(self, is_final: bool) -> None:
        now = time.monotonic()
        travel_mm = max(self._travel_mm.values(), default=float("inf"))
        for group in self._groups:
            end_mm = next(iter(group.observations.values())).along_mm[1]
            if group.due_at is None and travel_mm >= end_mm + max(self._offsets_mm.values()):
                group.due_at = now
        while self._groups:
            group = self._groups[0]
            missing_cameras = [name for name in self._offsets_mm if name not in group.observations]
            is_overdue = group.due_at is not None and now - group.due_at > self._timeout_s
            if missing_cameras and not (is_overdue or is_final):
                return
            self._groups.popleft()
            views = [
                group.observations[name].view if name in group.observations else View(name, name)
                for name in self._offsets_mm
            ]
            self._correct_drift(group.observations)
            detected_at = (
                now
                if missing_cameras
                else max(observation.detected_at for observation in group.observations.values())
            )
            passed_at = min(observation.passed_at for observation in group.observations.values())
            self._input_queue.put(InputPiece(views, arrived_at=detected_at, passed_at=passed_at))
            for name in missing_cameras:
                self._alarms.raise_alarm(
                    "view_missing", "a piece that others saw was not seen", name
                )
            if missing_cameras:
                without_pixels = {
                    name: observation._replace(view=View(name))
                    for name, observation in group.observations.items()
                }
                self._timed_out_groups.append(_ObservationGroup(without_pixels))
