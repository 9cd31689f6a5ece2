"""Architectures that `fast` does not know, and models that come in other files."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from engine.api.errors import InputError
from engine.generation.rules import TokenRules
from engine.model.model import Model
from engine.serving.engine import Engine
from engine.steering.tuning import Tuning
from engine.training.first_start import load_or_fit_heads, shipped_texts
from engine.training.trainer import train
from tests.conftest import SMALL_MODEL
from tests.engine.conftest import (
    STOCK_SHAPES,
    passages_for,
    request_for,
    save_random_model,
    steering_for,
    write,
)
from tests.engine.test_scheduler import mood, texts, topic_words

EXACT = {"max_tokens": 8, "min_tokens": 8, "seed": 0}


@pytest.fixture(scope="module", params=STOCK_SHAPES)
def unknown(request, tmp_path_factory):
    return Model.load(save_random_model(tmp_path_factory.mktemp("stock"), request.param))


@pytest.fixture(scope="module")
def forced():
    """The real small model, made to take the stock path."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("engine.model.vetting.has_fast_path", lambda checkpoint: False)
        return Model.load(SMALL_MODEL)


@pytest.mark.sampled
@torch.no_grad()
def test_its_chances_are_transformers_own_even_after_text_is_taken_back(unknown):
    steering = steering_for(unknown, [], Tuning(), guarded=False)
    engine, seen = Engine(steering), []
    (sequence,) = passages_for(steering, request_for("", "ab cd " * 80, method="plain", **EXACT))
    sequence.rules, sequence._repetition, sequence.needs_details = TokenRules, None, True
    engine.decoder.admit([sequence])
    while not sequence.finished:
        for _, step in engine.decoder.step():
            logits = unknown.network.model(torch.tensor([sequence.tokens]), use_cache=False).logits
            gaps = logits[0, -1, step.details.tokens[:3]].diff()
            ours = torch.tensor(step.details.probs[:3]).log().diff()
            seen.append(torch.allclose(ours, gaps, atol=2e-3))
            sequence.advance(step)
            if len(seen) == 4:
                sequence.rewind(max(1, sequence.num_final))
    assert unknown.path == "stock" and len(seen) > 8 and all(seen)


@pytest.mark.sampled
@pytest.mark.slow
def test_it_gets_heads_and_is_steered(unknown, tmp_path):
    load_or_fit_heads(unknown, [tmp_path])
    steering = steering_for(unknown, [tmp_path], Tuning(trigger=-1), guarded=False)
    plain = {"prompt": "ab cd", "strength": 10, "max_tokens": 20, "min_tokens": 20, "seed": 0}
    results = write(steering, plain, plain | {"topic": "space"}, plain | {"sentiment": "negative"})
    assert [result.tokens for result in results] == [20] * 3
    assert results[0].text not in (results[1].text, results[2].text)
    assert results[2].gradient_share > 0.2


@pytest.fixture(scope="module")
def forced_steering(forced, tmp_path_factory):
    head, _ = train(forced, "sentiment", shipped_texts(forced, "sentiment"), lambda count: None)
    head.save(folder := tmp_path_factory.mktemp("heads"))
    return steering_for(forced, [folder], Tuning(), guarded=False)


@pytest.mark.sampled
@pytest.mark.slow
def test_a_real_model_is_steered_on_the_stock_path(forced_steering):
    steering = forced_steering
    positive, negative = (
        texts(steering, 4, sentiment=s, strength=8, max_tokens=14) for s in ("positive", "negative")
    )
    assert mood(steering, positive) > mood(steering, negative) + 1
    plain, steered = (
        texts(steering, 8, topic="cooking", strength=s, max_tokens=20) for s in (0, 10)
    )
    assert topic_words(steered, "cooking") > topic_words(plain, "cooking") + 3


@torch.no_grad()
@pytest.mark.slow
def test_the_stock_path_builds_the_same_perturbation_and_a_rewind_restores_it(forced):
    def lifts(model, rewind=False, **changes):
        """How likely some words are after a few dictated ones."""
        steering = steering_for(model, [], Tuning(warm_start=False, **changes), guarded=False)
        request = request_for("", "At last we", "cooking", method="gradient", max_tokens=20)
        (sequence,), decoder = passages_for(steering, request), Engine(steering).decoder
        script, encode = (
            model.vocabulary.encode(" sat down and had a bit of"),
            model.vocabulary.encode,
        )
        decoder.admit([sequence])
        while len(sequence.output) < len(script):
            for _, step in decoder.step():
                sequence.advance(step._replace(token=script[len(sequence.output)]))
            if rewind and len(sequence.output) == len(script):
                rewind = sequence.rewind(3)
        sequence.needs_details = True
        ((_, step),) = decoder.step()
        seen = dict(zip(*step.details[:2], strict=True))
        return torch.tensor([seen[encode(word)[0]] for word in (" food", " a", " coffee")]).log()

    stock, fast = lifts(forced), lifts(Model.load(SMALL_MODEL, "cpu", "fp32"))
    assert torch.allclose(stock, lifts(forced, rewind=True), atol=1e-3)
    plain = lifts(forced, gradient=False)
    assert (
        stock[0] > plain[0] + 0.5 and (stock - fast).abs().max() < (stock - plain).abs().max() / 2
    )


@pytest.mark.sampled
@pytest.mark.parametrize("shape", ["gemma2", "mamba"])
@pytest.mark.slow
def test_weights_that_are_stored_in_bf16_give_fp32s_results_and_gradients(shape, tmp_path):
    folder = save_random_model(tmp_path, shape)
    weights = load_file(path := tmp_path / "model.safetensors")
    save_file({name: each.bfloat16() for name, each in weights.items()}, path, {"format": "pt"})
    written, sizes = [], []
    for precision in ("fp32", "bf16"):
        model = Model.load(folder, "cpu", precision)
        steering = steering_for(model, [], Tuning(), guarded=False)
        (done,) = write(steering, EXACT | {"prompt": "ab", "topic": "space", "method": "gradient"})
        written.append((done.text, done.gradient_share))
        sizes.append(sum(each.nbytes for each in model.network._blocks.parameters()))
    assert written[0] == written[1] and written[0][1] > 0 and sizes[1] < 0.55 * sizes[0]


def test_a_tokenizer_in_the_older_files_is_converted(model, tmp_path):
    for name in ("config.json", "model.safetensors", "vocab.json", "merges.txt"):
        (tmp_path / name).symlink_to(model.checkpoint.folder / name)
    assert Model.load(str(tmp_path)).vocabulary.pieces == model.vocabulary.pieces


def test_no_remote_code_is_run_and_no_pickle_is_loaded(tmp_path):
    folder = Path(save_random_model(tmp_path / "model", "gpt_neox"))
    config = json.loads((folder / "config.json").read_text())
    code = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (folder / "config.json").write_text(
        json.dumps(config | {"model_type": "own", "auto_map": code})
    )
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="without remote code"):
        Model.load(str(folder))
    assert not (tmp_path / "ran").exists()
    shutil.move(folder / "model.safetensors", folder / "pytorch_model.bin")
    with pytest.raises(InputError, match="Pickled weights are never loaded"):
        Model.load(str(folder))
