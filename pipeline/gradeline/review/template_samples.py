"""Sample scans, which the template editor reads under a template that is not saved yet."""

import secrets
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from gradeline.jobs.job import Job
from gradeline.review.errors import NotFoundError
from gradeline.review.scans import DECODE_LOCK
from gradeline.runtime.executor import InlineExecutor
from gradeline.sources.files import ImageFile
from gradeline_stages.core.result import Result
from gradeline_stages.forms.page_images import encode_scan, rectify_page
from gradeline_stages.forms.resources import FormResources
from gradeline_stages.forms.template.template import Template
from gradeline_stages.imaging.io.scans import count_scan_pages

MAX_SAMPLE_COUNT = 20
MULTIPAGE_SUFFIXES = (".pdf", ".tif", ".tiff")  # other formats are recognized by their content


@dataclass
class _Sample:
    name: str
    path: Path
    jpegs: dict[int, bytes] = field(default_factory=dict)  # upright, by page of the template


class SampleScans:
    """The newest `MAX_SAMPLE_COUNT` uploaded files, in a private temporary directory."""

    def __init__(self) -> None:
        self._directory: tempfile.TemporaryDirectory[str] | None = None
        self._samples: dict[str, _Sample] = {}

    def add_file(self, name: str, content: bytes) -> str:
        """Keep `content`, the file `name`, and return its key."""
        key = secrets.token_hex(16)
        suffix = next((s for s in MULTIPAGE_SUFFIXES if name.lower().endswith(s)), "")
        with DECODE_LOCK:
            self._directory = self._directory or tempfile.TemporaryDirectory(prefix="gradeline-")
            self._samples[key] = _Sample(name, Path(self._directory.name, key + suffix))
            self._samples[key].path.write_bytes(content)
            if len(self._samples) > MAX_SAMPLE_COUNT:
                self._samples.pop(next(iter(self._samples))).path.unlink()
        return key

    def get_jpeg(self, key: str, template_page: int) -> bytes:
        """Return a page of the sample `key` as `read_pages` last aligned it."""
        if jpeg := self._get_sample(key).jpegs.get(template_page):
            return jpeg
        raise NotFoundError(f"the sample has no page {template_page}")

    def read_pages(self, keys: list[str], job: Job, template: Template) -> list[tuple[str, Result]]:
        """Read the samples `keys` by the stages of `job`, with `template` as its only one.

        Returns each page's result with its sample's key. Of a longer file, only as many pages as
        the template has are read. If they form one document, its sums across pages apply too.
        """
        job = replace(job, resources=FormResources({template.name: template}))
        executor = InlineExecutor(job.with_stage(job.get_rendering_stage()))
        pages = []
        with DECODE_LOCK:
            for key in keys:
                sample = self._get_sample(key)
                page_count = count_scan_pages(sample.path)
                for page in range(1, min(page_count, len(template.pages)) + 1):
                    file = ImageFile(str(sample.path), key, page if page_count > 1 else None)
                    piece = executor.run(job.create_piece(file))
                    result = piece.result
                    result.source = sample.name
                    if result.page_location and result.template_page and piece.image is not None:
                        upright = rectify_page(piece.image, result.page_location)
                        sample.jpegs[result.template_page] = encode_scan(upright)
                    pages.append((key, result))
        results = sorted((result for _, result in pages), key=lambda r: r.template_page or 0)
        if [r.template_page for r in results] == list(range(1, len(template.pages) + 1)):
            list(job.collate_documents(results))  # updates the readings in place
        return pages

    def _get_sample(self, key: str) -> _Sample:
        if sample := self._samples.get(key):
            return sample
        raise NotFoundError("the sample scan is no longer kept: choose it again")
