import json
import shutil
import threading

import cv2
import httpx
import numpy as np
import pytest

from gradeline.web.address import prepare_address
from gradeline.web.context_factory import create_context
from gradeline.web.options import create_console_listener, format_url
from gradeline.web.server import create_server
from gradeline_stages.core.fields import FieldReading
from gradeline_stages.core.result import Result
from gradeline_stages.datasets.formats import region_map
from gradeline_stages.synthetic.forms.delivery_note import create_delivery_note
from gradeline_stages.wood.rendering.thumbnail import encode_thumbnail
from support.boards import KNOT, MM_PER_PX, draw_board
from support.console import KNOT_PX, SIMPLE, create_store
from support.forms import rotate_page
from support.grading import grade_defects, make_defect
from support.paper import read_scans, write_scan, write_unknown_scan

CLASSES = ["live_knot", "dead_knot", "cracked_knot", "missing_knot", "crack", "resin", "marrow"]
CLASSES += ["quartzity", "blue_stain", "hole", "edge_defect"]
LOOPBACK_URLS = ("http://127.0.0.1:", "https://127.0.0.1:")
VIEWPORT = {"width": 1280, "height": 800}
OFFLINE = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]


@pytest.fixture
def serve():
    """Return a function that serves paths as `gradeline console` does, and returns a client.

    The client sends the token. Its `printed_url` is the address that the command would print,
    and its `stop_server` ends the server early.
    """
    clients = []

    def start_server(*paths, config=None, port=0, **options):
        context = create_context(list(paths), config, None, port=port, **options)
        listener = create_console_listener(context.options.settings)
        server = create_server(context, listener)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        url = format_url(listener, context.options.settings)
        headers = {"authorization": f"Bearer {context.options.token}"}
        client = httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120)
        client.printed_url = prepare_address(listener, context.options)["url"]

        def stop_server():
            server.should_exit = True
            thread.join()

        client.stop_server = stop_server
        clients.append(client)
        return client

    yield start_server
    for client in clients:
        client.close()
        client.stop_server()


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def shared_page(browser):
    """A page that tests use in turn, because a new browser context takes a second of CPU time."""
    return browser.new_page(viewport=VIEWPORT)


def reset_page(page):
    page.unroute_all(behavior="ignoreErrors")
    page.evaluate("localStorage.clear(), sessionStorage.clear()")
    page.goto("about:blank")
    page.context.clear_cookies()
    page.set_viewport_size(VIEWPORT)


@pytest.fixture
def open_page(browser, shared_page, serve):
    """Return a function that opens a client's view, each time in another browser context.

    No script may fail or open a dialog, and nothing may come from outside.
    """
    pages, errors = [], []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "dialog": lambda dialog: (errors.append(dialog.message), dialog.dismiss()),
        "request": lambda r: r.url.startswith(LOOPBACK_URLS) or errors.append(r.url),
    }

    def open_page(view, client, **options):
        page = browser.new_page(viewport=VIEWPORT, **options) if options or pages else shared_page
        pages.append(page)
        page.set_default_timeout(60_000)
        for event, listener in listeners.items():
            page.on(event, listener)
        page.goto(f"{client.printed_url}#{view}")
        return page

    yield open_page
    for page in pages:
        for event, listener in listeners.items():
            page.remove_listener(event, listener)
        if page is shared_page:
            reset_page(page)
        else:
            page.close()
    assert not errors


@pytest.fixture
def open_view(open_page, serve):
    """Return a function that serves paths, and opens a view of them."""
    return lambda view, *paths, **options: open_page(view, serve(*paths, **options))


@pytest.fixture
def map_directory(tmp_path):
    regions = [region_map.MappedRegion(0, (0, 0, 9, 9))]
    cells = [
        region_map.Cell(f"{c}1", 0, column, "crack", regions) for column, c in enumerate("ABC")
    ]
    region_map.RegionMap(rows=1, columns=3, mm_per_px=(1, 1), images=[], cells=cells).save(tmp_path)
    (tmp_path / "cells").mkdir()
    cv2.imwrite(str(region_map.get_cell_image_path(tmp_path, "A1")), np.zeros((30, 30), np.uint8))
    return tmp_path


@pytest.fixture(scope="session")
def wood_store(tmp_path_factory):
    """Pieces 1 to 5: clear; a knot that is live (B) or dead (C); a crack; a faint spot; novel."""
    probabilities = {"live_knot": 0.45, "dead_knot": 0.55}
    knot = make_defect("dead_knot", 19, 21, probabilities=probabilities)
    knot.bbox_px = KNOT_PX
    findings = {
        "clear": ([], []),
        "knotty": ([knot], []),
        "cracked": ([make_defect("crack", 20)], []),
        "=1+1<img src=x onerror=alert(1)>": ([make_defect("resin", 30, confidence=0.55)], []),
        "novel": ([], ["the surface is unlike the training data"]),
    }
    results = []
    for name, (defects, doubts) in findings.items():
        extra_keys = {"classes": CLASSES, "mm_per_px": (MM_PER_PX, MM_PER_PX), "doubts": doubts}
        results.append(
            grade_defects(SIMPLE, *defects, width=140, length=300, source=name, **extra_keys)
        )
        results[-1].piece_id, results[-1].sorter_grade = name, "reinspect"
    thumbnail = encode_thumbnail(draw_board(KNOT).image, 2560)
    return create_store(tmp_path_factory.mktemp("wood") / "line.db", results, [(None, thumbnail)])


@pytest.fixture
def store(wood_store, tmp_path):
    return shutil.copyfile(wood_store, tmp_path / "line.db")


@pytest.fixture
def form_store(tmp_path):
    fields = {
        "number": FieldReading("1207", 0.99, "ok"),
        "total": FieldReading("71", 0.6, "review", alternatives=[("11", 0.3)]),
        "note": FieldReading("<b>?</b>", 0.5, "review"),
    }
    form = Result(source="a.pdf", piece_id="a", template="note", rules="note@1", fields=fields)
    form.update_form_status()
    crop = encode_thumbnail(np.full((40, 200), 230, np.uint8), 2560)
    toml = '[[field]]\nname = "total"\ntype = "digits"\nbox = [0, 0, 90, 30]\nmax = 99'
    rules = json.dumps({"templates": {"note": toml}})
    return create_store(tmp_path / "forms.db", [form], [("total", crop), ("note", crop)], rules)


@pytest.fixture(scope="session")
def blank_note():
    return create_delivery_note()


@pytest.fixture
def template(blank_note, tmp_path):
    blank_note.save(tmp_path / "template")
    file = tmp_path / "template/template.toml"
    file.write_text("# Ours since May.\n" + file.read_text())
    return file.parent


@pytest.fixture(scope="session")
def paper_results(blank_note, tmp_path_factory):
    """Forms 1 to 3: pages out of order, one upside down; a missing page; a scan that failed."""
    root = tmp_path_factory.mktemp("paper")
    first_page, second_page = blank_note.pages
    blank_note.save(root / "template")
    write_scan(root / "scans/a/1.jpg", rotate_page(second_page, 183, 0.9))
    write_scan(root / "scans/a/2.jpg", first_page)
    write_scan(root / "scans/b/1.jpg", first_page)
    write_unknown_scan(root / "scans/b/2.jpg")
    read_scans(root / "scans", root / "template", root / "out")
    return root / "out"


@pytest.fixture
def paper_batch(paper_results, tmp_path):
    return paper_results.copy(tmp_path / "batch")
