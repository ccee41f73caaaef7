"""The review app as readers use it, in headless Chromium. Each reader has a browser of their own."""

import contextlib
import datetime
import re
import shutil

import numpy as np
import pytest
from browsing import answer, chromium, color_at, drag, expect_bscan, on_screen, press, settled
from phantoms import AXIAL_UM, ramp_phantom, ramp_rows, raster, write_vol
from playwright.sync_api import expect
from reviewing import command, csv_rows, reading, run_with_lesions

from oct_pipeline import read_result, run
from oct_pipeline.scan import Localizer

GEOMETRY = raster(13)
ROWS = ramp_rows(GEOMETRY, "OS")
BM = 5


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_tab(browser):
    """Opens an address in a new browser, giving a `name` when asked. No script may fail or ask another server."""
    faults = []
    with contextlib.ExitStack() as contexts:

        def open_tab(address, name=None):
            page = contexts.enter_context(browser.new_context(viewport={"width": 1366, "height": 768})).new_page()
            page.on("pageerror", lambda error: faults.append(error.stack))
            page.on("request", lambda request: "//127.0.0.1:" in request.url or faults.append(request.url))
            page.goto(address)
            return settled(answer(page, name) if name else page)

        yield open_tab
    assert faults == []


@pytest.fixture(scope="module")
def three_visits(tmp_path_factory):
    """A left eye whose patient id is markup; the second visit is weak, and so heads the queue."""
    folder = tmp_path_factory.mktemp("visits")
    for month in (1, 2, 3):
        details = {"date": datetime.date(2020, month, 1), "device_quality_db": 5 if month == 2 else 30}
        scan = ramp_phantom(GEOMETRY, eye="OS", patient="<img src=x>", **details)
        # The same pixels on two days would be flagged.
        scan.grey[0, 0, 0] = 50 * month
        write_vol(folder / f"in/{month}.vol", scan)
    return folder, run_with_lesions(folder / "in", folder / "out").features["scan_id"].tolist()


@pytest.fixture
def out(three_visits, tmp_path):
    return shutil.copytree(three_visits[0] / "out", tmp_path / "out")


@pytest.fixture
def visits(three_visits, out):
    """A server whose reader is Ann, and the ids by date."""
    with reading(out, reader="Ann") as reader:
        yield reader, three_visits[1]


def at_center(page):
    expect_bscan(press(page, "Home"), 6)
    return page


def draw_bm(page, bscan, start, stop, by=6, **options):
    press(page, "d", "6")
    return drag(page, *[(column, ROWS[BM, bscan, column] + by) for column in (start, stop)], **options)


def steps(reader, scan_id):
    return [(step["who"], step["action"], step["undone"]) for step in reader.get(f"scans/{scan_id}")["history"]]


def test_a_correction_and_a_moved_fovea_outlast_a_killed_server(data, new_tab, tmp_path):
    exports = [data / "exports/xml/AMD_patient2", data / "exports/vol/line_1.vol"]
    table = run(exports, out=tmp_path, workers=1).features.set_index("pattern")
    volume, line = table.loc[["volume", "line"], "scan_id"]
    before, stored = csv_rows(tmp_path), read_result(tmp_path / f"scans/{volume}.h5")
    ilm, bm = stored.surfaces[[0, 5]]
    with command(tmp_path, "--reader", "reader-1") as (address, _):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{32}", address)
        page = new_tab(f"{address}#{volume}")
        expect_bscan(press(page, *["PageDown"] * 10, *["PageUp"] * 4), 20)
        page.fill("#why", "Line on the wrong boundary")
        press(page, "Enter", "d", "6")
        drag(page, *[(column, bm[20, column] + 10) for column in range(260, 341, 10)])
        press(page, "f")
        page.mouse.click(*on_screen(page, 300, ilm[20, 300]))
        expect(page.locator("#history li")).to_have_count(2)
    with reading(tmp_path, reader="reader-1") as reader:
        page = new_tab(f"{reader.address}#{volume}")
        expect(page.locator("#history li").last).to_contain_text("Drew BM on B-scan 21: “Line on the wrong boundary”")
        expect(page.locator("#centre")).to_have_text("Grid on the fovea, as placed")
    after = csv_rows(tmp_path)
    expected_um = (bm[20, 300] + 10 - ilm[20, 300]) * stored.geometry.axial_um
    assert after.loc[volume, "retina_center_point"] == pytest.approx(expected_um, abs=3)
    expected_mm = stored.geometry.positions_mm()[20, 300] - stored.geometry.center_mm
    assert after.loc[volume, ["center_x_mm", "center_y_mm"]].tolist() == pytest.approx(expected_mm, abs=0.015)
    assert after.loc[[volume, line], "corrected"].tolist() == [True, False]
    assert after.loc[line, "retina_center_point"] == before.loc[line, "retina_center_point"]


