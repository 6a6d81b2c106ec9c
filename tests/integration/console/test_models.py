"""Retraining, the shadow model, promotion and rollback."""

import contextlib
import os
import shutil
import signal

import httpx
import numpy as np
import pytest

from gradeline.daemon.console_model import apply_console_changes
from gradeline.daemon.shadow.backlog import MAX_LIVE_INPUTS
from gradeline.jobs.loader import load_job
from gradeline.review.model_scores import ModelComparison, ModelScore
from gradeline.store.models import add_model_files
from gradeline.store.schema import open_for_editing
from gradeline.web.context_factory import create_context
from gradeline.workflows.retraining import retrain_model
from gradeline_stages.core.errors import UsageError
from gradeline_stages.core.sampling import is_in_sample
from gradeline_stages.datasets.duplicates import (
    compute_fingerprint,
    find_training_images,
    save_fingerprints,
)
from gradeline_stages.models.detector import DetectorModel
from gradeline_stages.synthetic.wood.surface import SyntheticDefect
from gradeline_stages.training.options import TrainingOptions
from gradeline_stages.wood.model_loader import read_model_files
from support.boards import KNOT, MM_PER_PX, draw_board, save_image
from support.browser import expect
from support.console import parse_response, post_correction
from support.models import get_model_version, grade_into_store, save_biased_model
from support.polling import wait_until

SHADOW_TIMEOUT_S = 400  # it has a low priority, and other tests may keep every core busy


@pytest.fixture
def lenient_model(tmp_path):
    """A model that takes dead knots for live ones."""
    return save_biased_model(tmp_path / "lenient", dead_knot=-12, missing_knot=-12, live_knot=3)


def correct_to_dead_knot(client, number):
    piece = parse_response(client.get(f"api/pieces/{number}"))
    subject = piece["faces"][0]["regions"][0]["subject"]
    return post_correction(client, number, "region", "dead_knot", subject)["piece"]


def store_models(store, *directories):
    with contextlib.closing(open_for_editing(store)) as connection, connection:
        for directory in directories:
            add_model_files(connection, get_model_version(directory), read_model_files(directory))
    return list(map(get_model_version, directories))


def post_change(client, path, status=200, **body):
    return parse_response(client.post(f"api/models/{path}", json=body), status)


def test_a_shadow_model_is_compared_promoted_and_rolled_back(
    start, open_page, tmp_path, lenient_model
):
    images = [draw_board(KNOT, seed=seed).image for seed in range(5)]
    save_fingerprints(lenient_model, compute_fingerprint(images[1])[None])
    (tmp_path / "in").mkdir()
    config = (
        f'mm_per_px = {MM_PER_PX}\nmodel = "lenient"\nworkers = 1\nmonitor.port = 0\n'
        'console.port = 0\nstore.thumbnails = "all"\n'
        '[[camera]]\nsource = "folder"\naddress = "in"\nsettle_s = 0.05'
    )
    (tmp_path / "line.toml").write_text(config)
    daemon = start("run", "--config", "line.toml", cwd=tmp_path)
    daemon.wait_for_log_event("ready")
    (tmp_path / "line.toml").write_text(f'{config}\n[shadow]\nmodel = "softwood"\nniceness = 6')
    daemon.process.send_signal(signal.SIGHUP)
    daemon.wait_for_log_event("reloaded")
    lenient, shipped = get_model_version(lenient_model), get_model_version()

    def grade_image(image):
        count = len(daemon.verdicts) + 1
        save_image(tmp_path / f"in/{count}.png", image)
        daemon.wait_for_verdicts(count)
        return daemon.verdicts[-1]["model"], daemon.verdicts[-1]["grade"]

    printed_url = daemon.wait_for_log_event("console")["url"]
    url, _, token = printed_url.partition("?token=")
    client = httpx.Client(base_url=url, params={"token": token}, trust_env=False, timeout=120)
    client.printed_url = printed_url
    assert [grade_image(image) for image in images[:2]] == [(lenient, "B")] * 2
    assert grade_image(draw_board().image) == (lenient, "A")
    assert [correct_to_dead_knot(client, number)["grade"] for number in (1, 2)] == ["C", "C"]

    def get_complete_trial():
        trial = parse_response(client.get("api/models"))["trial"]
        return trial and trial["compared"] == 3 and not trial["scores"]["unread"] and trial

    trial = wait_until(get_complete_trial, SHADOW_TIMEOUT_S)
    assert trial["differences"] == [{"line": "B", "shadow": "C", "pieces": 2}]
    scores = trial["scores"]
    assert (scores["pieces"], scores["trained_on"]) == (1, 1)
    assert [scores[name]["agreed"] for name in ("line", "shadow")] == [0, 1]
    assert scores["line"]["over_graded"] == 1

    page = open_page("models", client)
    expect(page.locator(".disagreement image")).to_have_count(4)
    expect(page.locator(".disagreement").first.locator("text")).to_contain_text(["live", "dead"])
    page.get_by_role("button", name="Promote").click()
    page.get_by_role("button", name="Confirm").click()
    daemon.wait_for_log_event("reloaded", model=shipped)
    assert grade_image(images[2]) == (shipped, "C")
    daemon.wait_for_log_event("shadow_ready", model=shipped, shadow_model=lenient)
    page.get_by_role("button", name="Roll back").click()
    page.get_by_role("button", name="Confirm").click()
    daemon.wait_for_log_event("reloaded", times=2, model=lenient)
    assert grade_image(images[3]) == (lenient, "B")
    children = daemon.list_child_processes()
    daemon.end()
    wait_until(lambda: not any(child.is_running() for child in children))


