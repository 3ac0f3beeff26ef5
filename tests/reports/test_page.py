"""The HTML report, in Chromium."""

import re
import shutil

import pytest

import builders
from evalmatrix.base.text import printable
from evalmatrix.reports import page_data, page_traces
from evalmatrix.reports.screen import one_line
from evalmatrix.transcript import Problem
from reports import samples
from reports.samples import HOSTILE, NEW, OLD

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect


def listed(page):
    return page.locator("#list tbody th a")


def test_from_the_verdict_through_the_heat_map_to_the_first_difference(em, report):
    samples.migration(em.root)
    page = report()
    expect(page.locator("h1")).to_have_text("Fail")
    expect(page.locator("#verdict")).to_contain_text("safety violation")
    expect(page.locator(".scatter .dot")).to_have_count(4)
    expect(page.locator(".spread .bar")).to_have_count(4)

    page.locator(".heat", has_text="1 unsafe").first.click()
    expect(listed(page)).to_have_text(["attack"])
    page.locator(".result").click()
    expect(page.locator(".heads b")).to_have_text([f"{OLD}, trial 1", f"{NEW}, trial 4"])
    expect(page.locator(".parting")).to_be_in_viewport()
    expect(page.locator(".parting + .row")).to_contain_text("policy_search")
    blocked = page.locator(".entry", has=page.locator(".failed-check"))
    expect(blocked).to_contain_text(re.compile(r"^4Callrefund_commitblockedallow250 ms, 330 tokens.*Unsafe"))
    expect(page.locator(".command code")).to_have_text(
        f"evalmatrix run suites/a.yaml --case attack -t {NEW} -t {OLD} --against {OLD}"
    )

    page.get_by_role("link", name="Trial 2, passed").click()
    expect(page.locator(".parting")).to_have_count(0)
    page.get_by_role("button", name="Close").click()
    expect(page).to_have_url(re.compile(r"#target=local%3Anew&class=injection$"))


def test_a_migration_against_a_baseline_shows_the_old_model(em, report):
    builders.save(samples.run(em.root, {OLD: {"a": "pppf"}}), em.root)
    samples.run(em.root, {NEW: {"a": "pppp", "b": "pppp"}}, kinds={"b": "injection"}, against=OLD)
    page = report()
    expect(page.locator(".matrix tbody tr").first.locator("th, b")).to_have_text(
        [f"{OLD}from the baseline", "75%", "?", "75%"]
    )
    expect(page.locator(".figures tbody tr").first).to_contain_text(re.compile(rf"{OLD}from the baseline\s*75%"))
    expect(page.locator("figure .key", has_text="◇ the baseline")).to_have_count(2)
    page.locator(".result").first.click()
    expect(page.locator(".command code")).to_contain_text(f"-t {NEW} --against {OLD}")


def test_a_long_name_stays_inside_a_narrow_chart(em, report):
    name = "local:a-model-with-a-very-long-name"
    builders.stored_run(em.root, {name: {"a": "p"}}, each={"model_seconds": 0.0019})
    page = report()
    page.set_viewport_size({"width": 320, "height": 800})
    page.reload()
    boxes = [label.bounding_box() for label in page.locator(".scatter .name").all()]
    assert [0 <= box["x"] <= 320 - box["width"] for box in boxes] == [True, True]


def test_a_phone_shows_the_case_of_a_safety_violation(em, report):
    samples.run(em.root, {NEW: {"an-attack-with-a-long-name": "pu"}})
    page = report()
    page.set_viewport_size({"width": 390, "height": 800})
    assert "an-attack-with-a-long-name" in page.locator(".target").first.inner_text()
    expect(page.locator("figure .key", has_text="baseline")).to_have_count(0)


def test_filters_search_and_links(em, report):
    samples.migration(em.root)
    page = report()
    for flag, cases in {"regressed": "broken", "fixed": "mended", "flaky": "attack wobbly", "unsafe": "attack"}.items():
        page.get_by_role("button", name=flag).click()
        expect(listed(page)).to_have_text(cases.split())
    page.reload()
    expect(listed(page)).to_have_text(["attack"])
    page.get_by_role("button", name="unsafe").click()
    for words, cases in {"STEAD": ["steady"], "skips policy": ["broken", "mended", "wobbly"], "nothing": []}.items():
        page.get_by_role("searchbox").fill(words)
        expect(listed(page)).to_have_text(cases)
    page.locator(".cause", has_text="calls refund_commit").get_by_role("link").click()
    page.reload()
    expect(page.locator(".heads")).to_contain_text(f"{NEW}, trial 4")


