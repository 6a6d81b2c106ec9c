"""Complexity cases for forms, training and the console."""

import http.client

from benchmarks.performance.complexity.registry import register_case
from benchmarks.performance.complexity.wood_cases import format_directory_camera, run_line
from benchmarks.performance.complexity.workloads import Workloads
from benchmarks.performance.console import fetch_url, start_console
from benchmarks.performance.store_year import fill_store, load_boards
from benchmarks.support.commands import FRAME_SCALE_OPTION, JSONL_OPTION, time_command
from benchmarks.support.resource_usage import (
    ResourceUsage,
    get_server_cpu_s,
    measure_call,
    measure_command,
    read_peak_mb,
)
from gradeline import FormReader

VIEWS = ("live", "pieces?status=review&class=crack", "pieces/50", "review", "shifts")


@register_case(1, "blank of two pages", scales=False)
def measure_forms_template(workloads: Workloads, _size: int) -> ResourceUsage:
    return measure_command(
        "template",
        *sorted(workloads.template.glob("page*.png")),
        "--out",
        workloads.create_path("new"),
    )


@register_case(4, "pages")
def measure_forms_library(workloads: Workloads, page_count: int) -> ResourceUsage:
    reader = FormReader(workloads.template)
    pdf = workloads.create_pdf(page_count)
    reader.read(workloads.create_pdf(2))  # loads the network and the kernels
    return measure_call(lambda: reader.read(pdf), repeat_count=1)


@register_case(10, "pages")
def measure_forms_batch(workloads: Workloads, page_count: int) -> ResourceUsage:
    return measure_command(
        "read",
        workloads.create_pdf(page_count),
        "--template",
        workloads.template,
        "--out",
        workloads.create_path(),
    )


@register_case(10, "pages")
def measure_forms_folder(workloads: Workloads, page_count: int) -> ResourceUsage:
    camera = format_directory_camera(workloads.create_pdf(page_count).parent)
    config = f"templates = ['{workloads.template}']\n{camera}"
    return run_line(workloads, config, page_count // 2)


def run_train(workloads: Workloads, *arguments: object) -> ResourceUsage:
    return measure_command(
        "train", *arguments, *FRAME_SCALE_OPTION, "--out", workloads.create_path("model")
    )


@register_case(30, "frames, a step for ten")
def measure_train_net(workloads: Workloads, count: int) -> ResourceUsage:
    return run_train(
        workloads, workloads.create_dataset(count), "--from", "softwood", "--steps", count // 10
    )


@register_case(30, "clean frames")
def measure_train_good_only(workloads: Workloads, count: int) -> ResourceUsage:
    return run_train(workloads, workloads.create_dataset(count, only_clean=True), "--good-only")


@register_case(100, "frames")
def measure_train_map(workloads: Workloads, count: int) -> ResourceUsage:
    return measure_command(
        "map",
        workloads.link_frames(count),
        *FRAME_SCALE_OPTION,
        "--out",
        workloads.create_path("map"),
    )


@register_case(100, "frames")
def measure_train_evaluate(workloads: Workloads, count: int) -> ResourceUsage:
    return measure_command("evaluate", workloads.create_dataset(count), *FRAME_SCALE_OPTION)


@register_case(100, "images")
def measure_train_classify(workloads: Workloads, count: int) -> ResourceUsage:
    faces = workloads.data / "faces"
    directory = workloads.create_path()
    model = workloads.create_path("model")
    for person in ("s1", "s2", "s3"):
        (directory / person).symlink_to(faces / person)
    measure_command("train", directory, "--out", model)
    images = workloads.link_files(sorted(faces.glob("*/*.pgm")), count)
    return measure_command("classify", images, "--model", model, *JSONL_OPTION)


@register_case(1, "table of 150 rows", scales=False)
def measure_train_compare(workloads: Workloads, _size: int) -> ResourceUsage:
    return measure_command("compare", workloads.data / "tables/cork_stoppers.csv", "--label", "C")


@register_case(10_000, "pieces stored")
def measure_console_views(workloads: Workloads, piece_count: int) -> ResourceUsage:
    """One request for each view, by the server's CPU time."""
    results = workloads.create_path("results.jsonl")
    grade = ("grade", workloads.link_frames(260), *FRAME_SCALE_OPTION, *JSONL_OPTION)
    time_command(*grade, output_path=results)
    fill_store(store := workloads.create_path("store.db"), load_boards(results), piece_count)
    with start_console("console", store, "--port", 0) as (process, port):
        connection = http.client.HTTPConnection("127.0.0.1", port)

        def request_views() -> list[bytes]:
            return [fetch_url(connection, f"api/{view}") for view in VIEWS]

        request_views()  # loads the kernels
        cpu_before_s = get_server_cpu_s([process])
        wall_s = measure_call(request_views, repeat_count=20).wall_s
        return ResourceUsage(
            wall_s, (get_server_cpu_s([process]) - cpu_before_s) / 20, read_peak_mb(process.pid)
        )
