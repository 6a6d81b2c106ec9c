"""`gradeline map`."""

from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli import options
from gradeline.cli.terminal import print_notice, with_progress


def map_regions(
    paths: Annotated[list[Path], typer.Argument(help="Unlabelled images and directories of them.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the map and its labels.")],
    config: options.ConfigOption = None,
    model: options.ModelOption = None,
    mm_per_px: options.ScaleOption = None,
    workers: options.WorkersOption = None,
    side: Annotated[
        int | None,
        typer.Option(min=2, max=26, help="Cells along each side.", show_default="by the regions"),
    ] = None,
    min_confidence: Annotated[
        float, typer.Option(metavar="P", min=0, max=1, help="Map candidates from this confidence.")
    ] = 0.15,
) -> None:
    """Lay candidate defects out on a SOM, so that like ones can be labelled a cell at a time."""
    from gradeline.jobs.loader import load_job
    from gradeline.sources.files import find_images
    from gradeline.workflows.region_map import create_region_map
    from gradeline_stages.datasets.formats.region_map import LABELS_FILE, MAP_IMAGE_FILE

    job = load_job(
        config, model=model, mm_per_px=mm_per_px, workers=workers, min_confidence=min_confidence
    )
    region_map, failures = create_region_map(job, find_images(paths), out, side, with_progress)
    for source, reason in failures.items():
        print_notice(f"failed: {source}: {reason}")
    region_count = sum(len(cell.regions) for cell in region_map.cells)
    print_notice(
        f"{region_count} regions of {len(region_map.images)} images "
        f"are in {len(region_map.cells)} cells: "
        f"see {out / MAP_IMAGE_FILE}\n"
        f"write each cell's class, or `sound`, under `label` in {out / LABELS_FILE}, "
        f"then: gradeline train {out} --from softwood --out MODEL"
    )
    if failures:
        raise typer.Exit(1)
