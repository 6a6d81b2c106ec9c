"""A job whose config has a cutting list."""

import pytest

from gradeline.jobs.loader import load_job
from gradeline_stages.core.errors import UsageError
from support.grading import grade_defects

CUTTING_LIST = """
clip = {}
product = [{ name = "sheet", grade = "A", width = 100, price = 5, quantity = 1 }]
"""


@pytest.fixture
def config_path(tmp_path):
    (tmp_path / "order.toml").write_text(CUTTING_LIST)
    (tmp_path / "line.toml").write_text("mm_per_px = 1\ncutting_list = 'order.toml'\n")
    return tmp_path / "line.toml"


def get_next_value(job):
    return job.finalize_result(grade_defects(job.rules)).plan.value


def test_a_reload_keeps_the_demand_until_the_list_changes(config_path):
    job = load_job(config_path)
    job.warm_up_finalization()
    assert get_next_value(job) == 5
    job = job.with_resources_from(load_job(config_path))
    assert get_next_value(job) == 0
    config_path.with_name("order.toml").write_text(CUTTING_LIST.replace("5", "6"))
    assert get_next_value(job.with_resources_from(load_job(config_path))) == 6


def test_a_job_without_a_list_removes_the_plan_of_a_resumed_result(config_path):
    job = load_job(config_path)
    result = job.finalize_result(grade_defects(job.rules))
    assert "plan" not in load_job().finalize_result(result).to_dict()


def test_rules_without_the_grades_of_the_list_are_refused_at_load(config_path):
    with pytest.raises(UsageError, match=r"product\[1\].grade: 'A' is not a grade"):
        load_job(config_path, rules="en1611")


def test_several_cameras_need_mirrored_faces_before_the_first_piece(config_path):
    cameras = "".join(f"[[camera]]\nname = '{n}'\nsource = 'simulator'\n" for n in ("up", "down"))
    config_path.write_text(config_path.read_text() + cameras)
    with pytest.raises(UsageError, match="mirrored_faces: list those of the faces up, down"):
        load_job(config_path).warm_up_finalization()
