import pytest
from hypothesis import given
from hypothesis import strategies as st

from bot.handlers.word_lists import read_entries, read_words, split_name

WORDS = ["roses", "watering can", "well-kept"]


@pytest.mark.parametrize(
    "text",
    [
        "Roses, WATERING  can,well-kept.",
        "roses; watering can;; well-kept; roses",
        "\r\nroses\r\n\r\nwatering can\r\nwell-kept\r\n",
        "\n- roses\n- watering can\n- well-kept",
        "1. roses\n2) watering can\n• well-kept",
        'roses "watering can" well-kept',
        '"roses","watering can","well-kept",""',
    ],
)
def test_words_may_be_listed_any_way(text):
    assert read_words(text) == WORDS
    assert read_entries(text) == (WORDS, [], False)


@given(
    st.lists(st.text("abя '7", min_size=1).filter(lambda w: w.strip(" '")), min_size=2),
    st.sampled_from(",;\n"),
)
def test_no_word_is_lost(words, separator):
    assert set(read_words(separator.join(words))) == {
        " ".join(w.split()).strip(" '") for w in words
    }


def test_a_sign_holds_until_the_next():
    assert read_entries("+lava, ash cloud -Fire; smoke") == (
        ["lava", "ash cloud"],
        ["fire", "smoke"],
        True,
    )


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ("Pets cat dog", "pets", ["cat", "dog"]),
        ("pets, cat, dog", "pets", ["cat", "dog"]),
        ("My Pets: cat, dog", "my pets", ["cat", "dog"]),
        ("“my pets” cat", "my pets", ["cat"]),
        ("Ancient  Egypt nile", "ancient egypt", ["nile"]),
    ],
)
def test_the_name_is_told_from_the_words(text, name, words):
    found, rest = split_name(text, ["ancient egypt", "ancient", "pet"])
    assert (found, read_words(rest)) == (name, words)
