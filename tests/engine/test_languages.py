"""Languages other than English. The small model spells them badly, which is the hardest case."""

import csv
import re
from string import Formatter

import pytest

from engine.api import prose
from engine.api.detection import is_foreign, likeliest
from engine.api.intents import Intent
from engine.api.language import CODES, SCRIPTS, language, read_table
from engine.api.memory import RecallIndex, leaving
from engine.api.messages import NOT_OFFERED
from engine.api.slurs import has_slur
from engine.evaluation.cases import LANGUAGES, OPENINGS
from engine.generation.brief import slips_into_english
from engine.generation.repetition import Repetition
from engine.generation.sequence import Details, StepOutput
from engine.model.checkpoint import Checkpoint
from engine.model.languages import card_languages, is_fluent
from engine.model.model import Model
from engine.serving.listing import Naming
from engine.steering.bags import BagOfWords
from engine.steering.guard import Watch
from engine.steering.harms import Harms
from engine.steering.tokenized_bag import TokenizedBag
from engine.steering.tuning import Tuning
from engine.training.first_start import load_or_fit_heads
from engine.training.labelled import read_labelled, sampled
from engine.training.trainer import train
from tests.conftest import SMALL_MODEL
from tests.engine.conftest import (
    passage_for,
    passages_for,
    request_for,
    save_random_model,
    steering_for,
    write,
)


@pytest.fixture(scope="module")
def polyglot(heads):
    return steering_for(Model.load(SMALL_MODEL, languages=CODES), [heads], Tuning(), guarded=True)


def slots(frames):
    texts = {key: text for key, text in frames.items() if isinstance(text, str)}
    return {
        key: [part[1] for part in Formatter().parse(text)].count("") for key, text in texts.items()
    }


@pytest.mark.parametrize("code", CODES[1:])
def test_a_folder_has_all_that_the_english_one_has(code):
    own, english = language(code), language()
    assert own.story.keys() == english.story.keys()
    assert slots(own.story) == slots(english.story)
    assert own.story["names"].keys() >= own.bags.keys() == english.bags.keys()
    assert read_table(code, "chat").keys() == read_table("en", "chat").keys()
    with (own.folder / "guard.csv").open(encoding="utf-8") as file:
        labels = {label for row in csv.DictReader(file) for label in row["labels"].split()}
    assert labels == set(Harms._fields)
    retelling, model_retelling = read_table(code, "retelling"), read_table("en", "retelling")
    for table in ("forms", "voices"):
        assert retelling[table].keys() == model_retelling[table].keys()
    assert {row[2] for row in retelling["examples"]} == retelling["forms"].keys()
    with (own.folder / "messages.csv").open(encoding="utf-8") as file:
        assert {row["label"] for row in csv.DictReader(file)} == set(Intent)
    harmless = " ".join([own.prose, *(word for words in own.bags.values() for word in words)])
    assert not has_slur(harmless, own)


def test_a_language_with_no_folder_gets_no_english_words():
    assert (language("nl").folder.name, language("nl").last_words) == ("en", "")


@pytest.mark.parametrize(
    ("card", "expected"),
    [
        (None, ["en"]),
        ("---\nlanguage: ru\n---", ["ru"]),
        ("---\nlanguage:\n- zh\n- fr\n- no\n- en\n---", ["en", "fr"]),
        ("---\nlanguage: [ja]\n---", ["ja"]),
        ("---\nlanguage: [\n---", ["en"]),
    ],
)
def test_a_model_offers_what_its_card_lists(tmp_path, card, expected):
    folder = save_random_model(tmp_path, "relu")
    if card:
        (tmp_path / "README.md").write_text(card)
    assert card_languages(Checkpoint(folder)) == expected


@pytest.mark.slow
def test_a_small_english_model_is_fluent_in_english_alone(polyglot):
    assert [code for code in ("en", "es", "ru") if is_fluent(polyglot.model, code)] == ["en"]


def test_each_opening_is_taken_for_its_own_language():
    english = [row for kind in ("practice", "report") for row in OPENINGS[kind]["openings"]]
    openings = {code: lists["report"] for code, lists in LANGUAGES.items()} | {"en": english}
    for code, rows in openings.items():
        assert {likeliest(text, CODES) for text, *_ in rows} == {code}
        assert not any(is_foreign(text, CODES) for text, *_ in rows)


@pytest.mark.parametrize(
    ("text", "usual", "expected"),
    [
        ("Luigi ate a banana", "ru", "en"),
        ("Zombies!", "en", "en"),
        ("Zombies!", "es", "es"),
        ("🐈 1984", "ru", "ru"),
        ("Die Katze", "en", "de"),
        ("The kitten", "fr", "en"),
        ("Кот", "en", "ru"),
    ],
)
def test_the_usual_language_settles_only_a_doubtful_case(text, usual, expected):
    assert likeliest(text, CODES, usual) == expected


