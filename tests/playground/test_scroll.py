"""The conversation follows its end until the user scrolls away. A move that the browser makes is not the user's."""

import pytest
from playwright.sync_api import expect

SCRIPT = """async (scroller) => {
    const turns = document.getElementById("turns");
    const frames = async () => {
        for (const _ of "123") await new Promise(requestAnimationFrame);
        await new Promise((resolve) => setTimeout(resolve));  // Updates come between frames.
    };
    const box = () => Object.assign(document.createElement("div"), { style: "height: 1000px" });
    const grow = () => turns.appendChild(box());
    const layOut = () => scroller.scrollHeight;
    await frames();
    STEPS
    await frames();
    grow();
    await frames();
    return scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
}"""

MOVES_OF_THE_BROWSER = {
    "something above shrinks": """
        const above = turns.insertBefore(box(), turns.firstChild);
        await frames();
        above.remove();
        grow(), grow(), layOut();
    """,
    "the end shrinks and grows again in one frame": """
        const end = grow();
        await frames();
        end.remove();
        layOut();
        await null;  // Mutation observers run between two updates.
        grow(), grow(), layOut();
    """,
    "the user types a long draft": """
        const text = document.getElementById("text");
        const type = (more) => { text.value += more; text.dispatchEvent(new Event("input")); };
        type("line\\n".repeat(6));
        await frames();
        type("x");
    """,
}


def distance_from_end_after(ui, steps):
    expect(ui.say("tokens 2000").locator("footer")).to_be_in_viewport()
    return ui.find("#transcript").evaluate(SCRIPT.replace("STEPS", steps))


def test_the_conversation_follows_a_stream_only_while_the_user_is_at_its_end(ui, dev):
    end, start = ui.say("tokens 2000").locator("footer"), ui.find(".asked").first
    expect(end).to_be_in_viewport()
    ui.find("#transcript").hover()
    ui.page.mouse.wheel(0, -100_000)
    expect(start).to_be_in_viewport()
    context_id = ui.page.url.partition("context=")[2]
    ui.next_turn(lambda: dev.client().send("tokens 2000", contextId=context_id))
    expect(start).to_be_in_viewport()
    expect(ui.say("tokens 2000").locator("footer")).to_be_in_viewport()


def test_a_small_scroll_up_counts_even_as_the_conversation_grows_by_more(ui):
    steps = """
        // It runs just after the page has followed the growth, and before any scroll event.
        const user = new ResizeObserver(() => { scroller.scrollTop -= 300; user.disconnect(); });
        user.observe(turns);
        grow();
    """
    assert distance_from_end_after(ui, steps) >= 1300


@pytest.mark.parametrize("move", MOVES_OF_THE_BROWSER)
def test_the_end_is_still_followed_after(ui, move):
    assert distance_from_end_after(ui, MOVES_OF_THE_BROWSER[move]) < 2


def test_what_a_stream_pushes_out_of_sight_keeps_its_height(ui, dev):
    turn = ui.say("pages pages.gate", until="working")
    first = turn.locator(".answer > .group").first
    expect(turn.get_by_text("Paragraph 99.")).to_be_in_viewport()
    height = first.bounding_box()["height"]
    (dev.folder / "pages.gate").touch()
    expect(turn.get_by_text("Paragraph 199.")).to_be_in_viewport()
    assert first.bounding_box()["height"] == height


def test_the_message_box_grows_with_a_draft_and_shrinks_once_that_is_sent(ui):
    text = ui.find("#text")
    empty = text.bounding_box()["height"]
    text.fill("say one\ntwo\nthree")
    assert text.bounding_box()["height"] > empty * 1.5
    ui.next_turn(lambda: text.press("Enter"))
    expect(text).to_have_value("")
    assert text.bounding_box()["height"] == empty
