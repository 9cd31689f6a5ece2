import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from engine import prose
from engine.bag import Bag
from engine.messages import Request
from engine.reply import Reply
from engine.sampling import Sieve
from engine.topics import bags


def dictate(vocabulary, text, is_safe=None, prompt="Then", **fields):
    reply = Reply(vocabulary, Request("1", prompt, **fields), 1024, is_safe)
    for token in vocabulary.encode(text):
        if not reply.finished:
            reply.add(token)
    return reply


@pytest.mark.parametrize(
    ("text", "tokens", "expected"),
    [
        (" we met Mr. Lee at 3.5 km. He ran off to the", 14, " we met Mr. Lee at 3.5 km."),
        (' she said "Go home now. It is late and dark and', 12, ' she said "Go home now."'),
        (' "Stop!" he said. And so on and on', 8, ' "Stop!" he said.'),
        (" it went on and on, without end", 6, " it went on and on…"),
    ],
)
def test_a_reply_ends_where_a_sentence_does(model, text, tokens, expected):
    reply = dictate(model.vocabulary, text, max_tokens=tokens)
    assert (reply.finished, reply.text) == (True, expected)


def test_a_sentence_unfit_to_show_is_taken_back(model):
    text = " he left. You toad. X Read more here. X All was well. The"
    reply = dictate(model.vocabulary, text, lambda sentence, _: "toad" not in sentence)
    assert reply.text == " he left. All was well."
    assert model.vocabulary.decode(reply.tokens) == reply.text + " The"


def test_a_long_prompt_keeps_its_end(model):
    vocabulary = model.vocabulary
    reply = Reply(
        vocabulary, Request("1", "first " + "middle " * 5000 + "last", max_tokens=24), 1024
    )
    assert len(reply.prompt) == 1000
    assert reply.prompt[0] == vocabulary.start
    assert vocabulary.decode(reply.prompt[-2:]) == " middle last"


def test_special_tokens_in_a_prompt_stay_text(model):
    assert model.vocabulary.start not in model.vocabulary.encode("a <|endoftext|> b")


@given(st.integers(0, 10**6), st.integers(1, 40))
def test_any_tokens_give_text_that_only_grows_and_is_whole(model, seed, limit):
    vocabulary, generator = model.vocabulary, random.Random(seed)
    sieve = Sieve(vocabulary, torch.device("cpu"))
    pool = vocabulary.encode('ha ha. "Yes!" 🐈 猫 я,\n the end? no')
    reply = Reply(vocabulary, Request("1", "Well", max_tokens=limit), 1024)
    while not reply.finished:
        shown, bias = reply.text, sieve(torch.tensor([reply.rules().pack()]))[0]
        reply.add(generator.choice([token for token in pool if bias[token] > -100]))
        assert reply.text.startswith(shown)
    assert prose.words(reply.text) and "\ufffd" not in reply.text
    assert len(reply.tokens) <= limit


def test_bag_words_of_several_tokens_count(model):
    bag = Bag(["spaceship captain", "moon"], model.vocabulary)
    tokens = model.vocabulary.encode(" spaceship captain")
    assert len(tokens) > 1
    assert bag.weights([])[tokens[0]] > 0
    assert (
        bag.weights([])[tokens[-1]],
        bag.weights(bag.continuations(tokens[:-1]))[tokens[-1]],
    ) == (0, 1)
    assert (bag.ending(tokens[:-1]), bag.ending(tokens)) == (None, "spaceship captain")


def test_no_word_of_any_bag_is_dropped(model):
    assert len(bags()) >= 20
    for words in bags().values():
        assert set(Bag(words, model.vocabulary).spellings.values()) >= set(words) - {
            word + "s" for word in words
        }
