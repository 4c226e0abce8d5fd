"""The viewer in Chromium, used as a person would."""

import ast
import os
import shutil
import socket

import pytest
from langchain_core.messages import AIMessage, HumanMessage

from edgeckpt import EdgeStore
from tests.support import graphs
from tests.support.cli import run
from tests.support.graphs import config
from tests.viewer.support import fill_with_hostile_text

pytestmark = pytest.mark.slow
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=60_000)  # only a failing test waits that long


@pytest.fixture
def page():
    """A tab. The test fails if a script fails, or the policy has to refuse anything."""
    if not (chromium := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("there is no chromium on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        page.complaints = []
        page.on("pageerror", page.complaints.append)
        page.on("console", lambda m: "Security Policy" in m.text and page.complaints.append(m.text))
        yield page
        browser.close()
    assert page.complaints == []


@pytest.fixture
def bait():
    """The origin of a socket of our own, to which nothing may connect."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def press(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def test_a_conversation_reads_as_one(garden, view, page):
    page.goto(view(garden).url)
    page.get_by_text("How are the beds?").click()
    expect(page.locator(".notice.interrupted")).to_be_in_viewport()
    expect(page.locator(".prose strong")).to_have_text("fine")
    expect(page.locator(".prose td").nth(1)).to_have_text("11%")
    call, result = (
        side.bounding_box() for side in page.locator(".call").first.locator("> div").all()
    )
    assert call["y"] == result["y"] and call["x"] < result["x"]
    expect(page.get_by_text("Only beds 2 and 3")).to_be_hidden()
    page.get_by_text("Reasoning").click()
    expect(page.get_by_text("Only beds 2 and 3")).to_be_visible()
    expect(page.locator("#m1")).to_contain_text("470 tokens in, 12 out")
    page.locator("aside").get_by_text("agent botanist").click()
    expect(page.locator(".message")).to_contain_text(["Is 11% enough", "Tomatoes want 25%"])
    page.get_by_text("The step that started this run").click()
    expect(page.locator(".heading")).to_contain_text("earlier step")


@pytest.mark.parametrize("as_file", [False, True])
def test_an_image_shows_a_sound_plays_and_a_file_downloads(garden, view, page, tmp_path, as_file):
    if as_file:
        run("view", garden, "--thread", "camera", "--output", file := tmp_path / "out.html")
    page.goto(file.as_uri() if as_file else view(garden, "--thread", "cam").first)
    expect(page.locator("img")).to_have_js_property("naturalWidth", 240)
    page.locator("h1").click()  # a browser plays only after a gesture
    page.locator("audio").evaluate("audio => audio.play()")
    expect(page.locator("audio")).to_have_js_property("ended", True)
    with page.expect_download() as started:
        page.locator("figure", has_text="pump.pdf").get_by_text("Download").click()
    assert started.value.suggested_filename == "pump.pdf"
    assert started.value.path().read_bytes() == b"%PDF-1.4 pump"
    expect(page.locator(".top")).to_have_css("display", "flex")


def test_the_keyboard_alone_searches_travels_in_time_and_gets_a_config_that_resumes(
    saver, view, page
):
    graph = graphs.talk(graphs.chat(saver), 3)
    asked = graphs.question(1)["messages"][0].content
    page.goto(view(saver.path).url)
    page.keyboard.press("/")
    page.keyboard.type(asked)
    press(page, "Enter")
    page.keyboard.press("j")
    press(page, "Enter")
    expect(page.locator(":target")).to_contain_text(asked)
    for key in "jjjjjk":
        press(page, key)
    expect(page.locator(".message")).to_have_count(3)
    press(page, "2")
    expect(page.locator(".side.after")).to_contain_text(asked)
    page.reload()
    page.keyboard.press("r")
    page.get_by_text("Copy").press("Enter")
    expect(page.get_by_text("Copied")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()").removeprefix("config = ")
    resumed = graph.invoke(None, ast.literal_eval(copied))["messages"]
    assert [message.id for message in resumed] == ["q0", "q0!", "q1", "q1!"]
    expect(page.locator("aside")).to_contain_text("forked from step 3")
    press(page, "l")
    press(page, "1")
    expect(page.locator(".message")).to_have_count(4)


def test_new_steps_appear_and_leave_the_reader_undisturbed(saver, view, page):
    deep_agent = pytest.importorskip("tests.support.deep_agent", exc_type=ImportError)
    graph = graphs.chat(saver)
    picture = HumanMessage([deep_agent.block("image", "image/png", deep_agent.picture())])
    graph.invoke({"messages": [picture, AIMessage("<think>Hm.</think>Oh.")]}, config())
    viewer, fetched = view(saver.path), []
    page.on("request", lambda request: fetched.append(request.resource_type))
    page.goto(viewer.url + "conversation?thread=t")
    expect(page.locator("img")).to_have_js_property("naturalWidth", 240)
    page.get_by_text("Reasoning").click()
    page.evaluate("scrollTo(0, 1e6)")
    graphs.talk(graph, 6)
    expect(page.locator(".message")).to_have_count(15)
    expect(page.locator("aside .step")).to_have_count(21)
    expect(page.locator("#m14")).to_be_in_viewport()
    expect(page.locator(".reasoning")).to_have_attribute("open", "")
    expect(page.get_by_text("Reasoning")).to_be_focused()
    page.evaluate("scrollTo(0, 0)")
    graphs.talk(graph, [6])
    expect(page.locator(".message")).to_have_count(17)
    assert page.evaluate("scrollY") == 0
    assert (fetched.count("document"), fetched.count("image")) == (1, 1)
    saver.delete_thread("t")
    expect(page.locator("#live")).to_have_text("removed")
    viewer.process.terminate()
    expect(page.locator("#live")).to_have_text("offline")


def test_a_new_thread_appears_while_a_search_is_being_typed(saver, view, page):
    page.goto(view(saver.path).url)
    page.get_by_role("searchbox").fill("half a wor")
    graphs.put(saver, "newcomer", {})
    expect(page.locator(".rows li")).to_contain_text(["newcomer"])
    expect(page.get_by_role("searchbox")).to_have_value("half a wor")
    expect(page.get_by_role("searchbox")).to_be_focused()


def test_hostile_text_runs_nothing_and_loads_nothing(saver, view, page, bait, tmp_path):
    viewer = view(saver.path)
    page.goto(viewer.url)
    thread = fill_with_hostile_text(saver, bait)
    expect(page.locator(".rows a")).to_contain_text("<script>")  # by the live update
    run("view", saver.path, "--thread", thread, "--output", file := tmp_path / "out.html")
    addresses = [viewer.url + address for address in (*viewer.crawl(), "search?q=script")]
    for address in (*addresses, file.as_uri()):
        page.goto(address)
        assert page.evaluate("window.owned") is None and page.url == address
        schemes = page.evaluate("[...document.links].map(link => link.protocol)")
        assert set(schemes) <= {"http:", "file:", "data:"}
    expect(page.locator(".prose").first).to_contain_text("<script>window.owned=1")
    page.goto(viewer.url)
    page.locator(".rows a").click()
    with page.expect_download():  # an SVG, even if its address is opened
        page.get_by_text("Download").first.evaluate("link => { location = link.href }")


@pytest.mark.parametrize("as_file", [False, True])
def test_the_policy_would_stop_markup_that_slipped_through(
    saver, view, page, bait, tmp_path, as_file
):
    graphs.put(saver, "t", {})
    run("view", saver.path, "--thread", "t", "--output", file := tmp_path / "out.html")
    page.goto(file.as_uri() if as_file else view(saver.path).url)
    markup = f'<img src="{bait}/x" onerror="window.owned=1">'
    with page.expect_console_message(lambda message: "inline event handler" in message.text):
        page.evaluate("markup => document.body.insertAdjacentHTML('beforeend', markup)", markup)
    assert page.evaluate("window.owned") is None and page.complaints
    page.complaints.clear()


def test_every_view_fits_a_phone_in_light_and_dark(garden, saver, view, page):
    long = "unbroken" * 40
    graphs.put(saver, graphs.put(saver, long, {}), {long: long, "messages": [AIMessage(long)]})
    with EdgeStore(saver.path) as store:
        store.put((long,), long, {long: long})
    page.set_viewport_size({"width": 360, "height": 700})
    tabs = ("conversation", "changes", "state", "steps")
    for viewer, thread in ((view(garden), "garden"), (view(saver.path), long)):
        for address in (
            "",
            "search?q=n",
            "memory",
            "storage",
            *(f"{t}?thread={thread}" for t in tabs),
        ):
            page.goto(viewer.url + address)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
    colours = []
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        colours.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    light, dark = (sum(ast.literal_eval(colour.removeprefix("rgb"))) for colour in colours)
    assert light > 600 and dark < 150
