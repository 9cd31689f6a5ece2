import re
import tomllib

import pytest
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po

from bot.locale.languages import is_foreign
from engine.api.messages import REFUSAL
from engine.api.topics import BAD_NAME, CONTRADICTION, TOO_MANY, builtin_bags
from tests.conftest import ROOT

OWN = tomllib.loads((ROOT / "engine/evaluation/prompts.toml").read_text())


def test_the_russian_catalog_has_every_message_and_no_other():
    with (ROOT / "bot/locale/ru.po").open("rb") as file:
        catalog = [message for message in read_po(file) if message.id]
    from_engine = {REFUSAL, TOO_MANY, BAD_NAME, CONTRADICTION}
    used = {found[2] for found in extract_from_dir(ROOT / "bot", keywords={"_": None, "N_": None})}
    assert {message.id for message in catalog if not message.context} == used | from_engine
    assert {message.id for message in catalog if message.context} >= set(builtin_bags())
    for message in catalog:
        assert message.string
        assert set(re.findall(r"{\w+}", message.id)) == set(re.findall(r"{\w+}", message.string))


def test_english_is_never_turned_away():
    openings = [
        *OWN["topic"],
        *OWN["sentiment"],
        *OWN["positive"],
        *(pair[0] for pair in OWN["subjects"]),
    ]
    openings += [
        "lol omg bro wtf dude",
        "Don Quixote de la Mancha rode on",
        "🐈🐈",
        "1984",
        "Café olé",
    ]
    assert [text for text in openings if is_foreign(text, ["en"])] == []


@pytest.mark.parametrize(
    "text", ["Кот", "猫が好きです", "Había una vez un gato", "Il était une fois un chat"]
)
def test_other_languages_are_noticed(text):
    assert is_foreign(text, ["en"])


def test_an_operator_can_name_the_models_languages():
    assert not is_foreign("Жил-был кот, и звали его Васька", ["ru"])