def test_the_queue_leads_from_the_worst_scan_to_the_next_and_text_stays_text(visits, new_tab, out):
    page = new_tab(visits[0].address)
    expect(page.locator("#reasons")).to_contain_text("Low signal (5 dB)")
    expect(page.locator("#identity")).to_contain_text("Left eye (OS)")
    # N, pressed while the rejection is being saved, must not skip the next scan.
    page.route("**/changes", lambda route: (page.keyboard.press("n"), route.continue_()), times=1)
    answer(press(page, "r"), "<img src=x> blink")
    expect(page.locator("#identity h1")).to_have_text("in/1.vol")
    settled(page).wait_for_timeout(1100)
    press(page, "a")
    expect(page.locator("#identity h1")).to_have_text("in/3.vol")
    expect(page.locator("#tally")).to_contain_text("2 of 3 decided")
    assert csv_rows(out)["review"].fillna("").tolist() == ["accepted", "rejected", ""]
    page.select_option("#filter-review", "rejected")
    page.locator("#queue li").click()
    expect(page.locator("#history")).to_contain_text("Rejected: “<img src=x> blink”")
    assert page.locator("img").count() == 0


def test_each_reader_undoes_only_their_own_and_both_are_credited(visits, new_tab, out):
    reader, (_, scan_id, _) = visits
    ann, ben = at_center(new_tab(reader.address)), at_center(new_tab(reader.address, "Ben"))
    expect_bscan(press(ben, "ArrowUp"), 7)
    draw_bm(ben, 7, 20, 60)
    draw_bm(ann, 6, 20, 60)
    expect(ann.locator("#toast")).to_contain_text("Ben has changed this scan too")
    expect_bscan(press(ben, "PageDown"), 2)
    press(ben, "z")
    expect(ben.locator("#toast")).to_have_text("Undid “Drew BM on B-scan 8”.")
    expect_bscan(ben, 7)
    expect(ben.locator("[data-command=undo]")).to_be_disabled()
    assert steps(reader, scan_id) == [("Ben", "draw", True), ("Ann", "draw", False), ("Ben", "undo", False)]

    answer(press(ann, "r"), "blink")
    expect(ann.locator("#identity h1")).to_have_text("in/1.vol")
    press(ben, "y")
    expect(ben.locator("#reasons")).to_contain_text("rejected by Ann")
    assert csv_rows(out).loc[scan_id, ["review", "reviewer", "corrected_by"]].tolist() == [
        "rejected",
        "Ann",
        "Ben; Ann",
    ]


