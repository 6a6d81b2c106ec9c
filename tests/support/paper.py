"""Scans of forms for the console's tests."""

import cv2

from gradeline_stages.synthetic.forms.scanning import encode_jpeg
from support.cli import run_cli
from support.forms import create_titled_page


def write_scan(path, page):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_jpeg(page))
    return path


def write_unknown_scan(path, title="A letter to the yard"):
    """Write a scan that fits no template."""
    return write_scan(path, cv2.resize(create_titled_page(title), None, fx=0.3, fy=0.3))


def read_scans(inputs, template, output_directory, status=1):
    """Run `gradeline read`. Its exit `status` is 1 if a scan fails."""
    options = ("--template", template, "--out", output_directory, "--workers", 1)
    return run_cli("read", inputs, *options, status=status)
