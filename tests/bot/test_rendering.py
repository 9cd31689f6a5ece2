from hypothesis import given
from hypothesis import strategies as st

from bot.delivery.rendering import continuation, literal, units
from tests.telegram_server import rules

texts = st.text(st.sampled_from("ab @/.🐈я\n<*_"), min_size=1)


@given(texts, texts, st.integers(4, 40))
def test_pages_are_valid_messages_and_lose_nothing(prompt, text, limit):
    whole = continuation(prompt, text)
    pages = list(whole.pages(limit))
    assert "".join("".join(map(str, pages)).split()) == "".join(str(whole).split())
    for page in pages:
        entities = [entity.to_dict() for entity in page.entities]
        rules.check("sendMessage", {"chat_id": 1, "text": str(page), "entities": entities})
        assert units(str(page)) <= limit


def test_what_telegram_would_link_is_set_as_code():
    text = literal("Ask @bob, or /stop at example.com and https://a.b/c now and/or later.")
    assert code(text) == ["@bob", "/stop", "example.com", "https://a.b/c"]
    links = ["пример.рф", "сайт.рус/путь", "xn--e1afmkfd.xn--p1ai", "10.0.0.1:80/a", "ton://a"]
    for link in links:
        assert code(literal(f"Well...{link} is at 3.14 km, т.е. far.")) == [link]


def test_a_link_is_found_where_the_prompt_ends_and_the_text_begins():
    assert code(continuation("Go to example", ".com, or ask @") + literal("bob")) == [
        "example.com",
        "@bob",
    ]
    assert code(literal("Try /help, @bob", commands=True) + " or /start") == ["@bob"]


def test_no_page_has_more_entities_than_telegram_heeds():
    pages = list(literal("@bob and " * 250).pages())
    assert [len(code(page)) for page in pages] == [100, 100, 50]


def code(text):
    return [str(text)[start:end] for start, end, style in text.spans if style == "code"]