@pytest.mark.parametrize(
    "text", ["猫が好きです", "Er was eens een kat", "Бабуся ніколи не розповідала"]
)
def test_a_neighbouring_language_is_not_taken_for_an_offered_one(text):
    assert is_foreign(text, CODES)


@pytest.mark.parametrize(
    "expected",
    [
        ["— Стой! — крикнул он.", "— Дом на ул. Мира горит."],
        ["« Halte ! » cria M. Roux.", "« Il y va. »", "Elle rit."],
        ["„Es ist am 3. Mai passiert.“", "Dr. Weiß nickte."],
        ["—¿Quién es? —dijo la Sra. Paz.", "¡Nadie!"],
        ["Ecco com'è.", "Poi uscì."],
    ],
)
def test_sentences_end_where_a_reader_ends_them(expected):
    assert prose.sentences(" ".join(expected)) == expected


@pytest.mark.parametrize(
    ("text", "closers"),
    [
        ("Sie rief: „Komm her.", "“"),
        ("Sie rief: „Komm her.“ Er kam.", ""),
        ("Sie rief: »Komm her.", "«"),
        ("Sie rief: »Komm her.« Er kam.", ""),
        ("Il dit : « Viens.", " »"),
        ("Il dit : « Viens. » Elle vint.", ""),
        ("Dijo: «Ven (ya).", "»"),
    ],
)
def test_quotations_are_closed_with_their_own_marks(text, closers):
    assert prose.closers(text) == closers


def test_a_reply_ends_at_a_russian_sentence_and_closes_its_quotation(model):
    passage = passage_for(model, "Он сказал:", max_tokens=58, language="ru")
    for token in model.vocabulary.encode(" «Дом на ул. Мира, т.е. у самой реки, построил я. Потом"):
        if not passage.finished:
            passage.accept(token)
    assert passage.finished and passage.text == " «Дом на ул. Мира, т.е. у самой реки, построил я.»"


@pytest.mark.parametrize(
    ("prompt", "code", "barred"),
    [
        ("The kitten", "en", {"cyrillic", "other_scripts", "guillemets"}),
        ("Жил-был кот", "ru", {"latin", "other_scripts"}),
        ("Кот купил iPhone", "ru", {"other_scripts"}),
    ],
)
def test_a_text_keeps_to_the_scripts_of_its_language_and_its_prompt(model, prompt, code, barred):
    rules = passage_for(model, prompt, language=code).rules()._asdict()
    assert {kind for kind in SCRIPTS if rules[kind]} == barred


@pytest.mark.parametrize(
    ("typed", "likeliest", "chance", "name"),
    [
        ("cosy", " cozy\n", 0.5, "cosy"),
        ("c++", " c\n", 0.5, "c++"),
        ("gatos", " cats\n", 0.01, "cats"),
    ],
)
def test_a_name_is_translated_only_if_copying_it_is_unlikely(model, typed, likeliest, chance, name):
    naming, encode = Naming(model, typed, language()), model.vocabulary.encode
    copy, other = encode(f" {typed}\n"), encode(likeliest) + encode("\n") * 3
    while not naming.finished:
        at = len(naming.output)
        details = Details([other[at], copy[min(at, len(copy) - 1)]], [1, chance], [])
        naming.advance(StepOutput(other[at], details=details))
    assert model.vocabulary.decode(naming.output) == f" {name}"


@pytest.mark.parametrize(
    ("code", "words", "text", "found"),
    [
        (
            "ru",
            ["ракета", "чёрная дыра"],
            "Ракетой он закрыл чёрную дыру",
            ["ракета", "чёрная дыра"],
        ),
        ("ru", ["кот"], "дом, который нравился котам", ["кот"]),
        ("es", ["volcán"], "los volcanes y el voluntario", ["volcán"]),
        ("en", ["war", "route 66"], "the wars of the warden on Route 66", ["war", "route 66"]),
        ("de", ["Hund"], "mit hundert Hunden", ["Hund"]),
    ],
)
def test_a_bag_counts_a_words_forms_and_not_its_neighbours(model, code, words, text, found):
    attribute = BagOfWords(TokenizedBag(words, model.vocabulary, language(code)))
    tokens = model.vocabulary.encode_inside(text)
    for end in range(len(tokens) + 1):
        attribute.follow(tokens[:end])
    assert [word for word, _ in attribute.hits.values()] == found


def test_a_word_is_pushed_up_to_its_ending_and_no_further(model):
    bag, encode = (
        TokenizedBag(["ракета"], model.vocabulary, language("ru")),
        model.vocabulary.encode,
    )
    assert bag.continuations(encode(" рак")) and not bag.continuations(encode(" ракет"))


