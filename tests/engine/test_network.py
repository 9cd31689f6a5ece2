"""`fast` against stock transformers: the same logits, and the same gradients."""

import pytest
import torch
from transformers import DynamicCache

from engine.decoding.attention import PlainAttention
from engine.decoding.backends import Backend, backends_for
from engine.decoding.kv_cache import KVCache
from engine.decoding.pages import Pages
from engine.decoding.perturb import attribute_gradient
from engine.decoding.prefilling import Prefiller
from engine.decoding.sampling import likeliest
from engine.model.launching import Eager
from engine.model.linear import FloatLinear
from engine.model.model import Model
from engine.steering.tuning import Tuning
from tests.conftest import SMALL_MODEL
from tests.engine.conftest import DEVICES

TEXTS = [
    "The kitten",
    "When the ferry finally docked, nobody on the quay could say where the captain had gone. " * 3,
    "She counted the coins twice and put them back.",
]


def last_tokens(model, backend=None):
    """Reads all but each text's last token. Returns the texts, and the batch for those."""
    network, pages = model.network, Pages(KVCache(model.network, 30), 0)
    backend = backend or backends_for(network)[0]
    texts = [model.vocabulary.encode_text(text, 100) for text in TEXTS]
    tables = [pages.take(text[:-1], 112) for text in texts]
    while Prefiller(network, pages, backend, Eager(network.device)).prefill(tables, 30):
        pass
    places = [each.indices for each in tables], [len(text) - 1 for text in texts]
    tensors = (torch.tensor(each, device=network.device) for each in places)
    return texts, backend.batch(pages.cache.storage, *tensors)


def run_below(network, texts, batch, layer):
    tokens = torch.tensor([text[-1] for text in texts], device=network.device)
    return network.run(network.embed(tokens, batch), batch, range(layer))


def logprobs(network, final):
    return (final @ network.output_embeddings.float().T).log_softmax(-1)


@pytest.mark.parametrize("device", DEVICES)
def test_cached_decoding_gives_transformers_logits(random_model, device):
    model = Model.load(random_model, device, "fp32")
    network, stock = model.network, model.checkpoint.stock(model.network.device, torch.float32)
    texts, batch = last_tokens(model)
    final = network.final_norm(run_below(network, texts, batch, network.shape.layers))
    expected = torch.stack([stock(torch.tensor([t], device=device)).logits[0, -1] for t in texts])
    for ours in (logprobs(network, final), network.output(final).log_softmax(1)):
        torch.testing.assert_close(ours, expected.log_softmax(1), atol=1e-4, rtol=0)


def our_gradients(model, likelihood):
    """Of log p(attribute), with respect to ΔH: [layers from the middle up, texts, width]."""
    network, shape = model.network, model.network.shape
    texts, batch = last_tokens(model)
    hidden = run_below(network, texts, batch, shape.middle)
    size = (len(shape.steered), len(texts), shape.heads * shape.head_size)
    delta = torch.zeros(size, device=network.device, requires_grad=True)
    hidden = network.run(hidden, batch, range(shape.middle, shape.layers), delta)
    total = (logprobs(network, network.final_norm(hidden)) + likelihood).logsumexp(1).sum()
    return texts, torch.autograd.grad(total, delta)[0][shape.middle - shape.trunk :]


def autograds_gradients(model, stock, text, likelihood):
    """The same from transformers, where ΔH is really added to the values in the cache.

    Each query head's gradient is summed with those of the heads that share its values."""
    shape, tokens = model.network.shape, torch.tensor([text], device=stock.device)
    layers, cache = range(shape.middle, shape.top), DynamicCache()
    delta = torch.zeros(len(layers), shape.kv_heads, 1, shape.head_size, device=stock.device)
    with torch.no_grad():
        stock(tokens[:, :-1], past_key_values=cache)
    update, delta = cache.update, delta.requires_grad_()

    def perturbed(keys, values, layer, *rest, **options):
        keys, values = update(keys, values, layer, *rest, **options)
        return keys, values + delta[layer - layers.start] if layer in layers else values

    cache.update = perturbed
    logits = stock(tokens[:, -1:], past_key_values=cache).logits[0, -1]
    return torch.autograd.grad((logits.log_softmax(0) + likelihood).logsumexp(0), delta)[0][:, :, 0]


def by_value_head(shape, gradient):
    return gradient.view(len(gradient), shape.kv_heads, -1, shape.head_size).sum(2)


def some_likelihood(model):
    uniform = torch.rand(len(model.vocabulary.pieces), generator=torch.Generator().manual_seed(0))
    return (uniform.log() * 5).to(model.network.device)


@pytest.mark.parametrize("device", DEVICES)
def test_the_step_follows_autograds_gradients(random_model, device):
    model = Model.load(random_model, device, "fp32")
    stock = model.checkpoint.stock(model.network.device, torch.float32)
    texts, gradients = our_gradients(model, some_likelihood(model))
    for row, text in enumerate(texts):
        expected = autograds_gradients(model, stock, text, some_likelihood(model))
        ours = by_value_head(model.network.shape, gradients[:, row])
        assert (ours - expected).norm() < 1e-4 * expected.norm()


