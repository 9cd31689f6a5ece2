"""Sharing, keeping and forking the cache's pages."""

from random import Random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from engine.api.language import language
from engine.decoding.base import advance
from engine.decoding.kv_cache import PAGE, KVCache
from engine.decoding.pages import Pages
from engine.serving.engine import Engine
from tests.engine.conftest import passages_for, request_for

STORY = " ".join(language().everyday)


def num_held(pages):
    return pages.cache.capacity - 1 - len(pages._free)


@settings(max_examples=30)
@given(st.integers(0, 10**6))
def test_each_table_reads_its_own_tokens_and_no_page_is_lost(model, seed):
    """Here a position's keys are the sum of the tokens up to it."""
    random, pages, live = Random(seed), Pages(KVCache(model.network, 40), 3), {}
    cells = pages.cache.storage[:, 0, 0, 0, :, 0]

    def write(table, tokens, start, end):
        for at in range(start, end):
            cells[table.indices[at // PAGE], at % PAGE] = sum(tokens[: at + 1]) % 251

    for _ in range(60):
        table, act = random.choice([*live, None]), random.random()
        if table is None:
            tokens = [t for _ in range(random.randint(0, 5)) for t in [random.randint(1, 2)] * 13]
            if table := pages.take(tokens, len(tokens) + 40):
                live[table] = list(tokens)
            assert table or live
        elif act < 0.2:
            shelf = random.choice([pages.stories, pages.recent])
            pages.keep(table, shelf, random.randint(0, 4))
            del live[table]
        elif table.num_pending:
            start, end = table.num_filled, min(len(table.tokens), table.num_filled + 20)
            write(table, table.tokens, start, end)
            table.fill(start, end)
        elif act < 0.5:
            if other := pages.fork(table, len(table.tokens), len(live[table])):
                live[other] = list(live[table])
        else:  # a rewind, and another way
            start = random.randint(len(table.tokens), len(live[table]))
            more = random.choices(range(9), k=random.randint(0, len(table.tokens) + 40 - start))
            live[table][start:] = more
            write(table, live[table], start, len(live[table]))
        for table, tokens in live.items():
            known = tokens[: table.num_filled] if table.num_pending else tokens
            sums = torch.tensor(known, dtype=torch.long).cumsum(0) % 251
            assert cells[table.indices].flatten()[: len(known)].tolist() == sums.tolist()
    for table in live:
        pages.release(table)
    pages.forget()
    assert num_held(pages) == 0 and pages.take([], 39 * PAGE) and not pages.take([], 1)


def test_kept_stories_give_way_to_a_text_the_oldest_first(model):
    pages = Pages(KVCache(model.network, 11), 16)
    for story in range(3):
        pages.keep(pages.take([story] * 3 * PAGE, 4 * PAGE), pages.stories, story)
    assert num_held(pages) == 9 and pages.take([], 4 * PAGE) and list(pages.stories) == [1, 2]
    assert not pages.take([], 7 * PAGE) and list(pages.stories) == [1, 2]


def test_a_prompt_is_held_once_for_all_its_samples(steering):
    decoder = Engine(steering).decoder
    passages = passages_for(steering, request_for("", STORY * 4, max_tokens=8, samples=10))
    assert decoder.admit(passages)
    assert num_held(decoder.pages) <= len(passages[0].prompt.tokens) // PAGE + 10 * 2


@pytest.mark.parametrize("length", [0, 1, 13, 30])
@pytest.mark.sampled
@torch.no_grad()
@pytest.mark.slow
def test_a_fork_writes_what_its_source_would_with_its_seed(steering, length):
    request = request_for(
        "", STORY, "space, -military", "positive", max_tokens=45, min_tokens=45, seed=1
    )

    def begun():
        decoder, (passage,) = Engine(steering, 4).decoder, passages_for(steering, request)
        decoder.admit([passage])
        while not (outputs := decoder.step()) or len(passage.output) < length:
            advance(outputs)
        return decoder, passage

    def finish(decoder, *passages):
        while not all(each.finished for each in passages):
            advance(outputs := decoder.step())
            for passage in (each for each, _ in outputs if each.finished):
                decoder.release(passage)
        return [each.text for each in passages]

    def alone(seed):
        decoder, passage = begun()
        passage._start(seed)
        return finish(decoder, passage)[0]

    decoder, source = begun()
    held, forks = num_held(decoder.pages), [decoder.fork(source, seed) for seed in (5, 6, 7)]
    assert decoder.fork(source, 8) is None and num_held(decoder.pages) <= held + 3 * 5
    decoder.release(source), decoder.release(forks.pop())
    assert finish(decoder, *forks) == [alone(5), alone(6)] != [forks[0].text] * 2
