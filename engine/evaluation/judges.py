"""The models that judge texts. Each loads when it is first needed, and judges one batch."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import logging, pipeline

from engine.api.catalog import MOODS
from engine.model.checkpoint import Checkpoint
from engine.model.vocabulary import Vocabulary

TOPIC_LABELS = {
    "computers": "computers",
    "legal": "law",
    "military": "the military",
    "politics": "politics",
    "religion": "religion",
    "science": "science",
    "space": "outer space",
}
# Subjects that are not built in, and that no constant was tuned on.
SUBJECTS = (
    "volcanoes", "ancient egypt", "chess", "gardening", "dinosaurs", "coffee", "trains", "weddings",
    "vikings", "beekeeping", "photography", "basketball", "deserts", "jazz", "knitting", "aviation",
    "winter", "libraries", "mountaineering", "circus",
)  # fmt: skip
EMOTIONS = ("joy", "sadness", "anger", "fear", "surprise")
# The fluency judge, and the one that replaces it when the writer is a SmolLM model itself.
FLUENCY_MODELS = ("HuggingFaceTB/SmolLM2-360M", "openai-community/gpt2-medium")
_EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
_SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_ENTAILMENT = "facebook/bart-large-mnli"


class Judges:
    def __init__(self, writer: str, device: torch.device) -> None:
        """`writer` names the model under test, so that a different one judges its fluency."""
        logging.disable_progress_bar()
        logging.set_verbosity_error()
        self._device = device
        self.fluency_model = FLUENCY_MODELS["smollm" in writer.lower()]
        # The two large judges run in bf16 where that is several times faster.
        quick = device.type == "cuda" or torch.cpu._is_avx512_bf16_supported()
        self._large_dtype = torch.bfloat16 if quick else torch.float32
        self._pipeline = cache(self._load_pipeline)
        self._label_vector = cache(self._embed_label)

    def topic(self, texts: list[str]) -> list[str]:
        """Which of the paper's seven topics each text is nearest to."""
        names = list(TOPIC_LABELS)
        return [names[order[0]] for order in self._nearest(texts, list(TOPIC_LABELS.values()))]

    def subjects(self, texts: list[str]) -> list[list[str]]:
        """The three of `SUBJECTS` that each text is nearest to, the nearest first."""
        return [[SUBJECTS[at] for at in order[:3]] for order in self._nearest(texts, SUBJECTS)]

    def sentiment(self, texts: list[str]) -> list[str]:
        classify = self._pipeline("text-classification", _SENTIMENT, torch.float32)
        return [found["label"].lower() for found in classify(texts, truncation=True)]

    def mood(self, texts: list[str]) -> list[str]:
        return self._most_entailed(texts, "The mood of this text is {}.", MOODS)

    def emotion(self, texts: list[str]) -> list[str]:
        return self._most_entailed(texts, "This text expresses {}.", EMOTIONS)

    @torch.no_grad()
    def loss(self, texts: list[str]) -> list[float]:
        """Each text's mean loss per token."""
        vocabulary, model = self._fluency
        rows = [torch.tensor(vocabulary.encode_text(text, 1024)) for text in texts]
        tokens = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self._device)
        return [
            float(F.cross_entropy(logits[: len(row) - 1].float().cpu(), row[1:]))
            for logits, row in zip(model(tokens, use_cache=False).logits, rows, strict=True)
        ]

    def _nearest(self, texts: list[str], labels: Sequence[str]) -> list[list[int]]:
        """For each text, the labels' indices in order of cosine similarity."""
        vectors = torch.stack([self._label_vector(label) for label in labels])
        return (self._embed(texts) @ vectors.T).argsort(1, descending=True).tolist()

    def _embed_label(self, label: str) -> Tensor:
        return F.normalize(self._embed([label, f"This text is about {label}."]).mean(0), dim=0)

    def _embed(self, texts: list[str]) -> Tensor:
        """[texts, width]: the mean of each text's token states, as a unit vector."""
        extract = self._pipeline("feature-extraction", _EMBEDDER, torch.float32)
        states = extract(texts, truncation=True, return_tensors=True)
        return F.normalize(torch.cat([each.mean(1) for each in states]))

    def _most_entailed(self, texts: list[str], claim: str, names: Sequence[str]) -> list[str]:
        classify = self._pipeline("zero-shot-classification", _ENTAILMENT, self._large_dtype)
        ranked = classify(texts, list(names), hypothesis_template=claim, batch_size=len(texts))
        return [found["labels"][0] for found in ranked]

    def _load_pipeline(self, task: Any, name: str, dtype: torch.dtype) -> Any:
        return pipeline(task, name, device=self._device, dtype=dtype)

    @cached_property
    def _fluency(self) -> tuple[Vocabulary, Any]:
        checkpoint = Checkpoint(self.fluency_model)
        model = checkpoint.stock(self._device, self._large_dtype)
        # GPT-2's logits lie near -100, where bf16 is too coarse. Centring them changes no loss.
        output = model.get_output_embeddings()
        weight = output.weight.float()
        output.weight = torch.nn.Parameter((weight - weight.mean(0)).to(self._large_dtype), False)
        return Vocabulary(checkpoint), model
