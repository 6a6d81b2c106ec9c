"""Create the daemon's source from the config's cameras, or from a directory to replay."""

import functools
import itertools
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from gradeline.jobs.job import Job
from gradeline.monitoring.alarms import Alarms
from gradeline.settings.config import Config
from gradeline.settings.line import CameraSettings
from gradeline.sources.cameras.aravis import open_aravis_stream
from gradeline.sources.cameras.basler import load_pylon, open_basler_stream
from gradeline.sources.cameras.events import CameraStream
from gradeline.sources.cameras.feed import open_feed_stream
from gradeline.sources.cameras.libaravis import load_aravis
from gradeline.sources.cameras.line_scan import LineCamera, LineScanner, warm_up_lines
from gradeline.sources.cameras.simulator import SimulatedBelt, load_belt_pieces
from gradeline.sources.cameras.synchronizer import CameraSynchronizer
from gradeline.sources.files import ImageFile, find_images, make_unique_name
from gradeline.sources.input_queue import InputPiece, InputQueue, View
from gradeline.sources.recording import RecordingReader, is_recording
from gradeline.sources.watcher.directory_watcher import DirectoryWatcher
from gradeline.store.source_keys import GradedSourceKeys
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.result import Point
from gradeline_stages.imaging.line_scan.calibration import Calibration

MAX_SCALE_ERROR = 0.02  # relative; scales that differ by less count as equal

# Runs in its own thread, and returns when it has no more pieces or the queue is stopping.
type Source = Callable[[InputQueue, Alarms], None]


def create_live_source(job: Job) -> Source:
    """Return the source for the `[[camera]]` tables of `job`.

    Raises UsageError for every error that can be detected without opening a camera.
    """
    config = job.config
    cameras = job.config.camera
    if not cameras:
        raise UsageError(
            "camera: the config has no [[camera]] table, so there is nothing to run on"
        )
    if any(camera.source == "folder" for camera in cameras):
        return _create_directory_source(job)
    if job.rules is None:
        raise UsageError('camera: forms come from a scanner\'s hot folder: set source = "folder"')
    names = [camera.name for camera in cameras]
    if len({name.casefold() for name in names}) < len(names):
        raise UsageError(f"camera: each needs a name of its own, but the names are {names}")
    if (plan := job.faces) and sorted(plan.names) != sorted(names):
        raise UsageError(f"camera: the names {names} must be the rules' faces, {plan.names}")
    line_cameras = [create_line_camera(camera, config) for camera in cameras]
    # Cameras on one encoder differ only by their calibrations' error, which would add up.
    reference_mm_per_line = line_cameras[0].mm_per_px[1]
    line_cameras = [
        replace(camera, belt_mm_per_line=reference_mm_per_line)
        if abs(camera.mm_per_px[1] / reference_mm_per_line - 1) < MAX_SCALE_ERROR
        else camera
        for camera in line_cameras
    ]
    warm_up_lines()

    def run(input_queue: InputQueue, alarms: Alarms) -> None:
        synchronizer = CameraSynchronizer(cameras, config.line.join_timeout_s, input_queue, alarms)
        scanners = [
            LineScanner(camera, config, synchronizer, input_queue, alarms)
            for camera in line_cameras
        ]
        threads = [threading.Thread(target=scanner.run, daemon=True) for scanner in scanners]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        synchronizer.flush()

    return run


def create_line_camera(camera: CameraSettings, config: Config) -> LineCamera:
    """Resolve the calibration and the scale of `camera` against `config`."""
    calibration = Calibration.load(Path(camera.calibration)) if camera.calibration else None
    scale = camera.mm_per_px or (calibration and calibration.mm_per_px) or config.require_scale()
    line = config.line
    if line.lines_from is None and camera.source != "simulator":
        raise UsageError(
            'line.lines_from: say "encoder" or "belt_speed"; on a camera that runs free, '
            "a slowed belt stretches every length"
        )
    if line.lines_from == "belt_speed":
        assert line.belt_speed_m_per_min and line.line_rate_hz
        mm_per_line = line.belt_speed_m_per_min * 1000 / 60 / line.line_rate_hz
        if scale[0] != scale[1] and abs(scale[1] / mm_per_line - 1) > MAX_SCALE_ERROR:
            raise UsageError(
                f"line: the belt's speed and the line rate give {mm_per_line:.4g} mm a line, "
                f"but the scale says {scale[1]:g}"
            )
        scale = (scale[0], mm_per_line)
    return LineCamera(
        camera,
        scale,
        calibration,
        create_camera_opener(camera, scale, line.belt_speed_m_per_min),
        scale[1],
    )


