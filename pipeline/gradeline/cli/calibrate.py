"""`gradeline calibrate`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli.terminal import print_notice
from gradeline_stages.core.errors import UsageError


def calibrate(
    out: Annotated[Path, typer.Option(metavar="FILE", help="The calibration to write, as JSON.")],
    dark: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="Lines with the lens capped.")
    ] = None,
    flat: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="Lines of a plain white surface.")
    ] = None,
    target: Annotated[
        Path | None, typer.Option(metavar="IMAGE", help="A rectangle on the belt.")
    ] = None,
    target_mm: Annotated[str | None, typer.Option(metavar="ACROSS,ALONG", help="Its size.")] = None,
    config: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Take the images that are not given from its camera."),
    ] = None,
    camera: Annotated[str | None, typer.Option(metavar="NAME", show_default="the first")] = None,
    target_lines: Annotated[
        int, typer.Option(min=16, max=100_000, help="Lines to take of the target.")
    ] = 4000,
) -> None:
    """Measure a camera's dark and flat field, white balance, dead columns and scale."""
    from gradeline.settings.config import load_config
    from gradeline.sources.factory import create_camera_opener
    from gradeline.workflows.calibration import calibrate_camera

    if out.exists():
        raise UsageError(f"--out: {out} exists, and a line may depend on it: choose another name")
    open_camera = None
    if config:
        cameras = [
            settings
            for settings in load_config(config)[0].camera
            if camera in (None, settings.name) and settings.source != "folder"
        ]
        if not cameras:
            raise UsageError(
                f"{config} has no line-scan camera" + (f" named '{camera}'" if camera else "")
            )
        open_camera = create_camera_opener(cameras[0])

    def prompt_user(instruction: str) -> None:
        print_notice(f"{instruction}, then press Enter.")
        sys.stdin.readline()

    files = {"dark": dark, "flat": flat, "target": target}
    calibration = calibrate_camera(
        files,
        _parse_size_mm(target_mm) if target_mm else None,
        open_camera,
        target_lines,
        prompt_user,
    )
    calibration.save(out)
    gains = [gain for column in calibration.gains for gain in column]
    print(f"{len(calibration.gains)} columns, with gains from {min(gains):.2f} to {max(gains):.2f}")
    print(f"dead columns: {', '.join(map(str, calibration.dead_columns)) or 'none'}")
    if scale := calibration.mm_per_px:
        print(f"mm per pixel: {scale[0]:g},{scale[1]:g}")


def _parse_size_mm(text: str) -> tuple[float, float]:
    try:
        across, along = map(float, text.lower().replace("x", ",").split(","))
    except ValueError:
        across = along = 0
    if not (1 <= across < 1e5 and 1 <= along < 1e5):
        raise UsageError(f"--target-mm: '{text}' is not ACROSS,ALONG in mm, as in 100,200")
    return across, along