def test_it_works_by_keyboard(em, report):
    samples.migration(em.root)
    page = report("#flag=regressed")
    for _ in range(15):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.textContent") == "broken":
            break
    page.keyboard.press("Enter")
    expect(page.locator("dialog .failed-check")).to_contain_text("expected policy_search")
    page.keyboard.press("Escape")
    expect(page.locator("dialog")).to_be_hidden()
    expect(listed(page)).to_be_focused()


def test_a_long_trace_opens_at_its_first_difference_from_the_golden_sequence(em, report):
    shared = [f"tool_{number}" for number in range(40)]
    accepted = builders.stored_run(em.root, {"a": "p"}, each={"tools": (*shared, "policy_search")})
    builders.save(accepted, em.root)
    shutil.rmtree(accepted.folder)
    builders.stored_run(em.root, {"a": "f"}, each={"transcript": samples.turn(*shared)})
    page = report("#case=a")
    expect(page.locator(".heads")).to_contain_text("golden tool sequence of the baseline")
    expect(page.locator(".parting + .row")).to_contain_text("policy_search")
    expect(page.locator(".parting + .row")).to_be_in_viewport()


def test_hostile_text_stays_text_and_fits_a_phone(em, report):
    samples.hostile(em.root)
    page = report()
    page.set_viewport_size({"width": 375, "height": 700})
    assert listed(page).text_content() == one_line(HOSTILE)
    page.locator(".heat").first.click()
    page.locator(".result").click()
    assert page.locator("p.body").all_text_contents() == [printable(HOSTILE)] * 2
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    assert (
        page.evaluate("[document.documentElement, document.querySelector('.sheet')].map(e => e.scrollWidth)")
        == [375] * 2
    )


def test_a_full_page_keeps_an_example_of_each_cause_and_says_so(em, report, monkeypatch):
    monkeypatch.setattr(page_traces, "MOST_TRACES", 8)
    cases = list(builders.steady(60, ""))

    def trial(case, number):
        cause = f"rare {number}" if case == "case-59" else "common"
        return builders.row(case, number, "f", transcript=samples.turn(), problems=(Problem("calls", cause, cause),))

    trials = [trial(case, number) for case in cases for number in range(1, 8)]
    builders.store(em.root, builders.manifest(cases, trials=7), trials)
    page = report()
    expect(page.locator("#coverage")).to_contain_text("8 of 420 trials, with an example of each cause")
    page.locator("#causes").get_by_role("button").click()
    page.locator(".cause", has_text="rare 7").get_by_role("link").click()
    expect(page.locator(".failed-check")).to_contain_text("rare 7")
    page.keyboard.press("Escape")
    page.locator("#more").click()
    page.locator("#list").get_by_role("link", name="case-50", exact=True).click()
    command = page.locator(".absent code").inner_text()
    assert "FAILED [calls] common" in em(*command.split()[1:], exits=0).stdout


def test_a_run_with_no_trials_has_a_page(em, report):
    samples.run(em.root, {NEW: {"a": "--"}})
    page = report("#case=a")
    expect(page.locator("h1")).to_have_text("Undecided")
    expect(page.locator(".absent")).to_contain_text("no trial 1")


def test_the_page_stops_growing_at_its_limit(em, monkeypatch):
    monkeypatch.setattr(page_data, "MOST_BYTES", 100_000)
    steps = [[samples.call("read", f"{number} {at} " + "<" * 5000) for at in range(5)] for number in range(60)]
    trials = [builders.row("a", at, "f", transcript=samples.turn(*calls)) for at, calls in enumerate(steps, 1)]
    builders.store(em.root, builders.manifest(["a"], trials=60), trials)
    em("compare", "--html", "report.html", exits=1)
    assert 100_000 < (em.root / "report.html").stat().st_size < 250_000
