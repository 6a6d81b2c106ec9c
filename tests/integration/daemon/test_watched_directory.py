"""Each file in a watched directory is submitted once and whole, or is reported as lost."""

import os
import shutil
import sqlite3
import subprocess

import cv2
import numpy as np
import pytest
import tifffile

from gradeline.jobs.loader import load_job
from gradeline.runtime.executor import InlineExecutor
from gradeline.settings.presets import PRESET_DIRECTORY
from gradeline.sources.watcher.mounts import MountMonitor
from gradeline.sources.watcher.write_events import WriteEvents
from gradeline_stages.core.piece import Piece
from gradeline_stages.imaging.io.decode import read_image
from support.boards import KNOT, MM_PER_PX, draw_board, save_image
from support.daemon import ENCODER
from support.watchers import SETTLE_S, TIMEOUT_S, WatcherHarness, create_image, encode_image

CONFIG = f'{ENCODER}[[camera]]\nsource = "folder"\naddress = "in"\nsettle_s = 0.1'
FORMATS = ["bmp", "ppm", "png", "jpg", "webp", "lossy.webp", "raw.tif", "lzw.tif", "planar.tif"]


@pytest.fixture(scope="module")
def job():
    return load_job(mm_per_px=MM_PER_PX)


@pytest.fixture(params=["local", "share"])
def harness(request, job, tmp_path, monkeypatch):
    """A watcher on a local directory, or on one that sends no events, as a share does."""
    if request.param == "share":
        monkeypatch.setattr(WriteEvents, "watch_directory", lambda *_: None)
    (tmp_path / "hot").mkdir()
    harness = WatcherHarness(tmp_path / "hot", job)
    harness.advance()
    yield harness
    harness.watcher.close()


local_only = pytest.mark.parametrize("harness", ["local"], indirect=True)


def write_reference(path, image):
    """Write `image` in the format that `path` names, and return the file's bytes."""
    if path.name.endswith("planar.tif"):
        planes = image[..., ::-1].transpose(2, 0, 1)
        tifffile.imwrite(path, planes, photometric="rgb", planarconfig="separate")
    elif path.suffix == ".tif":
        tifffile.imwrite(path, image[..., ::-1], compression="lzw" if "lzw" in path.name else None)
    else:
        params = (cv2.IMWRITE_WEBP_QUALITY, 90) if "lossy" in path.name else ()
        path.write_bytes(encode_image(image, path.suffix, *params))
    return path.read_bytes()