def create_camera_opener(
    camera: CameraSettings, scale: Point = (1, 1), speed_m_per_min: float | None = None
) -> Callable[[], CameraStream]:
    """Return a function that opens `camera`. Raises UsageError if its library is missing.

    Only the simulator uses `scale`, in mm per pixel, and `speed_m_per_min`.
    """
    if camera.source == "aravis":
        load_aravis()
        return functools.partial(open_aravis_stream, camera)
    if camera.source == "basler":
        load_pylon()
        return functools.partial(open_basler_stream, camera)
    if camera.source == "feed":
        return functools.partial(open_feed_stream, camera.address)
    pieces, width = load_belt_pieces(
        Path(camera.address) if camera.address else None, scale, None, loop=True
    )
    return SimulatedBelt(
        pieces, width, scale, speed_m_per_min or SimulatedBelt.speed_m_per_min
    ).iter_paced_blocks


def _create_directory_source(job: Job) -> Source:
    camera, *other_cameras = job.config.camera
    if other_cameras:
        raise UsageError("camera: a watched directory is the only source; pair faces by the rules")
    if Path(camera.address).is_file():  # One that is missing may be a share, and is waited for.
        raise UsageError(f"camera[1].address: {camera.address} is a file, not a directory")
    assert job.config.store.path is not None
    graded_keys = GradedSourceKeys(Path(job.config.store.path))
    if not camera.mm_per_px:
        job.require_scale()  # raises now if there is none
    return lambda input_queue, alarms: DirectoryWatcher(
        camera, job, graded_keys, input_queue, alarms
    ).run()


def create_replay_source(
    directory: Path, job: Job, recorded: set[str], rate: float | None, loop: bool
) -> Source:
    """Return a source that replays the recording or the images in `directory`.

    With a `rate`, in pieces per second, pieces have deadlines and may be shed; with None, they wait
    for queue capacity. `loop` repeats them until a stop. See `RecordingReader` for `recorded`.
    """
    if is_recording(directory) and job.rules is not None:
        iter_input_pieces: Callable[[], Iterable[InputPiece]] = RecordingReader(
            directory, job, recorded
        ).__iter__
    else:
        job.require_scale()
        pieces = job.group_by_piece(find_images([directory], job.accepts_pdf))
        iter_input_pieces = functools.partial(_iter_file_pieces, pieces, job)

    def run(input_queue: InputQueue, _: Alarms) -> None:
        started_at = time.monotonic()
        sent_count = 0
        for iteration in itertools.count(1) if loop else [1]:
            names = Counter[str]()
            for input_piece in iter_input_pieces():
                input_piece.name = make_unique_name(str(input_piece.name), names)
                wait_s = started_at + sent_count / rate - time.monotonic() if rate else 0
                if (
                    input_queue.stopping.wait(wait_s)
                    if wait_s > 0
                    else input_queue.stopping.is_set()
                ):
                    return
                input_piece.iteration = iteration
                input_piece.is_live = bool(rate)
                input_piece.arrived_at = time.monotonic()
                input_queue.put(input_piece)
                sent_count += 1
            if not sent_count:
                raise UsageError(f"{directory}: the recording holds no pieces")

    return run


def _iter_file_pieces(pieces: list[list[ImageFile]], job: Job) -> Iterator[InputPiece]:
    plan = job.faces
    for files in pieces:
        first = files[0]
        name = (
            plan.get_piece_id(first.piece_id, first.source, first.page) if plan else first.piece_id
        )
        yield InputPiece(
            [View(file.source, path=file.path, page=file.page) for file in files], name
        )