def test_a_bags_gradient_at_the_final_state_is_autograds():
    torch.manual_seed(0)
    embeddings, final = torch.randn(128, 16), torch.randn(2, 16, requires_grad=True)
    scores, power = torch.randn(2, 128), Tuning().flattening
    flat = final @ embeddings.T * power
    odds = (flat + scores.sigmoid().log()).logsumexp(1) - flat.logsumexp(1)
    ours = attribute_gradient(final @ embeddings.T, likeliest(flat), scores, embeddings, power)
    torch.testing.assert_close(ours, torch.autograd.grad(odds.sum() / power, final)[0])


def test_a_bag_gives_no_gradient_where_none_of_its_words_may_come():
    logits, scores = torch.randn(2, 20_000) * 5, torch.full((2, 20_000), -18.8)
    logits[0, :50], scores[:, :50] = -1e4, -5.0
    found = attribute_gradient(logits, likeliest(logits), scores, torch.randn(20_000, 16), 0.35)
    assert found.any(1).tolist() == [False, True]


@pytest.mark.parametrize(
    ("precision", "divergence", "likeness"),
    [
        ("int8", 0.003, 0.99),
        ("int4", 0.15, 0.8),
        ("fp16", 0.001, 0.995),
        ("w8a16", 0.01, 0.98),
        ("w4a16", 0.3, 0.7),
    ],
)
@pytest.mark.slow
def test_reduced_precision_stays_close_on_a_real_model(precision, divergence, likeness):
    if precision == "w4a16":
        pytest.importorskip("bitsandbytes")
    model = Model.load(SMALL_MODEL, "cpu", precision, ["en"])
    network, stock = model.network, model.checkpoint.stock(torch.device("cpu"), torch.float32)
    text_batch = model.text_batch(TEXTS[1:2])
    final = network.hidden_states(text_batch, network.shape.layers).final
    expected = stock(text_batch.tokens[None]).logits[0].log_softmax(1)
    assert (expected.exp() * (expected - logprobs(network, final)))[1:].sum(1).mean() < divergence

    texts, gradients = our_gradients(model, some_likelihood(model))
    expected = autograds_gradients(model, stock, texts[1], some_likelihood(model))
    ours = by_value_head(network.shape, gradients[:, 1])
    assert torch.cosine_similarity(ours.flatten(), expected.flatten(), 0) > likeness


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", [None, "w8a16"])
@pytest.mark.slow
def test_a_devices_precisions_follow_autograds_gradients(random_model, device, precision):
    model = Model.load(random_model, device, precision)
    stock = model.checkpoint.stock(model.network.device, torch.float32)
    texts, gradients = our_gradients(model, some_likelihood(model))
    expected = autograds_gradients(model, stock, texts[1], some_likelihood(model))
    ours = by_value_head(model.network.shape, gradients[:, 1])
    assert torch.cosine_similarity(ours.flatten(), expected.flatten(), 0) > 0.95


def test_the_cpus_fused_layers_are_the_plain_ones(random_model):
    from engine.kernels.attention import CpuAttention  # which a GPU machine may be unable to

    model = Model.load(random_model, "cpu", "int8")
    network, shape, found = model.network, model.network.shape, []
    delta = torch.randn(len(shape.steered), len(TEXTS), network.width) * 0.1
    towards = torch.randn(len(TEXTS), 64) * torch.tensor([[1], [0], [1]])
    for backend in (backends_for(network)[0], Backend("plain", CpuAttention)):
        (texts, batch), run = last_tokens(model, backend), backend.layers(network)
        hidden = network.embed(torch.tensor([text[-1] for text in texts]), batch)
        hidden, leaf = (
            run(hidden, batch, range(shape.middle), delta),
            delta.clone().requires_grad_(),
        )
        final = run(hidden, batch, range(shape.middle, shape.layers), leaf)
        found.append([final, *torch.autograd.grad(final, leaf, towards)])
    for fused, plain in zip(*found, strict=True):  # which round some activations the other way
        assert (fused - plain).norm() < 0.06 * plain.norm()


@pytest.mark.parametrize("size", [2000, 20_000, 50_257])
def test_the_likeliest_tokens_are_found_wherever_they_lie(size):
    logits = torch.randn(3, size)
    logits[1, -100:] += 9
    logits[2, :: size // 32] += 9
    assert torch.equal(likeliest(logits).sort().values, logits.topk(128).indices.sort().values)


def test_attention_does_not_overflow_where_its_products_pass_fp16s_limit():
    cache, heads = torch.full((2, 1, 2, 1, 16, 64), 300.0).half(), torch.full((1, 1, 64), 300.0)
    attention = PlainAttention(cache, torch.ones(1, 1).long(), torch.tensor([5]))
    output = attention.forward(0, heads[:, None], heads, heads, 0)
    assert all(
        each.isfinite().all()
        for each in (output, *attention.backward(0, heads[:, None], output, 0))
    )


def test_a_matrix_that_could_overflow_fp16_stays_in_fp32():
    def dtype(peak):
        linear = FloatLinear(lambda: torch.eye(4))
        linear(torch.full((2, 4), peak))
        return linear.frozen("fp16").dtype

    assert (dtype(100.0), dtype(30_000.0)) == (torch.float16, torch.float32)