def test_a_frozen_shadow_model_skips_pieces_and_holds_up_no_verdict(start, tmp_path, lenient_model):
    save_image(tmp_path / "in/1.png", draw_board(size_mm=(60, 80)).image)
    (tmp_path / "line.toml").write_text(f"mm_per_px = {MM_PER_PX}\nline.deadline_ms = 100000")
    daemon = start(
        *("replay", "in", "--config", "line.toml", "--loop", "--rate", 40, "--workers", 1),
        *("--store", "line.db", "--shadow", "lenient"),
        cwd=tmp_path,
    )
    (shadow,) = wait_until(
        lambda: [
            child
            for child in daemon.list_child_processes()
            if os.sched_getscheduler(child.pid) == os.SCHED_IDLE
        ]
    )
    shadow.send_signal(signal.SIGSTOP)
    daemon.wait_for_verdicts(len(daemon.verdicts) + MAX_LIVE_INPUTS + 10)
    verdicts = daemon.end()
    assert {verdict["model"] for verdict in verdicts} == {get_model_version()}
    graded_count = sum(verdict["status"] != "failed" for verdict in verdicts)
    assert daemon.notes[-1].endswith(f"shadow skipped {graded_count}")
    assert not shadow.is_running()


def test_promotions_survive_a_restart_and_roll_back_in_order(
    serve, tmp_path, lenient_model, inspector
):
    store = grade_into_store(tmp_path / "line.db", {"clear": draw_board().image})
    strict_model = save_biased_model(tmp_path / "strict", sound=-1)
    shipped, lenient, strict = store_models(
        store, load_job().model_directory, lenient_model, strict_model
    )
    shutil.rmtree(strict_model)
    client = serve(store)
    assert (
        "nothing to roll back" in post_change(client, "roll-back", 422, replaces=shipped)["detail"]
    )
    assert (
        "has not run"
        in post_change(client, "promote", 422, version="a@1", replaces=shipped)["detail"]
    )
    post_change(client, "promote", version=lenient, replaces=shipped, by="Day shift")
    error = post_change(client, "promote", 409, version=strict, replaces=shipped)
    assert f"Day shift replaced {shipped} by {lenient}" in error["detail"]
    post_change(client, "promote", version=strict, replaces=lenient)
    for version, expected in ((strict, lenient), (lenient, shipped)):
        assert apply_console_changes(load_job(), store).model_version == version
        assert post_change(client, "roll-back", replaces=version)["version"] == expected
    assert apply_console_changes(load_job(), store).model_version == shipped

    post_change(client, "promote", version=strict, replaces=shipped)
    assert apply_console_changes(load_job(model=lenient_model), store).model_version == lenient
    assert apply_console_changes(load_job(), store).model_version == shipped


@pytest.mark.parametrize(
    ("wins", "losses", "expected"), [(5, 0, "undecided"), (6, 0, "better"), (1, 9, "worse")]
)
def test_a_model_is_better_only_beyond_chance(wins, losses, expected):
    baseline, candidate = (ModelScore(sole_agreed_count=count) for count in (losses, wins))
    assert ModelComparison(20, 0, baseline, candidate).conclusion == expected


def retrain_from_store(store, output_directory, start):
    context = create_context([store], None, None)
    options = TrainingOptions(name="new", start=start, refit=True, minutes=0.01)
    with context.open_reader() as connection:
        return retrain_model(
            connection, context.images, context.rule_lookup, output_directory, options, 0.25, print
        )


def test_retraining_learns_the_corrections_and_never_sees_the_holdout(
    serve, tmp_path, lenient_model, inspector
):
    rng = np.random.default_rng(0)
    images = {}
    for seed in range(20):
        knot = SyntheticDefect("dead_knot", *rng.uniform(25, 55, 2), 19, 21)
        images[f"board {seed}"] = draw_board(knot, size_mm=(80, 100), seed=seed).image
    holdout = [name for name in images if is_in_sample(name, 0.25, "holdout")]
    replayed_name = next(n for n in map(str, range(9)) if not is_in_sample(n, 0.25, "holdout"))
    images[replayed_name] = images[holdout[0]]
    store = grade_into_store(tmp_path / "line.db", images, lenient_model)
    with pytest.raises(UsageError, match="needs 10 corrected pieces"):
        retrain_from_store(store, tmp_path / "new", lenient_model)
    client = serve(store)
    for number in range(1, len(images) + 1):
        correct_to_dead_knot(client, number)
    with pytest.raises(UsageError, match="give it as --from"):
        retrain_from_store(store, tmp_path / "new", None)

    *_, comparison = retrain_from_store(store, tmp_path / "new", lenient_model)
    assert comparison.piece_count == len(holdout) >= 3
    assert (comparison.baseline.agreed_count, comparison.candidate.agreed_count) == (
        0,
        len(holdout),
    )
    classes = [
        set(DetectorModel.load(d).manifest.classes) for d in (lenient_model, tmp_path / "new")
    ]
    assert classes[0] == classes[1]
    paths = [save_image(tmp_path / f"{name}.png", image) for name, image in images.items()]
    seen_names = {path.stem for path in find_training_images(tmp_path / "new", paths)}
    assert seen_names == images.keys() - {*holdout, replayed_name}