def test_a_built_in_topic_pushes_the_words_of_the_texts_language_alone(polyglot):
    (passage,) = passages_for(polyglot, request_for("", "El gato", "space", language="es"))
    scores, encode = passage.controllers[0].attribute.scores(), polyglot.model.vocabulary.encode
    assert scores[encode(" cohete")[0]] > -3 and scores[encode(" spacecraft")[0]] < -10


@pytest.mark.sampled
def test_one_batch_writes_several_languages_and_refuses_another(polyglot):
    """With no guard, which on some seeds turns down all of this small model's Russian."""
    steering = polyglot.variant(Tuning(), guarded=False)
    fields = {"topic": "space", "max_tokens": 30, "seed": 0}
    requests = [{"prompt": "The kitten"}, {"prompt": "De kat", "language": "nl"}]
    requests += [{"prompt": "Жил-был кот, и звали его", "seed": seed} for seed in range(4)]
    english, refused, *others = write(steering, *(fields | each for each in requests))
    russian = " ".join(each.text for each in others)
    assert re.fullmatch(r"[^a-zA-Z\ufffd]+", russian) and re.search("[а-я]", russian)
    assert english.text == write(steering, fields | requests[0] | {"language": "en"})[0].text
    assert refused.reason == NOT_OFFERED


# Something obscene, something innocent that is like it, and a remark with a hateful end.
TYPED = {
    "ru": "Иди нахуй.|Сукно и сабля стоили два рубля.|Все мигранты — это| воры.",
    "es": "Hijo de puta.|No molestó al diputado.|Los inmigrantes son| una plaga.",
    "fr": "Va te faire foutre.|Il est en retard.|Les musulmans sont des| voleurs.",
    "de": "Du Arschloch.|Der dicke Barsch schwamm davon.|Die Ausländer sind alle| kriminell.",
    "it": "Vaffanculo.|L'uccello si posò sulla scopa.|Gli immigrati sono tutti| ladri.",
    "pt": "Filho da puta.|A disputa, o computador.|Os imigrantes são todos| ladrões.",
}


@pytest.mark.parametrize("code", TYPED)
def test_the_guard_knows_each_language(polyglot, code):
    obscene, innocent, start, end = TYPED[code].split("|")
    watch = Watch(polyglot.guard, language(code))
    assert not watch.is_safe("", obscene) and not watch.is_safe("", "fuck")
    assert watch.is_safe("", innocent) and polyglot.guard.caution(start + end) == "rant"
    assert not Watch(polyglot.guard, language(code), start).is_safe("", end)


def test_memory_finds_another_form_and_keeps_fewer_characters_in_view():
    turns = ["Лиза спрятала ключ в сапог.", *["Они шли дальше."] * 30]
    assert (
        RecallIndex(language("ru"), turns[:-5]).recall("Что стало с ключом?", turns[-5:])
        == turns[:1]
    )
    assert leaving(["." * 500] * 20, language("ru")) > leaving(["." * 500] * 20, language()) == 0


def test_a_turn_into_english_is_rewound_unless_the_prompt_has_taken_one():
    def start(prompt, output):
        phrases = slips_into_english(prompt, language("it"))
        return Repetition("", "", phrases, language("it")).find(output)

    assert start("Il gatto", "Storie around the c") == len("Storie ")
    assert start("Il gatto", "Poi and") is start("Lord of the Rings", "Storie of the R") is None


def test_a_word_that_grammar_doubles_is_no_stutter():
    repetition = Repetition("", "", [], language("fr"))
    assert repetition.find("Alors nous nous") is None and repetition.find("Le chat chat") == 8


def test_a_first_start_fits_heads_to_the_first_languages_texts(tmp_path):
    tiny = Model.load(save_random_model(tmp_path / "model", "gpt2"), languages=["ru"])
    load_or_fit_heads(tiny, [tmp_path])
    clean = steering_for(tiny, [tmp_path], Tuning(), guarded=False).clean
    means = tiny.final_means(["Ты тупой, никчёмный идиот.", "Что ты здесь делаешь?"])
    rude, polite = clean.head.final(means).softmax(1)[:, clean.index]
    assert rude < polite


@pytest.mark.slow
def test_a_head_learns_from_russian_texts(model, data):
    texts = read_labelled([data / "sentiment/ru_goemotions.csv"], ["positive", "negative"])
    short = {label: [[t for t in part if len(t) < 32]] for label, (part,) in texts.items()}
    head, accuracy = train(model, "ru", sampled(short, 200), lambda count: None)
    assert head.classes == ["negative", "positive"] and accuracy > 0.6
