"""`fast` against stock transformers: the same logits, and the same gradients."""

import pytest
import torch

from engine.decoding.kv_cache import (
    BLOCK,
    DecodeBatch,
    Group,
    KVCache,
    PerturbedBatch,
    PrefillBatch,
    Span,
)
from engine.decoding.paper import run_stock
from engine.decoding.perturb import GradientStep, attribute_loss
from engine.model.linear import FloatLinear, int8_kernels, pick_precision
from engine.model.model import Model
from tests.conftest import SMALL_MODEL
from tests.engine.conftest import DEVICES

TEXTS = [
    "The kitten",
    "When the ferry finally docked, nobody on the quay could say where the captain had gone. " * 3,
    "She counted the coins twice and put them back.",
]


def last_tokens(model, one_call=False):
    """Reads all but each text's last token. Returns the texts, and how to make a batch of those."""
    network, cache = model.network, KVCache(model.network, 4)
    texts = [model.vocabulary.encode_text(text, 100) for text in TEXTS]
    slots = [0, 1, 2] if one_call else [0, 2, 3]
    for first, last in [(0, BLOCK), (BLOCK, 100)]:
        pieces = [(slot, t[:-1][first:last]) for slot, t in zip(slots, texts, strict=True)]
        tokens = [token for _, p in pieces for token in p]
        batch = PrefillBatch(cache, [Span(slot, first, len(p)) for slot, p in pieces if p], tokens)
        tokens = torch.tensor(tokens, device=network.device)
        network.run(network.embed(tokens, batch), batch, range(network.shape.layers))
    spans = [Span(slot, len(text) - 1) for slot, text in zip(slots, texts, strict=True)]
    groups = (Group(0, 3, 128),) if one_call else cache.groups(spans)
    places = torch.tensor([span[:2] for span in spans], device=network.device).T
    return texts, (cache, groups, *places)


def run_below(network, texts, where, layer):
    batch = DecodeBatch(*where)
    tokens = torch.tensor([text[-1] for text in texts], device=network.device)
    return network.run(network.embed(tokens, batch), batch, range(layer))


def begin_step(model, likelihood, one_call=False):
    network = model.network
    texts, where = last_tokens(model, one_call)
    hidden = run_below(network, texts, where, network.shape.top)
    step = GradientStep(network, PerturbedBatch(*where), hidden)
    return texts, step, attribute_loss(logprobs(network, step.final), likelihood)


def logprobs(network, final):
    return (final @ network.output_embeddings.float().T).log_softmax(-1)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("one_call", [False, True])
def test_cached_decoding_gives_transformers_logits(random_model, one_call, device):
    model = Model.load(random_model, device, "fp32")
    network, stock = model.network, model.checkpoint.stock(model.network.device, torch.float32)
    texts, where = last_tokens(model, one_call)
    final = network.final_norm(run_below(network, texts, where, network.shape.layers))
    expected = torch.stack([stock(torch.tensor([t], device=device)).logits[0, -1] for t in texts])
    for ours in (logprobs(network, final), network.output(final).log_softmax(1)):
        torch.testing.assert_close(ours, expected.log_softmax(1), atol=1e-3, rtol=0)


def our_gradients(model, likelihood, one_call=False):
    texts, step, loss = begin_step(model, likelihood, one_call)
    gradients = step.gradients(loss.sum())
    layers = {}
    for (layer, _), pair in gradients.items():
        layers.setdefault(layer, []).extend(torch.stack(pair, 1))
    return texts, layers  # layer -> for each text, [2, kv_heads, padded length, head_size]


def autograds_gradients(stock, text, likelihood):
    embedded = stock.get_input_embeddings()(torch.tensor([text], device=stock.device))
    mask = torch.ones(1, len(text), dtype=torch.long, device=stock.device)
    with torch.no_grad():
        past = [
            layer.requires_grad_()
            for layer in run_stock(stock, embedded[:, :-1], [], mask[:, :-1])[2]
        ]
    loss = -(run_stock(stock, embedded[:, -1:], past, mask)[0].exp() @ likelihood.exp()).log()
    return [gradient[:, 0] for gradient in torch.autograd.grad(loss, past)]


def some_likelihood(model):
    uniform = torch.rand(len(model.vocabulary.pieces), generator=torch.Generator().manual_seed(0))
    return (uniform.log() * 5).to(model.network.device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("one_call", [False, True])
def test_the_step_follows_autograds_gradients(random_model, one_call, device):
    model = Model.load(random_model, device, "fp32")
    stock = model.checkpoint.stock(model.network.device, torch.float32)
    texts, layers = our_gradients(model, some_likelihood(model), one_call)
    assert len(layers) == 2
    for row, text in enumerate(texts):
        expected = autograds_gradients(stock, text, some_likelihood(model))
        for layer, gradients in layers.items():
            within, beyond = gradients[row].tensor_split([len(text) - 1], 2)
            assert (within - expected[layer]).norm() < 1e-3 * expected[layer].norm()
            assert not beyond.any()


@pytest.mark.parametrize("precision", ["int8", "int8-split", "int8-weights", "bf16", "fp16"])
def test_reduced_precision_stays_close_on_a_real_model(precision):
    if precision.startswith("int8") and precision not in int8_kernels():
        pytest.skip(f"this processor has no {precision} kernel")
    model = Model.load(SMALL_MODEL, "cpu", precision)
    network, stock = model.network, model.checkpoint.stock(torch.device("cpu"), torch.float32)
    text_batch = model.text_batch(TEXTS[1:2])
    final = network.hidden_states(text_batch, network.shape.layers).final
    expected = stock(text_batch.tokens[None]).logits[0].log_softmax(1)
    assert (expected.exp() * (expected - logprobs(network, final)))[1:].sum(1).mean() < 0.01

    texts, layers = our_gradients(model, some_likelihood(model))
    expected = autograds_gradients(stock, texts[1], some_likelihood(model))[-1]
    ours = layers[network.shape.layers - 1][1][:, :, : len(texts[1]) - 1].float()
    assert torch.cosine_similarity(ours.flatten(), expected.flatten(), 0) > 0.9


def test_a_rows_product_does_not_depend_on_its_neighbours():
    torch.manual_seed(0)
    linear = FloatLinear(torch.randn(96, 64), torch.randn(96)).quantized(
        pick_precision(torch.device("cpu"))
    )
    rows = torch.randn(5, 64) * torch.tensor([[1], [1000], [0], [1e-3], [1]])
    assert torch.equal(linear(rows), torch.cat([linear(row[None]) for row in rows]))


def test_a_step_lowers_the_loss_and_leaves_the_cache_alone(model):
    _, step, loss = begin_step(model, some_likelihood(model))
    keys, values = step.batch.cache.layers[-1]
    before = torch.stack([keys, values])
    moved = logprobs(model.network, step.take(loss.sum(), 0.3))
    assert (attribute_loss(moved, some_likelihood(model)) < loss).all()
    assert torch.equal(before, torch.stack([keys, values]))
