import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agentctl.playground.prose import MAX_ELEMENTS, Prose

SYNTAX = ["a", " ", "  ", "\n", "\n\n", "\r\n", "\r", "- ", "1", ". ", "```", "> ", "# ", "=", "|", "|-", "*", "[x]"]


def html_of(text):
    return "".join(section.html for section in Prose().sections(text))


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*SYNTAX, "a\n\n", ": http://x.test"]), max_size=40))
def test_a_text_that_grows_renders_as_it_would_whole(tokens):
    prose, text = Prose(), ""
    for token in tokens:
        text += token
        assert prose.sections(text) == Prose().sections(text)


def test_sections_cover_the_text_between_them():
    text = "\n# One\r\n\r\ntwo\nlines\n\n- three\n"
    sources = [text[section.start : section.end] for section in Prose().sections(text)]
    assert sources == ["\n# One\r\n\r\n", "two\nlines\n\n", "- three\n"]


@pytest.mark.parametrize(
    "url",
    ["javascript:x", " JaVaScRiPt:x", "java&#115;cript:x", "data:text/html,x", "data:image/svg+xml;x", "/", "//x"],
)
def test_only_web_and_mail_addresses_become_links_or_images(url):
    html = html_of(f"[a]({url}) ![b]({url}) [c]\n\n[c]: {url}")
    assert not any(markup in html for markup in ("<a", "<img", "<span"))


def test_a_link_opens_apart_and_an_inline_image_shows_at_once():
    assert 'href="https://x.test/" title="https://x.test/" target="_blank" rel="noopener' in html_of(
        "<https://x.test/>"
    )
    assert html_of('![a"b](data:image/png;base64,AA)') == '<p><img src="data:image/png;base64,AA" alt="a&quot;b"></p>\n'


def test_a_table_is_aligned_without_inline_style():
    assert '<td class="right">1</td>' in html_of("|a|\n|-:|\n|1|")


def test_a_list_too_long_to_draw_is_shown_as_its_source():
    assert html_of("- <b>\n" * MAX_ELEMENTS) == "<pre><code>" + "- &lt;b&gt;\n" * MAX_ELEMENTS + "</code></pre>"
