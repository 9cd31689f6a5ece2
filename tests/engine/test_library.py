import re
from functools import partial
from statistics import fmean

import pytest

from engine.api.prose import words
from engine.library import InputError, Writer
from tests.conftest import ROOT, SMALL_MODEL


@pytest.fixture(scope="module")
def writer(heads):
    return Writer(SMALL_MODEL, heads=heads)


@pytest.mark.sampled
@pytest.mark.slow
def test_the_examples_in_the_docs_run_and_steer(capsys, monkeypatch, heads):
    monkeypatch.setattr("engine.library.Writer", partial(Writer, SMALL_MODEL, heads=heads))
    first, second = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)
    assert len(first.strip().splitlines()) <= 5
    exec(first, scope := {})
    assert len(words(capsys.readouterr().out)) > 10
    exec(second, scope)

    def written(seeds, *attributes):
        write = partial(scope["writer"].write, "The kitten", attributes=attributes, max_tokens=40)
        return " ".join(write(seed=seed) for seed in seeds)

    def hissing(text):
        return fmean(word[0] == "s" for word in words(text))

    steered = capsys.readouterr().out + written([2, 3], scope["Hissing"])
    assert hissing(steered) > 2 * hissing(written([1, 2, 3, 4]))


@pytest.mark.sampled
@pytest.mark.slow
def test_a_stream_that_is_left_does_not_leak_into_the_next(writer):
    whole = writer.write("The puppy", seed=2)
    left = writer.stream("The kitten", max_tokens=300, seed=1)
    next(left)
    assert writer.write("The puppy", seed=2) == whole
    with pytest.raises(InputError, match="newer"):
        next(left)


def test_a_mistake_is_raised(writer):
    with pytest.raises(InputError, match="Did you mean positive"):
        writer.write("Hi", sentiment="postive")
