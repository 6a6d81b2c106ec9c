"""Find the candidate regions of unlabelled images, and map them."""

import os
from pathlib import Path
from urllib.parse import quote

from gradeline.jobs.job import Job
from gradeline.sources.files import ImageFile
from gradeline.workflows.batch import BatchRun, Progress
from gradeline_stages.core.errors import BadInputError, UsageError
from gradeline_stages.datasets.formats.region_map import (
    CELLS_DIRECTORY,
    LABELS_FILE,
    MAP_IMAGE_FILE,
    MappedImage,
    RegionMap,
    is_map,
    read_labels,
)
from gradeline_stages.imaging.io.decode import read_image
from gradeline_stages.training.region_map import MapCandidate, build_map_layout

MIN_REGIONS = 4
MAX_REGIONS = 50_000


def create_region_map(
    job: Job, files: list[ImageFile], output_directory: Path, side: int | None, progress: Progress
) -> tuple[RegionMap, dict[str, str]]:
    """Arrange the regions that `job` finds in `files` on a SOM, and save it in `output_directory`.

    `side` is the number of cells along each side; None derives it from the region count. Returns
    the map, and the error message of each skipped image by source.
    """
    if job.rules is None:
        raise UsageError("a map is of defects, and this config reads forms")
    if (output_directory / LABELS_FILE).exists() and (
        not is_map(output_directory) or read_labels(output_directory)
    ):
        raise UsageError(
            f"{output_directory / LABELS_FILE} holds labels, which a new map would lose"
        )
    mm_per_px = job.config.require_scale()
    base_directory = output_directory.resolve()
    if is_map(output_directory):  # the inputs may include the images of an earlier map
        map_images = {
            base_directory / MAP_IMAGE_FILE,
            *base_directory.glob(f"{CELLS_DIRECTORY}/*.jpg"),
        }
        files = [file for file in files if Path(file.path).resolve() not in map_images]
    failures = {
        file.source: "training reads no file of several pages" for file in files if file.page
    }
    files = [file for file in files if not file.page]
    images: list[MappedImage] = []
    candidates = []
    with BatchRun(job, files, join_faces=False) as batch:
        for file, results in zip(files, progress(batch, len(files)), strict=True):
            try:
                if failed := [result for result in results if result.status == "failed"]:
                    raise BadInputError(failed[0].reasons[0])
                image = read_image(Path(file.path))
            except BadInputError as error:
                failures[file.source] = str(error)
                continue
            candidates += [
                MapCandidate.from_defect(image, len(images), defect, mm_per_px)
                for result in results
                for defect in result.defects
            ]
            relative_path = os.path.relpath(Path(file.path).resolve(), base_directory)
            images.append(
                MappedImage(quote(os.fsencode(relative_path)), (image.shape[1], image.shape[0]))
            )
            if len(candidates) > MAX_REGIONS:
                raise UsageError(
                    f"more than the limit of {MAX_REGIONS:,} regions: map fewer images"
                )
    if len(candidates) < MIN_REGIONS:
        failure_lines = "".join(
            f"\nfailed: {source}: {reason}" for source, reason in list(failures.items())[:5]
        )
        raise UsageError(
            f"{len(candidates)} regions are too few to map: give more images, a lower "
            f"--min-confidence, or a --model that was trained with --good-only{failure_lines}"
        )
    side, cells = build_map_layout(candidates, side, output_directory)
    region_map = RegionMap(rows=side, columns=side, mm_per_px=mm_per_px, images=images, cells=cells)
    region_map.save(output_directory)
    return region_map, failures
