"""Each family of models loads and writes, and what cannot work is refused with its cause."""

import json

import pytest
import torch

from engine.api.errors import InputError
from engine.api.language import language
from engine.decoding.base import advance
from engine.generation.rules import FORBIDDEN
from engine.model.model import Model
from engine.model.text_batch import TextBatch
from engine.serving.engine import Engine
from engine.steering.tuning import Tuning
from tests.engine.conftest import passages_for, request_for, steering_for, write
from tests.engine.families import CHATML, FAMILIES, save_family


@pytest.fixture(scope="module", params=FAMILIES)
def loaded(request, tmp_path_factory):
    family = FAMILIES[request.param]
    model = Model.load(save_family(family, tmp_path_factory.mktemp("family")), "cpu", "fp32")
    with pytest.MonkeyPatch.context() as patch:  # fitting a reader to random weights shows nothing
        patch.setattr("engine.serving.engine.load_or_fit_reader", lambda _: None)
        yield family, model, steering_for(model, [], Tuning(), guarded=False)


@torch.no_grad()
def test_a_family_is_known_for_instruction_tuned_and_ends_its_turn(loaded):
    family, model, steering = loaded
    end = family.tokens.split().index(family.end)
    assert (model.kind, model.path) == ("instruction-tuned", family.path)
    assert model.template(language()).ends == [end]
    (passage,) = passages_for(steering, request_for("", "We", mode="story", max_tokens=16))
    decoder = Engine(steering, 1).decoder
    decoder.admit([passage])
    for token in [*model.vocabulary.encode(" ran off to a hut."), end]:
        rules, passage.forced = passage.rules(), token
        while not (outputs := decoder.step()):
            pass
        advance(outputs)
    assert decoder.batch.biases(torch.tensor([rules]))[0, end] > FORBIDDEN
    assert passage.finished and passage.text == " ran off to a hut."


@pytest.mark.sampled
@pytest.mark.slow
def test_a_family_writes_steered_text(loaded):
    plain = {"prompt": "We", "mode": "story", "max_tokens": 12, "min_tokens": 12, "strength": 10}
    plain |= {"method": "gradient", "seed": 0}
    unsteered, steered = write(loaded[2], plain, plain | {"topic": "space"}, rows=2)
    assert steered.tokens == 12 and steered.gradient_share > 0 and steered.text != unsteered.text


@torch.no_grad()
def test_a_family_gives_transformers_logits_to_the_end_of_its_context(loaded):
    model, cpu = loaded[1], torch.device("cpu")
    network, stock = model.network, model.checkpoint.stock(cpu, torch.float32)
    tokens = model.vocabulary.encode_text("Ab cd, ef. " * 600, network.shape.context)
    if model.path == "fast":
        batch = TextBatch([tokens], cpu)
        ours = network.logit_function(batch, batch.positions == len(tokens) - 1)(None)[0]
    else:
        cache = network.extend(tokens[:-1], None, None).cache
        ours = network.extend(tokens[-1:], cache, None).logits[0, -1]
    assert len(tokens) >= 1024
    assert (ours - stock(torch.tensor([tokens])).logits[0, -1]).abs().max() < 1e-4


def test_the_papers_method_runs_or_is_refused_with_the_true_cause(loaded):
    request = {"prompt": "We", "topic": "space", "method": "paper", "max_tokens": 3}
    (result,) = write(loaded[2], request | {"min_tokens": 3})
    causes = {"qwen3_5": "caches keys and values", "gemma4": "one table of embeddings"}
    cause = causes.get(loaded[0].config["model_type"])
    assert cause in result.reason if cause else result.tokens == 3


def test_a_base_model_that_ships_a_template_is_known_for_base(tmp_path):
    qwen = FAMILIES["qwen 2.5"]
    base = qwen._replace(config=qwen.config | {"eos_token_id": 1}, tokenizer_end=1)
    assert Model.load(save_family(base, tmp_path), "cpu", "fp32").kind == "base"


def test_a_switch_that_drops_the_templates_own_words_is_used(tmp_path):
    preamble = "{% if '/terse' not in messages[0].content %}It is a Monday in May.{% endif %}"
    family = FAMILIES["qwen 2.5"]._replace(template=preamble + CHATML + "{# '/other' #}")
    model = Model.load(save_family(family, tmp_path), "cpu", "fp32")
    before = model.vocabulary.decode(model.template(language()).before)
    assert "Monday" not in before and "/other" not in before


def test_a_model_that_always_reasons_is_refused(tmp_path):
    family = FAMILIES["qwen3"]._replace(template=CHATML + "<think>\n")
    with pytest.raises(InputError, match=r"always reasons first.* would run here\.$"):
        Model.load(save_family(family, tmp_path), "cpu")


def test_a_weight_that_is_missing_is_named(tmp_path):
    family = FAMILIES["llama 3.1"]
    save_family(family, tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(family.config | {"num_hidden_layers": 7}))
    with pytest.raises(InputError, match=r"lacks the weight layers\.6\."):
        Model.load(str(tmp_path), "cpu", "fp32")
