"""Drift detectors for illumination, streaks from dirty optics, and the grade distribution."""

from collections import Counter, deque

import cv2
import numpy as np

from gradeline.monitoring.alarms import Alarms
from gradeline.settings.line import MonitorSettings

SAMPLED_LINES = 16
CHECK_INTERVAL_PIECES = 10
REFERENCE_WINDOWS = 10
STREAK_CONTRAST = 0.1
STREAK_SURROUND_MM = 12.0
MIN_STREAK_FREQUENCY = 0.8  # fraction of recent pieces; grain does not stay in one column


class IlluminationMonitor:
    """Raises `lamp_drift` and `streak` for one camera. The first window is the reference."""

    def __init__(
        self, camera: str, width_px: int, x_mm: float, settings: MonitorSettings, alarms: Alarms
    ) -> None:
        self._camera = camera
        self._settings = settings
        self._alarms = alarms
        self._surround_px = min(round(STREAK_SURROUND_MM / x_mm) | 1, 255) + 2 * (x_mm > 6)
        self._levels: deque[float] = deque(maxlen=settings.window_pieces)
        self._reference: float | None = None
        self._streak_frequency = np.zeros(width_px, np.float32)
        self._piece_count = 0

    def update(self, pixels: np.ndarray, left_px: int) -> None:
        """Add a piece: (H, W) or (H, W, 3) uint8 `pixels`, from sensor column `left_px` on."""
        sample = pixels[:: len(pixels) // SAMPLED_LINES + 1]
        green = np.sort(sample[..., 1] if sample.ndim == 3 else sample, axis=0)
        profile = green[None, len(green) // 2].copy()
        surround = cv2.medianBlur(profile, self._surround_px)
        is_outlier = (cv2.absdiff(profile, surround) > STREAK_CONTRAST * surround + 2)[0]
        border_px = self._surround_px // 2  # where the piece's own edge may be
        is_outlier[:border_px] = is_outlier[-border_px:] = False
        frequency = self._streak_frequency[left_px : left_px + len(is_outlier)]
        frequency += (is_outlier - frequency) * np.float32(
            min(10 / self._settings.window_pieces, 0.25)
        )
        self._levels.append(cv2.mean(surround)[0])
        self._piece_count += 1
        if self._piece_count % CHECK_INTERVAL_PIECES == 0:
            self._update_alarms()

    def _update_alarms(self) -> None:
        column = int(self._streak_frequency.argmax())
        is_streak = self._streak_frequency[column] > MIN_STREAK_FREQUENCY
        message = f"column {column} differs on nearly every piece: is the window dirty?"
        self._alarms.set_alarm("streak", message if is_streak else None, self._camera)
        if len(self._levels) == self._levels.maxlen:
            level = float(np.median(self._levels))
            self._reference = self._reference or max(level, 1)
            change = level / self._reference - 1
            message = f"the wood's brightness has changed by {change:+.0%} since the start"
            has_drifted = abs(change) > self._settings.lamp_drift
            self._alarms.set_alarm("lamp_drift", message if has_drifted else None, self._camera)


class GradeDistributionMonitor:
    """Raises `grade_mix` if a window of grades differs from the preceding windows."""

    def __init__(self, settings: MonitorSettings, alarms: Alarms) -> None:
        self._settings = settings
        self._alarms = alarms
        self._window: Counter[str] = Counter()
        self._previous_windows: deque[Counter[str]] = deque(maxlen=REFERENCE_WINDOWS)

    def update(self, grade: str) -> None:
        """Add the `grade` of one piece."""
        self._window[grade] += 1
        window_size = self._settings.window_pieces
        if self._window.total() < window_size:
            return
        if self._previous_windows:
            reference: Counter[str] = sum(self._previous_windows, Counter())
            fractions = {
                name: (reference[name] / reference.total(), self._window[name] / window_size)
                for name in reference | self._window
            }
            grade, (old_fraction, new_fraction) = max(
                fractions.items(), key=lambda item: abs(item[1][1] - item[1][0])
            )
            has_shifted = abs(new_fraction - old_fraction) > self._settings.grade_shift
            message = (
                f"grade {grade} went from {old_fraction:.0%} to {new_fraction:.0%} of the pieces"
            )
            self._alarms.set_alarm("grade_mix", message if has_shifted else None)
        self._previous_windows.append(self._window)
        self._window = Counter()
