import re
from functools import partial

import pytest

from engine.api.prose import words
from engine.library import InputError, Writer
from tests.conftest import ROOT, SMALL_MODEL


@pytest.fixture(scope="module")
def writer(heads):
    return Writer(SMALL_MODEL, heads=heads)


@pytest.mark.sampled
def test_the_examples_in_the_docs_run_and_steer(capsys, monkeypatch, heads):
    monkeypatch.setattr("engine.library.Writer", partial(Writer, SMALL_MODEL, heads=heads))
    first, second = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)
    assert len(first.strip().splitlines()) <= 5
    exec(first, scope := {})
    assert len(words(capsys.readouterr().out)) > 20
    exec(second, scope)
    steered = words(capsys.readouterr().out)
    plain = words(scope["writer"].write("The kitten", seed=1))
    assert sum(w[0] == "s" for w in steered) / len(steered) > 2 * sum(
        w[0] == "s" for w in plain
    ) / len(plain)


@pytest.mark.sampled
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
