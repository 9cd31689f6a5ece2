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
    code = [run for run, style in text.runs if style == "code"]
    assert code == ["@bob", "/stop", "example.com", "https://a.b/c"]
