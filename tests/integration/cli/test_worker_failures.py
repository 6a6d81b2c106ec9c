"""Custom stages, and the failure and cleanup of worker processes."""

import os
import signal
import subprocess

import psutil
import pytest

from gradeline import Inspector
from support.boards import MM_PER_PX, draw_board, save_image
from support.cli import COMMAND, SCALE_OPTION, run_cli, run_grade
from support.polling import wait_until

STAGES = """
import os, signal, time
from pathlib import Path
import gradeline

class Measure(gradeline.Stage):
    needs, gives = ("image",), ("profile",)
    def __call__(self, piece):
        print("a stray print")
        piece.extras["profile"] = piece.image[:, ::2, 1].mean(0)

class Judge(gradeline.Stage):
    needs = ("profile",)
    class Params(gradeline.Schema):
        word: str = ""
    def __call__(self, piece):
        piece.result.doubts.append(f"{self.params.word} {piece.extras['profile'].sum():.1f}")

class Faulty(gradeline.Stage):
    def __call__(self, piece):
        name, once = piece.result.piece_id, Path(__file__).with_name("once")
        if "raise" in name:
            raise KeyError("oops")
        if "crash" in name or ("once" in name and not once.exists()):
            once.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        if "hang" in name:
            once.touch()
            time.sleep(600)

class Broken(Faulty):
    def __init__(self, params, resources):
        raise RuntimeError("no licence")
"""
FIRST, REST = ["acquisition"], ["registration", "segmentation", "gabor", "som", "mlp"]


@pytest.fixture
def write_config(tmp_path, inspector):
    (tmp_path / "custom.py").write_text(STAGES)

    def write(early_stages, late_stages=(), extra_config=""):
        stages = [
            *FIRST,
            *(f"custom.py:{n}" for n in early_stages),
            *REST,
            *(f"custom.py:{n}" for n in late_stages),
            "grading",
        ]
        extra_config = extra_config.replace(
            "EACH", ", ".join(f"{{ stages = ['{name}'] }}" for name in stages)
        )
        (tmp_path / "c.toml").write_text(f"stages = {stages}\n{extra_config}")
        return tmp_path / "c.toml"

    return write


def write_boards(tmp_path, *names):
    return [
        save_image(tmp_path / f"{n}-{name}.png", draw_board().image) for n, name in enumerate(names)
    ]


@pytest.mark.parametrize("placement", ["", "process = [EACH]"])
def test_custom_stages_give_the_same_result_as_inline(write_config, tmp_path, placement):
    path = write_config(
        ["Measure"], ["Judge"], placement + '\nparams."custom.py:Judge".word = "sum"'
    )
    (file,) = write_boards(tmp_path, "a")
    (result,) = run_grade(file, "--config", path)
    assert result["status"] == "review" and result["reasons"][0].startswith("review: sum ")
    assert result == Inspector(path, mm_per_px=MM_PER_PX)(file).to_dict()


def test_crash_exception_or_worker_timeout_fails_only_its_piece(write_config, tmp_path):
    files = write_boards(tmp_path, "once", "a", "crash", "b", "raise", "c", "hang", "d")
    results = run_grade(
        *files, "--config", write_config(["Faulty"], extra_config="hang_timeout_s = 6"), status=1
    )
    assert [r["status"] for r in results] == ["ok", "ok", *["failed", "ok"] * 3]
    for result, reason in zip(results[2::2], ["died (Killed)", "KeyError", "hung"], strict=True):
        assert reason in result["reasons"][0]


def test_stage_constructor_error_is_a_usage_error(write_config, tmp_path):
    completed = run_cli(
        "grade",
        *write_boards(tmp_path, "a"),
        *SCALE_OPTION,
        "--config",
        write_config(["Broken"]),
        status=2,
    )
    assert "no licence" in completed.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_signal_leaves_no_worker_or_temporary_file(
    write_config, tmp_path, tmp_path_factory, signal_number
):
    temporary_directory = tmp_path_factory.mktemp("t")
    arguments = [
        "grade",
        *write_boards(tmp_path, "a", "hang"),
        *SCALE_OPTION,
        "--config",
        write_config(["Faulty"]),
    ]
    process = subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_until((tmp_path / "once").exists)
    workers = psutil.Process(process.pid).children()
    assert workers and list(temporary_directory.iterdir())
    process.send_signal(signal_number)
    assert b"Traceback" not in process.communicate(timeout=30)[1]
    assert process.returncode != 0
    wait_until(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))
    assert not list(temporary_directory.iterdir())


def test_closed_stdout_prints_no_error(images):
    arguments = [*COMMAND, "grade", str(images), "--mm-per-px", str(MM_PER_PX), "--format", "jsonl"]
    process = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    assert b"rror" not in process.stderr.read()
    assert process.wait() != 0
