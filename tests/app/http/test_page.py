"""The status page, in headless Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from app.dialects.decoding.times import timestamp
from app.simulate.builders import (
    H100,
    bridged_pairs,
    node_manifest,
    pod_manifest,
    queue_manifest,
    reservation_manifest,
)
from tests.support.browser import chromium, needs_chromium, watched_page
from tests.support.builders import report, share
from tests.support.http import serving, with_uid
from tests.support.manifest_cluster import QUEUE, running
from tests.support.snapshots import NOON

MARKUP = "<img src=x onerror=alert(1)>"


pytestmark = needs_chromium


def cluster():
    def of(queue):
        return {"labels": {QUEUE: queue}}

    def since(hours, pod):
        return pod | {"status": {"startTime": timestamp(NOON - hours * 3600)}}

    return [
        node_manifest(f"a{MARKUP}", 4, topology=bridged_pairs(4), labels={MARKUP: MARKUP}),
        *(node_manifest(f"n{number:04}", product=H100) for number in range(4998)),
        node_manifest("n4998", 2, annotations=report(2, faulty=[1])),
        queue_manifest("top"),
        queue_manifest("vision", 4, parent="top"),
        queue_manifest(MARKUP, limit=2, parent="top"),
        queue_manifest("zero", limit=0),
        reservation_manifest("repair", 4e9, 4e9 + 60, 8),
        since(0, running("whole", f"a{MARKUP}", 2, **of("vision"))),
        since(2, running(f"half{MARKUP}", f"a{MARKUP}", 0, annotations=share(0.5), **of(MARKUP))),
        since(30, running("far", "n4321", 8, **of("vision"))),
        *(pod_manifest(f"big-{n}", 8, gang=(MARKUP, 2), priority=9, **of(MARKUP)) for n in (0, 1)),
        *(pod_manifest(f"sweep-{n:04}", **of("zero")) for n in range(9998)),
        with_uid(pod_manifest("new", priority=5)),
    ]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("page"), cluster()) as berth, chromium() as browser:
        yield berth, browser


@pytest.fixture
def page(site):
    """A blank page, whose `visit` opens an address of the site."""
    berth, browser = site
    with watched_page(browser, berth.read_only_url) as page:
        page.visit = lambda address: page.goto(f"{berth.read_only_url}/ui/#{address}")
        yield page


def colour(locator):
    return locator.evaluate("element => getComputedStyle(element).backgroundColor")


def test_the_overview_draws_cards_by_queue_and_keeps_names_as_text(page):
    page.visit("")
    expect(page.locator(".node")).to_have_count(120)
    node = page.locator(".node").first
    whole, half = (node.get_by_title(pod).first.locator("b") for pod in ("whole", "half"))
    rows = [page.locator("#queue-rows tr", has_text=name) for name in ("vision", "<img")]

    assert [colour(whole), colour(half)] == [colour(row.locator(".swatch")) for row in rows]
    assert colour(whole) != colour(half)
    assert half.bounding_box()["height"] == pytest.approx(whole.bounding_box()["height"] / 2, abs=1)
    assert [each.locator(".card").count() for each in node.locator(".linked").all()] == [2, 2]
    expect(rows[0].locator("span.warning")).to_have_text("+6")
    expect(page.locator("#waiting-rows")).to_contain_text(
        f"needs 16 GPUs; Queue {MARKUP} uses 0.5 of its limit of 2"
    )
    node.click()
    expect(page.locator("#details")).to_contain_text(f"{MARKUP}={MARKUP}")
    page.keyboard.press("Escape")
    page.locator("#waiting-rows a", has_text="<img").click()
    expect(page.locator("#details")).to_contain_text("for GPUs from 2 to 16.5")
    assert page.locator("img").count() == 0


def test_any_of_5000_nodes_can_be_found_and_unavailable_cards_are_not_drawn_as_free(page):
    page.visit("nodes")
    expect(page.locator("#node-count")).to_have_text("1 to 120 of 5,000")
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".node strong").first).to_have_text("n0119")
    page.get_by_label("Search nodes").fill("n4321")
    expect(page.locator(".node strong")).to_have_text(["n4321"])
    page.visit("nodes?queue=vision")
    expect(page.locator(".node strong")).to_have_text([f"a{MARKUP}", "n4321"])

    page.visit("nodes?show=trouble")
    expect(page.locator(".node")).to_contain_text(["n4998 0 of 2 free"])
    expect(page.locator(".node .card.unavailable")).to_have_count(2)
    expect(page.locator("#health-rows")).to_have_text(
        "GPU 1 (GPU-1) of node n4998 is unhealthy: it is hot"
    )


def test_any_of_10000_jobs_has_a_link_by_keyboard_and_back_retraces_each_step(page):
    names, title = page.locator("#job-rows td:first-child"), page.locator("#details-title")
    page.visit("jobs?queue=zero")
    expect(page.locator("#job-count")).to_have_text("1 to 50 of 9,998")
    page.get_by_role("link", name="Last").press("Enter")
    expect(names.last).to_have_text("default/Pod/sweep-9997")
    page.get_by_label("Search jobs").press_sequentially("-7777")
    expect(names).to_have_text(["default/Pod/sweep-7777"])
    names.get_by_role("link").press("Enter")
    expect(title).to_contain_text("sweep-7777: waiting")

    page.reload()
    expect(title).to_contain_text("sweep-7777: waiting")
    page.go_back()
    expect(title).to_be_hidden()
    expect(page.get_by_label("Search jobs")).to_have_value("-7777")
    page.go_back()
    expect(page.locator("#job-count")).to_have_text("9,951 to 9,998 of 9,998")


def test_usage_is_plotted_and_every_view_fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.visit("usage")
    expect(page.locator("#usage-rows tr").first).to_contain_text("vision240120120")
    bars = page.locator(".plot").first.locator(".columns > span:has(b)")
    assert [re.findall(r"vision: (\d+)", each.get_attribute("title")) for each in bars.all()] == [
        ["144"],
        ["96"],
    ]

    shown = {"usage": "Total", "reservations": "repair", "jobs": "sweep", "queues": "vision"}
    for view, text in (shown | {"nodes": "n0001"}).items():
        page.get_by_role("navigation").get_by_role("link", name=view).click()
        expect(page.locator(f"#{view}")).to_contain_text(text)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, view


def test_an_open_answer_follows_its_job_and_says_how_old_it_is_when_berth_hangs(site, page):
    page.clock.install()
    page.visit("reservations")
    page.get_by_label("Pod or job").fill("pod/new")
    page.keyboard.press("Enter")
    expect(page.locator("#details-title")).to_contain_text("new: st")

    bind = {"PodName": "new", "PodUID": "uid-new", "Node": "n0000"}
    site[0].post("/bind", content=json.dumps(bind))
    page.clock.run_for(5000)
    expect(page.locator("#details-body")).to_contain_text("on n0000, GPU 0")
    expect(page.locator("#moment")).to_contain_text("A snapshot")

    page.route("**/status?*", lambda route: None)
    page.clock.run_for(15_000)
    expect(page.locator("#details-age")).to_contain_text(re.compile(r"this is 1\d s old"))
    expect(page.locator("#moment")).to_contain_text("Not current")
    expect(page.locator("#details-body")).to_contain_text("on n0000, GPU 0")


def test_the_api_docs_need_no_other_host(site):
    berth, browser = site
    with watched_page(browser, str(berth.base_url)) as page:
        page.goto(f"{berth.base_url}/docs")

        expect(page.locator(".opblock-summary-path", has_text="/usage")).to_be_visible()
