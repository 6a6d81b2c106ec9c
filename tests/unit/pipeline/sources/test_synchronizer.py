import time

from gradeline.monitoring.alarms import Alarms
from gradeline.settings.line import CameraSettings
from gradeline.sources.cameras.synchronizer import CameraSynchronizer, Observation
from gradeline.sources.input_queue import InputQueue, View


def create_synchronizer(timeout_s):
    input_queue = InputQueue(10_000, 1e9)
    cameras = [CameraSettings(name=name, source="feed") for name in ("top", "bottom")]
    return CameraSynchronizer(cameras, timeout_s, input_queue, Alarms()), input_queue


def report_observation(synchronizer, camera, index, stretch=1.0, lateral_position=0.5):
    start = 400 * index * stretch
    view = View(str(index), camera, path="seen")
    synchronizer.report(
        camera,
        start + 310,
        [Observation(view, (start, start + 300), lateral_position, time.monotonic())],
    )


def take_view_sources(input_queue):
    return [
        [view.path and view.source for view in input_piece.views]
        for input_piece in input_queue.take_all()
    ]


def test_cameras_whose_counts_drift_stay_together():
    synchronizer, input_queue = create_synchronizer(60)
    for index in range(1000):
        report_observation(synchronizer, "top", index)
        report_observation(synchronizer, "bottom", index, stretch=1.005)
    assert take_view_sources(input_queue) == [[str(index)] * 2 for index in range(1000)]


def test_adjacent_pieces_are_matched_by_lateral_position():
    synchronizer, input_queue = create_synchronizer(60)
    for camera, lateral_position in (("top", 0.2), ("top", 0.8), ("bottom", 0.8), ("bottom", 0.2)):
        synchronizer.report(
            camera,
            310,
            [
                Observation(
                    View(str(lateral_position), camera, path="seen"), (0, 300), lateral_position, 0
                )
            ],
        )
    assert take_view_sources(input_queue) == [["0.2", "0.2"], ["0.8", "0.8"]]


def test_a_late_view_starts_a_piece_only_after_its_camera_restarts():
    synchronizer, input_queue = create_synchronizer(-1)
    synchronizer.report("bottom", 0, [])
    report_observation(synchronizer, "top", 0)
    report_observation(synchronizer, "bottom", 0)
    report_observation(synchronizer, "top", 1)
    assert take_view_sources(input_queue) == [["0", None], ["1", None]]
    synchronizer.report("bottom", None, [])
    report_observation(synchronizer, "bottom", 1)
    assert take_view_sources(input_queue) == [[None, "1"]]