def test_an_overlapping_edit_stays_on_screen_and_notes_and_acceptances_respect_the_other_reader(visits, new_tab):
    reader, (_, scan_id, _) = visits
    ann, ben = at_center(new_tab(reader.address)), at_center(new_tab(reader.address, "Ben"))
    draw_bm(ben, 6, 40, 80, by=12, before_release=lambda: draw_bm(ann, 6, 20, 60))
    expect(ben.locator("#refused")).to_contain_text("Ann has changed this scan meanwhile. Drew BM on B-scan 7.")
    assert color_at(ben, on_screen(ben, 70, ROWS[BM, 6, 70] + 12)) == [255, 59, 48]
    ben.click("text=Save mine")
    expect(ben.locator("#history li")).to_have_count(2)
    assert (reader.lines(scan_id, 6)[0, BM] - ROWS[BM, 6])[[30, 50]] == pytest.approx([6, 12], abs=0.7)

    press(ann, "t"), press(ben, "t")
    for page, text in ((ann, "first"), (ben, "second")):
        answer(page, text)
        expect(page.locator("#history li").first).to_contain_text(text)
        expect(page.locator("#history li").first).to_be_in_viewport()
    ann.route("**/api/status*", lambda route: route.abort())
    draw_bm(ben, 6, 90, 110)
    press(ann, "a")
    expect(ann.locator("#toast")).to_contain_text("Ben has changed this scan meanwhile")
    assert [step[:2] for step in steps(reader, scan_id)[2:]] == [("Ann", "note"), ("Ben", "note"), ("Ben", "draw")]


def test_a_tab_keeps_its_reader_or_asks_after_a_restart(out, new_tab):
    with reading(out, reader="Ann") as reader:
        page = new_tab(reader.address)
        page.fill("#who", "Ben")
        page.reload()
        expect(page.locator("#who")).to_have_value("Ben")
    with reading(out, reader="Ann") as reader:
        page.goto(reader.address)
        expect(page.locator("#ask[open] input")).to_have_value("Ben")
        press(page, "Escape").keyboard.press("a")
        page.wait_for_selector("#ask[open]")
        press(page, "Escape")
        expect(page.locator("#toast")).to_contain_text("enter your name")
    assert csv_rows(out)["review"].isna().all()


def test_a_slow_double_click_accepts_one_scan_and_undo_takes_that_back(visits, new_tab, out):
    reader, (first, weak, _) = visits
    reader.draw(first, "bm", 6, ROWS[BM, 6] + 3, who="Ann")
    page = new_tab(reader.address)
    press(page, "d").click("[data-command=accept]")
    expect(page.locator("#identity h1")).to_have_text("in/1.vol")
    page.evaluate("""() => new Promise((done) => {
        const button = document.querySelector("[data-command=accept]");
        const timer = setInterval(() => button.disabled || done(clearInterval(timer), button.click()), 20);
    })""")
    expect(page.locator("#toast")).to_contain_text("Not accepted")
    drag(page, (20, 90), (60, 90))
    expect(page.locator("[data-command=look]")).to_have_attribute("aria-pressed", "true")
    press(page, "z")
    expect(page.locator("#toast")).to_have_text("Undid “Accepted”.")
    expect(page.locator("#identity h1")).to_have_text("in/2.vol")
    assert steps(reader, weak) == [("Ann", "accept", True), ("Ann", "undo", False)]
    assert steps(reader, first) == [("Ann", "draw", False)]


def test_a_note_begun_while_an_acceptance_is_being_saved_stays_with_its_scan(visits, new_tab):
    reader, (_, weak, _) = visits
    page, held = new_tab(reader.address), []
    page.route("**/changes", lambda route: held.append(route), times=1)
    page.keyboard.press("a")
    page.keyboard.press("t")
    while not held:
        page.wait_for_timeout(20)
    held[0].continue_()
    expect(page.locator("#toast")).to_contain_text("Accepted")
    answer(page, "seen late")
    expect(page.locator("#history li").first).to_contain_text("seen late")
    assert [step[1] for step in steps(reader, weak)] == ["accept", "note"]


