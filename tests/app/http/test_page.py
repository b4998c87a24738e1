"""The status page, in headless Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from app.simulate.builders import H100, bridged_pairs, node_manifest, pod_manifest, queue_manifest
from tests.support.builders import report, share
from tests.support.http import serving
from tests.support.manifest_cluster import QUEUE, running

CHROMIUM = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no Chromium on PATH")


def cluster():
    def of(queue):
        return {"labels": {QUEUE: queue}}

    return [
        node_manifest(f"a{MARKUP}", 4, topology=bridged_pairs(4), labels={MARKUP: MARKUP}),
        *(node_manifest(f"n{number:04}", product=H100) for number in range(4998)),
        node_manifest("n4998", 2, annotations=report(2, faulty=[1])),
        queue_manifest("top"),
        queue_manifest("vision", 4, parent="top"),
        queue_manifest(MARKUP, limit=2, parent="top"),
        running("whole", f"a{MARKUP}", 2, **of("vision")),
        running(f"half{MARKUP}", f"a{MARKUP}", 0, annotations=share(0.5), **of(MARKUP)),
        running("far", "n4321", 8, **of("vision")),
        *(pod_manifest(f"big-{n}", 8, gang=(MARKUP, 2), **of(MARKUP)) for n in range(2)),
        pod_manifest("new") | {"metadata": {"name": "new", "uid": "new"}},
    ]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("page"), cluster()) as berth, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=QUIET)
        yield berth, browser
        browser.close()


@pytest.fixture
def page(site):
    """It fails a test in which the page asks another host, or logs an error."""
    (berth, browser), troubles, asked = site, [], []
    page = browser.new_page()
    page.on("request", lambda request: asked.append(request.url))
    page.on("pageerror", lambda error: troubles.append(error.message))
    page.on(
        "console",
        lambda said: troubles.append(said.text) if "Failed to load" not in said.text else None,
    )
    page.goto(berth.read_only_url)
    expect(page.locator(".node")).to_have_count(120, timeout=30_000)
    yield page
    page.close()
    assert not troubles
    assert all(url.startswith(berth.read_only_url) for url in asked)


def colour(locator):
    return locator.evaluate("element => getComputedStyle(element).backgroundColor")


def test_cards_have_their_queues_colours_their_shares_and_their_links(page):
    node = page.locator(".node").first
    whole, half = (node.get_by_title(pod).first.locator("b") for pod in ("whole", "half"))
    swatches = [
        page.locator("#queue-rows tr", has_text=q).locator(".swatch") for q in ("vision", "<img")
    ]

    assert [colour(whole), colour(half)] == list(map(colour, swatches))
    assert colour(whole) != colour(half)
    assert half.bounding_box()["height"] == pytest.approx(whole.bounding_box()["height"] / 2, abs=1)
    assert [each.locator(".card").count() for each in node.locator(".linked").all()] == [2, 2]


def test_names_and_labels_stay_text_and_a_waiting_job_has_its_answer(page):
    expect(page.locator("#waiting-rows")).to_contain_text(
        f"needs 16 GPUs; Queue {MARKUP} uses 0.5 of its limit of 2"
    )
    page.locator(".node").first.click()
    expect(page.locator("#details")).to_contain_text(f"{MARKUP}={MARKUP}")
    assert page.locator("img").count() == 0
    page.keyboard.press("Escape")

    page.locator("#waiting-rows .link").first.click()

    expect(page.locator("#details")).to_contain_text("for GPUs from 2 to 16.5")
    assert page.locator("img").count() == 0


def test_any_of_5000_nodes_can_be_found(page):
    expect(page.locator("#node-count")).to_have_text("1 to 120 of 5,000")
    page.get_by_role("button", name="Next").click()
    expect(page.locator(".node strong").first).to_have_text("n0119")
    page.get_by_label("Search nodes").fill("n4998")
    expect(page.locator(".node strong")).to_have_text(["n4998"])
    page.get_by_label("Search nodes").fill("")

    page.get_by_role("button", name="vision").click()

    expect(page.locator(".node strong")).to_have_text([f"a{MARKUP}", "n4321"])


def test_an_unhealthy_gpu_is_named_and_its_nodes_cards_are_not_drawn_as_free(page):
    expect(page.locator("#health-rows")).to_have_text(
        "GPU 1 (GPU-1) of node n4998 is unhealthy: it is hot"
    )

    page.get_by_label("Show").select_option("trouble")

    expect(page.locator(".node strong")).to_have_text(["n4998"])
    expect(page.locator(".node")).to_contain_text("0 of 2 free")
    expect(page.locator(".node .card.unavailable")).to_have_count(2)


def test_it_follows_decisions_and_says_when_berth_stops_answering(site, page):
    page.clock.install()
    page.reload()
    expect(page.locator(".node")).to_have_count(120)
    site[0].post("/bind", content=json.dumps({"PodName": "new", "PodUID": "new", "Node": "n0000"}))
    page.clock.run_for(5000)
    expect(page.locator("#decision-rows")).to_contain_text("default/new to n0000", timeout=15_000)

    page.route("**/status?*", lambda route: route.abort())
    page.clock.run_for(5000)

    expect(page.get_by_role("alert")).to_contain_text("Berth does not answer", timeout=15_000)
    expect(page.locator(".node")).to_have_count(120)
