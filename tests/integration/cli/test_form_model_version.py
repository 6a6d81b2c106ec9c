"""The `model` of form results, and a results directory that outlives a change of it."""

import dataclasses
import subprocess
import sys

import cv2
import pytest

from gradeline.outputs.directory.reader import read_results
from gradeline_stages.models import form_models
from support.cli import run_cli
from support.forms import create_questionnaire


def test_version_changes_with_the_mark_model(monkeypatch):
    shipped_version = form_models.compute_form_model_version()
    other = dataclasses.replace(form_models.load_shipped_mark_model(), context_network=b"other")
    monkeypatch.setattr(form_models, "load_shipped_mark_model", lambda: other)
    assert form_models.compute_form_model_version() != shipped_version


@pytest.mark.slow
def test_page_of_other_models_is_read_again_when_it_is_given(tmp_path):
    template, scan, out = create_questionnaire(), tmp_path / "scan.png", tmp_path / "out"
    template.save(tmp_path / "template")
    cv2.imwrite(str(scan), template.pages[0])
    arguments = ("read", scan, "--template", tmp_path / "template", "--out", out, "--workers", 1)
    other_version = (
        "import runpy, sys; from gradeline.jobs import forms; "
        "forms.compute_form_model_version = lambda: 'forms@0'; "
        "sys.argv[0] = 'gradeline'; runpy.run_module('gradeline', run_name='__main__')"
    )
    subprocess.run([sys.executable, "-c", other_version, *map(str, arguments)], check=True)
    assert [form.model for form in read_results(out)] == ["forms@0"]
    run_cli(*arguments)
    assert [form.model for form in read_results(out)] == [form_models.compute_form_model_version()]
