"""Scanner simulation, and a directory of synthetic scans with ground truth."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np
import pypdfium2 as pdfium

from gradeline_stages.characters.hypotheses import SCRIBBLE
from gradeline_stages.synthetic.forms.delivery_note import create_delivery_note, generate_answers
from gradeline_stages.synthetic.forms.filling import fill_form

A4_LONG_SIDE_PT = 842


def simulate_scan(
    page: np.ndarray,
    rng: np.random.Generator,
    scale: float = 1.0,
    skew_deg: float = 0.0,
    quarter_turns: int = 0,
    shadow: float = 0.0,
) -> np.ndarray:
    """Return the grayscale `page` scaled by `zoom`, rotated, shifted, blurred and noisy.

    `shadow` is the fraction of illumination lost at the right edge.
    """
    page = cv2.resize(page, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    height, width = page.shape
    warp = cv2.getRotationMatrix2D((width / 2, height / 2), skew_deg, rng.uniform(0.97, 1))
    warp[:, 2] += rng.normal(0, width / 200, 2)
    image = cv2.GaussianBlur(
        cv2.warpAffine(page, warp, (width, height), borderValue=255), (3, 3), 0.6
    )
    light = rng.uniform(0.9, 0.97) * (1 - shadow * np.linspace(0, 1, width, dtype=np.float32) ** 2)
    noisy = image * light.astype(np.float32) + 2 * rng.standard_normal(image.shape, np.float32)
    return np.ascontiguousarray(np.rot90(noisy.clip(0, 255).astype(np.uint8), quarter_turns))


def encode_jpeg(page: np.ndarray) -> bytes:
    return cv2.imencode(".jpg", page, [cv2.IMWRITE_JPEG_QUALITY, 75])[1].tobytes()


def write_pdf(path: Path, jpegs: Iterable[bytes]) -> Path:
    """Write a PDF with one of `jpegs` on each page, as a scanner does, and return `path`."""
    with pdfium.PdfDocument.new() as document:
        for jpeg in jpegs:
            image = pdfium.PdfImage.new(document)
            image.load_jpeg(io.BytesIO(jpeg), inline=True)
            size = np.array(image.get_px_size())
            width, height = (size * A4_LONG_SIDE_PT / size.max()).tolist()
            image.set_matrix(pdfium.PdfMatrix().scale(width, height))
            page = document.new_page(width, height)
            page.insert_obj(image)
            page.gen_content()
            page.close()
        with path.open("wb") as file:
            document.save(file)
    return path


def write_scans(directory: Path, count: int, seed: int) -> list[Path]:
    """Write template/, a PDF for each document in scans/, and truth.csv; return the PDFs.

    Of each eight, one is added up wrongly, one has a digit scribbled out, and one lacks a page.
    """
    template, paths, rows = create_delivery_note(), [], []
    template.save(directory / "template")
    (directory / "scans").mkdir(exist_ok=True)
    for index in range(count):
        rng = np.random.default_rng([seed, index])
        answers = generate_answers(rng)
        if index % 8 == 2:
            answers["total"] = str(int(answers["total"]) + 10)
        if index % 8 == 4:
            answers["grade_a"] = answers["grade_a"][:-1] + SCRIBBLE
        pages = fill_form(template, answers, rng)
        if index % 8 == 6:
            del pages[1]
            answers |= {field.name: "?" for field in template.get_page_fields(2)}
        scans = (
            simulate_scan(
                page, rng, 1, rng.normal(0, 1), int(rng.choice([0, 0, 1, 2])), rng.uniform(0, 0.2)
            )
            for page in pages
        )
        paths.append(
            write_pdf(directory / "scans" / f"note-{index + 1:03d}.pdf", map(encode_jpeg, scans))
        )
        rows.append([paths[-1].name, *(v.replace(SCRIBBLE, "?") for v in answers.values())])
    with (directory / "truth.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([["file", *(field.name for field in template.fields)], *rows])
    return paths