def test_clicked_points_outlast_a_slip_an_arrow_key_and_accept(visits, new_tab):
    reader, (_, scan_id, _) = visits
    page = press(at_center(new_tab(reader.address)), "d", "6")
    for column, slip_px in ((20, 6), (40, 0), (60, 20)):
        x, y = on_screen(page, column, ROWS[BM, 6, column] + 5)
        page.mouse.move(x, y), page.mouse.down(), page.mouse.move(x + slip_px, y), page.mouse.up()
    press(page, "ArrowUp").click("text=Keep drawing")
    expect_bscan(page, 6)
    press(page, "a").click("text=Save it")
    expect(page.locator("#history")).to_contain_text("Drew BM")
    assert [step[1] for step in steps(reader, scan_id)] == ["draw"]
    assert np.flatnonzero(reader.lines(scan_id, 6)[2, BM]).tolist() == list(range(20, 61))


def test_keys_alone_edit_and_carrying_takes_every_stroke_and_spares_hand_work(visits, new_tab):
    reader, (_, scan_id, _) = visits
    reader.draw(scan_id, "csi", 7, ROWS[6, 7, 70:79] + 2, start=70, who="Ann")
    page = at_center(new_tab(reader.address))
    # The cursor appears on BM in the middle, at column 63.5.
    press(page, "d", "6", *["Shift+ArrowDown"] * 4, "Space", *["ArrowRight"] * 3, "Space", "Enter")
    assert reader.lines(scan_id, 6)[0, BM, 64:77] == pytest.approx(ROWS[BM, 6, 64] + 4, abs=0.01)
    press(page, "x", "7", "Space", "ArrowRight", "Space")
    page.fill("#reach", "")
    press(page, "Enter", "c")
    expect(page.locator("#toast")).to_contain_text("enter how many B-scans on each side, from 1 to 20")
    press(page, "]", "]", "c")
    expect(page.locator("#toast")).to_contain_text("Carried an edit of BM, CSI to B-scans 5 to 6, 8 to 9")
    rows, confidence, *_ = reader.lines(scan_id, 7)
    assert np.flatnonzero(np.isnan(rows[6])).tolist() == [79, 80]
    assert (rows[BM, 70] - ROWS[BM, 7, 64], confidence[BM, 70] < 0.5) == (pytest.approx(4, abs=1), True)

    # A line that is drawn where the model had it.
    draw_bm(page, 6, 10, 40, by=0)
    press(page, "c")
    expect(page.locator("#toast")).to_contain_text("Nothing was carried")


def test_a_brushed_area_adds_its_volume_and_lesions_are_erased_and_removed(visits, new_tab, out):
    reader, (_, scan_id, _) = visits
    page = at_center(new_tab(reader.address))
    assert "Hard exudate" in page.get_attribute("[data-command='lesion exudate']", "title")
    assert "Henle's fibre layer" in page.get_attribute("[data-command='surface hfl']", "title")
    page.click("[data-command='lesion exudate']")
    page.fill("#brush-size", "60")
    drag(page, (30, 80), (98, 80))
    (left, top), (right, bottom) = on_screen(page, 0, 0), on_screen(page, 1, 1)
    across, down = right - left, bottom - top
    pixels = (68 * across * 60 + np.pi * 30**2) / (across * down)
    pixel_nl = AXIAL_UM * GEOMETRY.lateral_um * GEOMETRY.bscan_um / 1e6
    volume_nl = csv_rows(out).loc[scan_id, "exudate_nl_6mm"]
    assert volume_nl == pytest.approx(pixels * pixel_nl, rel=0.02)
    expect(page.locator("[data-feature=exudate_nl_6mm]")).to_have_text(f"{volume_nl:.1f}")
    red, _, blue = color_at(page, on_screen(page, 64, 80))
    assert red > blue + 40

    drag(press(page, "Shift+E"), (25, 80), (103, 80))
    assert csv_rows(out).loc[scan_id, "exudate_nl_6mm"] == 0
    press(page, "Shift+X").mouse.click(*on_screen(page, 63, 45))
    expect(page.locator("#history li").first).to_contain_text("Removed intraretinal fluid from B-scan 7")
    assert csv_rows(out).loc[scan_id, "irf_nl_6mm"] == pytest.approx(2 * 80 * pixel_nl, rel=0.02)


