"""What a player's text is taken for."""

import pytest

from bot.stories import lines


@pytest.mark.parametrize(
    ("typed", "line"),
    [
        ("> I open the door", "I open the door."),
        ("> suddenly a dragon lands", "Suddenly a dragon lands."),
        (">i run!", "I run!"),
        ("> открываю дверь", "Открываю дверь."),
        ("3 > 2 and", "3 > 2 and"),
    ],
)
def test_an_action_that_is_not_retold_keeps_its_words(typed, line):
    assert lines.as_written(typed) == line


@pytest.mark.parametrize(
    ("typed", "passage"),
    [
        ("It held.", ". It held."),
        ("held.", " held."),
        ("The door held.\n\n— Ann: space, funny\n\nReply to this message.", " held."),
        (", and held.", ", and held."),
        ("Он встал.\n\n— Слушай: пора.", ". Он встал.\n\n— Слушай: пора."),
    ],
)
def test_an_edit_may_be_a_copy_of_the_whole_message(typed, passage):
    assert lines.as_passage(typed, "The door") == passage


def test_a_short_answer_leans_by_its_first_word():
    typed = ["ok add it", "no dev!! keep it", "Keep it", "No one came.", "no one came to the door"]
    assert list(map(lines.leaning, typed)) == [True, False, False, None, None]


def test_a_choice_is_read_as_people_type_it():
    typed = ["2", "#2", "2.", "Option 2!", "2️⃣", "вариант 2", "2 ships", "²"]
    assert list(map(lines.number_in, typed)) == [2] * 6 + [None] * 2
