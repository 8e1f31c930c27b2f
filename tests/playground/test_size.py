"""Large inputs. The page stays quick by keeping few elements, so that is what is asserted."""

from playwright.sync_api import expect

from tests.playground.driver import blocks_of


def test_20000_tokens_are_all_there_and_only_the_lines_in_sight_exist(ui):
    turn = ui.say("tokens 20000")
    expect(ui.find("#frame-count")).to_have_text("20,004")
    expect(ui.rows.last).to_contain_text("completed")
    expect(blocks_of(turn).last).to_be_in_viewport()
    assert ui.rows.count() < 40
    ui.find("#frame-list").evaluate("list => list.scrollTop = 10_000 * 28")
    assert b'"word10000 "' in ui.select(10_003)
    expect(ui.find(".is-selected")).to_have_text(" ".join(f"word{number}" for number in range(10_000, 10_040)))
    expect(ui.find(".is-selected")).to_be_in_viewport()


def test_thousands_of_blocks_are_drawn_as_they_are_scrolled_to(ui, dev):
    dev.client().send("rows 3000")
    expect(ui.find(".json").last).to_contain_text("2999")
    expect(ui.turns).to_have_attribute("data-state", "completed")
    ui.page.reload()
    expect(ui.find(".json").last).to_contain_text("2999")
    assert ui.find(".json").count() < 300
    ui.find(".answer > .group").nth(30).evaluate("group => group.scrollIntoView()")
    expect(ui.find(".json", has_text='"row": 1500')).to_be_in_viewport()


def test_a_large_file_stays_out_of_the_page_and_downloads_whole(ui):
    turn = ui.say("large 5000000")
    assert ui.download(turn.get_by_role("link", name="Download")) == ("large.bin", bytes(5_000_000))
    start = ui.select(3)
    _, frame = ui.download(ui.find("#detail").get_by_role("link", name="Download all"))
    assert len(start) == 100_000 and frame.startswith(start) and len(frame) > 5_000_000 * 4 / 3


def test_older_conversations_are_listed_on_request(ui, dev):
    client = dev.client()
    for number in range(55):
        client.send(f"say number {number}.")
    expect(ui.find(".item").first).to_contain_text("number 54.")
    expect(ui.find(".item")).to_have_count(50)
    ui.button("Show older").click()
    ui.find(".item", has_text="number 0.").click()
    expect(ui.find(".answer")).to_have_text(["number 0."])