def write_at(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def append_page(path, image):
    tifffile.imwrite(path, image[..., ::-1], append=True, metadata=None)


def overwrite_file(path, data, mtime_s):
    """Set the mtime explicitly, since consecutive writes can fall in one kernel tick."""
    path.write_bytes(data)
    os.utime(path, (mtime_s, mtime_s))


@pytest.mark.parametrize("is_preallocated", [True, False])
@pytest.mark.parametrize("suffix", FORMATS)
def test_a_file_written_with_pauses_is_submitted_once_and_whole(
    harness, tmp_path, suffix, is_preallocated
):
    data = write_reference(tmp_path / f"a.{suffix}", create_image())
    path = harness.directory / f"a.{suffix}"
    offset = 0
    path.write_bytes(bytes(len(data) * is_preallocated))
    for fraction in (0.01, 0.4, 0.75, 0.98, 1):
        harness.advance(TIMEOUT_S / 2)
        end = int(fraction * len(data))
        write_at(path, offset, data[offset:end])
        os.utime(path, (end, end))
        offset = end
    harness.advance()
    harness.assert_submitted([read_image(path)])


def test_a_file_whose_middle_is_written_last_is_submitted_whole(harness):
    image = create_image()
    path = harness.directory / "a.bmp"
    data = encode_image(image, ".bmp")
    overwrite_file(path, data[:50_000] + bytes(20_000) + data[70_000:], 1)
    harness.advance(10)
    write_at(path, 50_000, data[50_000:70_000])
    harness.advance()
    harness.assert_submitted([image])


def test_a_file_completed_without_a_new_mtime_is_submitted_whole(harness):
    image = create_image()
    path = harness.directory / "a.bmp"
    data = encode_image(image, ".bmp")
    overwrite_file(path, data[:50_000].ljust(len(data), b"\0"), 1)
    harness.advance(10)
    write_at(path, 0, data)
    os.utime(path, (1, 1))
    harness.advance(10)
    harness.assert_submitted([image])


def test_an_image_on_a_black_belt_is_submitted_only_when_whole(harness):
    image = create_image()
    path = harness.directory / "a.bmp"
    image[image.max(axis=2) < 45] = 0
    data = encode_image(image, ".bmp")
    overwrite_file(path, data[: len(data) * 2 // 5].ljust(len(data), b"\0"), 1)
    harness.advance(10)
    write_at(path, 0, data)
    harness.advance()
    harness.assert_submitted([image])


@local_only
def test_a_file_held_open_is_awaited_past_the_timeout_with_an_alarm(harness):
    data = encode_image(create_image(), ".bmp")
    with (harness.directory / "a.bmp").open("wb", buffering=0) as file:
        file.truncate(len(data))
        file.write(data[:50_000])
        harness.advance(100 * TIMEOUT_S)
        assert (harness.views, harness.alarm_names) == ([], ["input_incomplete"])
        file.write(data[50_000:])
    harness.advance()
    (view,) = harness.views
    np.testing.assert_array_equal(view.image, create_image())


def test_an_abandoned_preallocated_file_fails_once(harness):
    data = encode_image(create_image(), ".bmp")
    (harness.directory / "a.bmp").write_bytes(data[:50_000].ljust(len(data), b"\0"))
    harness.advance(4 * TIMEOUT_S)
    (view,) = harness.views
    assert view.image is None and "filled with zeros" in view.error_message


def test_a_file_overwritten_in_place_is_not_submitted_as_a_mixture(harness):
    images = [create_image(0), create_image(1)]
    path = harness.directory / "latest.bmp"
    overwrite_file(path, encode_image(images[0], ".bmp"), 1)
    harness.advance()
    data = encode_image(images[1], ".bmp")
    write_at(path, 0, data[:50_000])
    os.utime(path, (2, 2))
    harness.advance(10)
    write_at(path, 50_000, data[50_000:])
    harness.advance()
    harness.assert_submitted(images)


@pytest.mark.parametrize("suffix", [".jpg", ".bmp", ".tif"])
@pytest.mark.parametrize("is_atomic", [False, True])
@pytest.mark.parametrize(("interval_s", "expected_lost"), [(SETTLE_S / 4, 9), (2 * SETTLE_S, 0)])
def test_each_image_written_to_one_name_is_submitted_or_counted_as_lost(
    harness, suffix, is_atomic, interval_s, expected_lost
):
    path = harness.directory / f"latest{suffix}"
    target = harness.directory / "latest.tmp" if is_atomic else path
    for index in range(10):
        overwrite_file(target, encode_image(create_image(index % 3), suffix), index)
        target.replace(path)
        harness.advance(interval_s)
    harness.advance()
    assert (len(harness.input_pieces), harness.lost_count) == (10 - expected_lost, expected_lost)
    assert harness.alarm_names == ["input_lost"] * bool(expected_lost)


@local_only
def test_overwrites_between_two_polls_raise_an_alarm(harness):
    for seed in range(10):
        save_image(harness.directory / "latest.jpg", create_image(seed))
    harness.advance()
    assert (len(harness.input_pieces), harness.alarm_names) == (1, ["input_lost"])


def test_a_file_deleted_before_it_settles_is_counted_as_lost(harness):
    path = save_image(harness.directory / "a.png", create_image())
    harness.advance(SETTLE_S / 2)
    path.unlink()
    harness.advance()
    assert (harness.input_pieces, harness.lost_count) == ([], 1)


@local_only
def test_a_file_created_and_deleted_between_two_polls_is_counted_as_lost(harness):
    save_image(harness.directory / "a.png", create_image()).unlink()
    harness.advance()
    assert harness.lost_count == 1


def move_by_copy(source, target):
    shutil.copy2(source, target)
    source.unlink()


@pytest.mark.parametrize("stage", ["pending", "graded", "stopped"])
@pytest.mark.parametrize(
    ("move_file", "target"),
    [(os.rename, "b.png"), (os.rename, "done/b.png"), (move_by_copy, "done/a.png")],
)
def test_a_moved_file_is_submitted_once(harness, stage, move_file, target):
    (harness.directory / "done").mkdir()
    path = save_image(harness.directory / "a.png", create_image())
    harness.advance(SETTLE_S / 2 if stage == "pending" else 2 * SETTLE_S)
    move_file(path, harness.directory / target)
    if stage != "stopped":
        harness.advance()
    harness.restart()
    harness.advance()
    harness.assert_submitted([create_image()])


def test_a_file_renamed_right_after_its_close_is_submitted_without_delay(harness):
    path = harness.directory / "a.png"
    data = encode_image(create_image(), ".png")
    with path.open("wb", buffering=0) as file:
        file.write(data[:9000])
        harness.advance()
        file.write(data[9000:])
    path.rename(harness.directory / "b.png")
    harness.advance()
    harness.assert_submitted([create_image()])


def test_rotated_files_are_each_submitted_once(harness):
    images = [create_image(seed) for seed in range(4)]
    for index, image in enumerate(images):
        path = save_image(harness.directory / "latest.bmp", image)
        harness.advance(SETTLE_S / 2)
        path.rename(harness.directory / f"{index}.bmp")
    harness.advance()
    harness.assert_submitted(images)


@pytest.mark.parametrize("copy_file", [shutil.copy, shutil.copy2, os.link, os.symlink])
def test_a_copy_of_a_graded_file_is_another_piece(harness, copy_file):
    path = save_image(harness.directory / "a.png", create_image())
    harness.advance()
    copy_file(path, harness.directory / "b.png")
    harness.advance()
    harness.assert_submitted([create_image()] * 2)


@pytest.mark.parametrize("is_restarted", [False, True])
def test_a_new_mtime_alone_does_not_resubmit_a_file(harness, is_restarted):
    path = save_image(harness.directory / "a.png", create_image())
    harness.advance()
    os.utime(path, (1, 1))
    if is_restarted:
        harness.restart()
    harness.advance()
    harness.assert_submitted([create_image()])


@pytest.mark.parametrize("is_restarted", [False, True])
@pytest.mark.parametrize("interval_s", [SETTLE_S / 2, 2 * SETTLE_S])
def test_each_appended_page_is_submitted_once(harness, is_restarted, interval_s):
    images = [create_image(seed) for seed in (0, 1, 1, 2, 3)]
    for image in images:
        append_page(harness.directory / "a.tif", image)
        harness.advance(interval_s)
        if is_restarted:
            harness.restart()
            harness.advance(0)
    harness.advance()
    harness.assert_submitted(images)


def test_a_file_renamed_after_its_last_append_submits_only_the_new_page(harness):
    images = [create_image(0), create_image(1)]
    path = harness.directory / "a.tif"
    append_page(path, images[0])
    harness.advance()
    append_page(path, images[1])
    path.rename(harness.directory / "b.tif")
    harness.advance()
    harness.assert_submitted(images)


def test_keys_of_release_0_2_are_recognized(harness):
    def get_key(path):
        return f"{path}:{path.stat().st_size}:{path.stat().st_mtime_ns}"

    paths = [save_image(harness.directory / name, create_image()) for name in ("a.png", "b.png")]
    for seed in range(3):
        append_page(harness.directory / "c.tif", create_image(seed))
    harness.graded_keys = {*map(get_key, paths), get_key(harness.directory / "c.tif") + "#1"}
    (harness.directory / "done").mkdir()
    paths[1].rename(harness.directory / "done/b.png")
    harness.restart()
    harness.advance()
    harness.assert_submitted([create_image(1), create_image(2)])


def test_a_new_face_is_not_paired_with_the_previous_pieces_other_face(tmp_path):
    (tmp_path / "rules.toml").write_text(
        (PRESET_DIRECTORY / "simple.toml").read_text()
        + '\n[faces]\npattern = "{piece}_{face}"\nnames = ["top", "bottom"]\n'
    )
    (tmp_path / "hot").mkdir()
    harness = WatcherHarness(
        tmp_path / "hot", load_job(mm_per_px=MM_PER_PX, rules=tmp_path / "rules.toml")
    )
    images = [create_image(seed) for seed in range(4)]
    for image, face in zip(images, ["bottom", "top"] * 2, strict=True):
        save_image(harness.directory / f"latest_{face}.png", image)
        harness.advance(10)
    harness.watcher.close()
    assert [len(input_piece.views) for input_piece in harness.input_pieces] == [2, 2]
    harness.assert_submitted(images)


def test_nothing_is_resubmitted_while_the_store_is_locked(harness):
    class LockedKeys(set):
        def __and__(self, keys):
            raise sqlite3.OperationalError("database is locked")

    save_image(harness.directory / "a.png", create_image(0))
    harness.advance()
    save_image(harness.directory / "b.png", create_image(1))
    keys = harness.graded_keys
    harness.graded_keys = LockedKeys()
    harness.restart()
    harness.advance()
    harness.graded_keys = keys
    harness.advance()
    harness.assert_submitted([create_image(0), create_image(1)])


def test_a_directory_that_returns_with_new_inodes_loses_and_repeats_nothing(harness, tmp_path):
    save_image(harness.directory / "a.png", create_image(0))
    harness.advance()
    save_image(harness.directory / "b.png", create_image(1))
    harness.advance(SETTLE_S / 2)
    harness.directory.rename(tmp_path / "away")
    harness.advance(10 * TIMEOUT_S)
    assert harness.alarm_names == ["camera_lost"]
    shutil.copytree(tmp_path / "away", harness.directory)
    harness.advance()
    harness.assert_submitted([create_image(0), create_image(1)])


def test_a_share_in_fstab_that_is_not_mounted_is_unavailable(tmp_path):
    (tmp_path / "scan share/in").mkdir(parents=True)
    (tmp_path / "fstab").write_text(f"//scanner/out {tmp_path}/scan\\040share cifs nofail 0 0\n")
    monitor = MountMonitor(tmp_path / "fstab")
    assert "is not mounted" in monitor.get_failure_reason(tmp_path / "scan share/in")
    assert monitor.get_failure_reason(tmp_path) is None


def test_the_daemon_waits_for_a_share_and_survives_a_remount(live, network_namespace, tmp_path):
    def run_isolated(script):
        subprocess.run([*network_namespace, "sh", "-c", f"cd '{tmp_path}' && {script}"], check=True)

    save_image(tmp_path / "a.png", draw_board(KNOT).image)
    save_image(tmp_path / "b.png", draw_board().image)
    daemon = live(CONFIG, prefix=network_namespace)
    daemon.wait_for_log_event("alarm", alarm="camera_lost")
    run_isolated("mkdir in server && mount -t tmpfs none server && mount --bind server in")
    run_isolated("cp a.png server")
    daemon.wait_for_verdicts(1)
    run_isolated("umount --lazy in")
    assert "is not mounted" in daemon.wait_for_log_event("alarm", 2, alarm="camera_lost")["message"]
    run_isolated("mv server/a.png server/renamed.png && cp b.png server && mount --bind server in")
    daemon.wait_for_verdicts(2)
    assert [verdict["grade"] for verdict in daemon.end()] == ["C", "A"]
    assert daemon.process.returncode == 0


def test_the_daemon_reviews_a_doubtful_file_and_exits_1_after_a_lost_one(live, tmp_path):
    image = draw_board().image
    image[-3:] = 0
    save_image(tmp_path / "in/a.bmp", image)
    daemon = live(CONFIG + "\nunfinished_after_s = 0.2")
    daemon.wait_for_verdicts(1)
    with (tmp_path / "in/b.png").open("wb", buffering=0) as file:
        file.write(encode_image(image, ".png")[:9000])
        (tmp_path / "in/b.png").unlink()
    daemon.wait_for_log_event("alarm", alarm="input_lost")
    (verdict,) = daemon.end()
    assert verdict["status"] == "review" and "filled with zeros" in str(verdict["reasons"])
    assert daemon.process.returncode == 1


def test_complete_images_of_a_black_belt_are_submitted_without_delay(harness):
    full_width = np.pad(create_image()[60:-60, 60:-60], ((50, 50), (0, 0), (0, 0)))
    images = [full_width, 0 * full_width]
    for index, image in enumerate(images):
        (harness.directory / f"{index}.bmp").write_bytes(encode_image(image, ".bmp"))
        harness.advance()
    harness.assert_submitted(images)


def test_a_file_renamed_away_just_before_a_stop_is_counted_as_lost(harness):
    path = harness.directory / "a.jpg"
    path.write_bytes(encode_image(create_image(), ".jpg"))
    harness.advance(SETTLE_S / 4)
    path.rename(path.with_suffix(".bak"))
    harness.restart()
    assert (harness.views, harness.lost_count) == ([], 1)


def test_a_backlog_needs_about_one_store_lookup_per_file(tmp_path):
    for index in range(60):
        (tmp_path / f"{index}.png").write_bytes(encode_image(np.full((8, 8), 9, np.uint8), ".png"))
    harness = WatcherHarness(tmp_path, load_job(mm_per_px=MM_PER_PX))
    harness.advance()
    harness.watcher.close()
    assert len(harness.views) == 60
    assert harness.lookup_count <= 66


@pytest.mark.parametrize("grain", ["down", "across"])
def test_a_finely_resolved_jpeg_is_awaited_decoded_once_and_graded_as_in_a_batch(tmp_path, grain):
    step = 1 if grain == "down" else -1
    job = load_job(mm_per_px=(MM_PER_PX / 4, MM_PER_PX / 3)[::step], grain=grain)
    image = cv2.resize(create_image(), None, fx=4, fy=3)
    data = encode_image(image if grain == "down" else cv2.transpose(image), ".jpg")
    (path := tmp_path / "board.jpg").write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    harness = WatcherHarness(tmp_path, job)
    harness.advance()
    assert not harness.views
    path.write_bytes(data)
    harness.advance()
    harness.watcher.close()
    (view,) = harness.views
    assert view.byte_count == len(data) + view.reduced_image.pixels.nbytes
    pieces = (
        view.create_piece(job.create_result("", "")),
        Piece(job.create_result("", ""), bytes(path)),
    )
    watched, batch = (InlineExecutor(job).run(piece).result for piece in pieces)
    assert watched.defects
    assert watched == batch
    assert pieces[0].reduced_image is view.reduced_image
    assert pieces[1].reduced_image.factor == view.reduced_image.factor
