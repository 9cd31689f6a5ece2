"""What a player's text is taken for."""

import pytest

from bot.stories import lines, substitution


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


def test_only_a_whole_plain_answer_is_a_yes_or_a_no():
    assert all(map(lines.yes_or_no, ["yes", "OK!", " Sure. ", "да", "👍"]))
    assert {lines.yes_or_no(each) for each in ["no", "Keep it", "cancel!"]} == {False}
    unclear = ["ok cancel", "ok wait no", "yeah no", "sure?", "yes but not now", "No one came."]
    assert {lines.yes_or_no(each) for each in unclear} == {None}


@pytest.mark.parametrize(
    "line, passage, left",
    [
        ("She waved to Bob.", " Nobody came.", "She waved to. Nobody came."),
        ("Hello, Bob.", " Bob, Bob! We ran.", "Hello. We ran."),
        ("It rained.", " Bob slept. Ann, Bob, and Cy ate.", "It rained. Slept. Ann, and Cy ate."),
        ("The kitten", " Bob took Bob's hat.", "The kitten took hat."),
        ("", " “Bob, wait!” Bobby said.", "“Wait!” Bobby said."),
        ("Bob.", "", "…"),
    ],
)
def test_taking_a_word_out_leaves_the_sentences_apart(line, passage, left):
    assert "".join(substitution.in_turn("Bob", "", line, passage)).strip() == left


def test_a_choice_is_read_as_people_type_it():
    typed = ["2", "#2", "2.", "Option 2!", "2️⃣", "вариант 2", "2 ships", "²"]
    assert list(map(lines.number_in, typed)) == [2] * 6 + [None] * 2