def test_lines_are_painted_on_their_pixels_at_any_zoom_and_the_map_leads_to_the_bscan(visits, new_tab):
    page = new_tab(visits[0].address)
    box = page.locator("#map").bounding_box()
    # Superior and, in a left eye, nasal: the map spans 3.66 mm each way, and B-scans lie 0.533 mm apart.
    page.mouse.click(box["x"] + box["width"] * (0.5 - 1 / 7.32), box["y"] + box["height"] * (0.5 - 1.6 / 7.32))
    expect_bscan(page, 9)
    expect(page.locator("#readout")).to_contain_text(re.compile("Retina 37[678] µm"))
    press(page, "+", "+", "+", "l")
    assert [color_at(page, on_screen(page, 50, ROWS[BM, 9, 50] + rows))[0] for rows in (-4, 4)] == [220, 90]

    page.click("#map-name")
    page.keyboard.type("outer seg min")
    expect(page.locator("#menu-items li")).to_have_text(["Outer segments", "Minimum reflectivity"])
    page.keyboard.press("Enter")
    expect(page.locator("#map-name")).to_have_text("Outer segments: minimum reflectivity")
    shown = page.inner_text("body") + "".join(page.eval_on_selector_all("[title]", "all => all.map(one => one.title)"))
    assert "_" not in shown


def test_a_scan_flagged_for_its_centre_opens_there_and_the_localizer_shows_the_bscan(new_tab, tmp_path):
    scan = ramp_phantom(
        GEOMETRY, localizer=Localizer(np.full((96, 96), 100, np.uint8) + np.eye(96, dtype=np.uint8), (0.1, 0.1))
    )
    scan.device_lines["BM"][11, :60] = np.nan
    write_vol(tmp_path / "in/a.vol", scan)
    run(tmp_path / "in", out=tmp_path / "out", surfaces="device", workers=1)
    with reading(tmp_path / "out") as reader:
        page = new_tab(reader.address)
        expect(page.locator("#reasons")).to_contain_text("Fovea not found")
        expect_bscan(page, 6)
        expect_bscan(press(page, "i", "g", "PageUp"), 11)
        expect(page.locator("#map")).to_have_attribute("data-shows", "localizer")
        box = page.locator("#map").bounding_box()
        points = [[box["x"] + 100.5, box["y"] + box["height"] * GEOMETRY.starts_mm[b, 1] / 9.6] for b in (11, 9)]
        (red, green, _), elsewhere = (color_at(page, point, "map") for point in points)
        assert (red > green + 50, len(set(elsewhere)), elsewhere[0] > 0) == (True, 1, True)


def test_visits_keep_their_sign_and_their_place_and_need_no_exports(three_visits, out, new_tab):
    ids = three_visits[1]
    with reading(out, reader="Ann") as reader:
        for scan_id, x_mm in zip(ids, (4.4, 4.4, 3.4), strict=True):
            reader.change(scan_id, "center", center_mm=[x_mm, 4.4], who="Ann")
        page = at_center(new_tab(f"{reader.address}#{ids[0]}"))
        expect_bscan(press(page, "PageUp"), 11)
        page.reload()
        expect_bscan(page, 11)
        page.click(f"#queue [data-scan={ids[2]}]")
        expect(settled(page).locator("#identity h1")).to_have_text("in/3.vol")
        page.go_back()
        expect(page.locator("#identity h1")).to_have_text("in/1.vol")
        expect_bscan(page, 11)

    (out / "inputs.json").unlink()
    with reading(out, reader="Ann") as reader:
        page.goto(f"{reader.address}#{ids[0]}")
        expect(page.locator("#cover")).to_contain_text("--exports")
        page.click("[data-command=visits]")
        expect(page.locator("#trend-note")).to_have_text("+10.0 µm in 60 days")
        page.select_option("#later", ids[1])
        page.select_option("#earlier", ids[2])
        page.reload()
        expect(page.locator("#earlier")).to_have_value(ids[1])
        expect(page.locator("#change canvas").last).to_have_attribute("aria-label", re.compile(r"\+10 µm"))
