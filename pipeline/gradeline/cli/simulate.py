"""`gradeline simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from gradeline.cli.terminal import print_notice
from gradeline_stages.core.errors import BadInputError, UsageError


def simulate(
    folder: Annotated[
        Path | None, typer.Argument(help="Images to play.", show_default="simulated wood")
    ] = None,
    feed: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS", help="The daemon's ZeroMQ feed.", show_default="tcp://127.0.0.1:5555"
        ),
    ] = None,
    gige: Annotated[
        str | None,
        typer.Option(metavar="IP", help="Be a GigE Vision camera on this address instead."),
    ] = None,
    mm_per_px: Annotated[str, typer.Option(metavar="X[,Y]")] = "0.7",
    speed: Annotated[float, typer.Option(metavar="M_PER_MIN", min=0.01)] = 60.0,
    count: Annotated[int | None, typer.Option(min=1, help="Stop after this many pieces.")] = None,
    loop: Annotated[bool, typer.Option("--loop", help="Start over at the end.")] = False,
    width: Annotated[
        int | None, typer.Option(min=16, max=65536, help="Of a line, in pixels.")
    ] = None,
    block_lines: Annotated[int, typer.Option(min=1, max=16384)] = 128,
    pixel_format: Annotated[str, typer.Option(help="Mono8, Mono12p, RGB8, BayerRG8, ...")] = "BGR8",
    lose: Annotated[
        float,
        typer.Option(min=0, max=1, help="The fraction of packets (GigE) or blocks (feed) to lose."),
    ] = 0.0,
    first_frame_id: Annotated[
        int, typer.Option(min=1, max=65535, help="To try a GigE id wrap.")
    ] = 1,
) -> None:
    """Play a directory or simulated wood as a line-scan camera."""
    from gradeline.settings.config import load_config
    from gradeline.sources.cameras.feed import DEFAULT_ADDRESS
    from gradeline.sources.cameras.simulator import SimulatedBelt, load_belt_pieces
    from gradeline.workflows.simulation import play_as_gige_camera, play_to_feed
    from gradeline_stages.imaging.line_scan import pixel_formats

    if feed and gige:
        raise UsageError("give --feed or --gige, not both")
    scale = load_config("wood", mm_per_px=mm_per_px)[0].require_scale()
    try:
        line_format = pixel_formats.get_pixel_format(pixel_format)
    except BadInputError as error:
        raise UsageError(f"--pixel-format: {error}") from error
    pieces, default_width = load_belt_pieces(folder, scale, count, loop)
    belt = SimulatedBelt(pieces, width or default_width, scale, speed, block_lines, line_format)
    address = gige or feed or DEFAULT_ADDRESS
    print_notice(f"{belt.width} pixels of {line_format.name} at {speed:g} m/min, on {address}")
    if gige:
        play_as_gige_camera(belt, gige, lose, first_frame_id)
    else:
        play_to_feed(belt, address, lose)
