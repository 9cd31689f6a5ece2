"""Our engine and the baseline. Each runs in a process of its own, so that its memory is its own."""

import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median
from typing import Any

import torch

from engine.api.language import language
from engine.api.messages import Chunk, Done, Prompt, Write
from engine.api.params import SamplingParams
from engine.bench import machine
from engine.bench.random_model import guard_for
from engine.bench.trial import Timing, Trial
from engine.generation.rules import TOP_K
from engine.model.checkpoint import Checkpoint
from engine.model.linear import pick_device
from engine.model.model import Model
from engine.model.resources import limit_threads
from engine.model.vocabulary import Vocabulary
from engine.serving.engine import Engine
from engine.steering.heads import find_heads
from engine.steering.steering import Steering
from engine.steering.tuning import Tuning


class _Contender:
    device: torch.device

    def resident(self) -> float:
        return machine.resident()

    def timed(self, trial: Trial) -> Timing:
        if self.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self.device)
            return replace(
                self.run(trial), peak=torch.cuda.max_memory_allocated(self.device) / 2**20
            )
        machine.reset_peak()
        return replace(self.run(trial), peak=machine.resident("VmHWM"))

    def run(self, trial: Trial) -> Timing:
        raise NotImplementedError


def _filler(vocabulary: Vocabulary, tokens: int) -> str:
    return vocabulary.decode(vocabulary.encode(" ".join(language().everyday * 20))[:tokens])


class Baseline(_Contender):
    """transformers' `generate`, unsteered, in fp32 on a CPU and bf16 on a GPU."""

    def __init__(self, name: str, device: str, heads: list[Path]) -> None:
        limit_threads()
        self.device, checkpoint = pick_device(device), Checkpoint(name)
        self._model = checkpoint.stock(
            self.device, torch.bfloat16 if self.device.type == "cuda" else torch.float32
        )
        self._vocabulary = Vocabulary(checkpoint)
        self._times: list[float] = []

    def put(self, _: Any) -> None:
        """`generate` calls this with the prompt, and then with each step's tokens."""
        self._times.append(time.perf_counter())

    def end(self) -> None:
        """And this when it is done."""

    def run(self, trial: Trial) -> Timing:
        text = _filler(self._vocabulary, trial.prompt_tokens) or trial.opening(0)
        tokens = torch.tensor(
            [self._vocabulary.encode_text(text, 1024)] * trial.rows, device=self.device
        )
        self._times, start = [], time.perf_counter()
        self._model.generate(
            tokens, attention_mask=torch.ones_like(tokens), do_sample=True, top_k=TOP_K,
            min_new_tokens=trial.tokens, max_new_tokens=trial.tokens, pad_token_id=0, streamer=self,
        )  # fmt: skip
        first, end = self._times[1], time.perf_counter()
        return Timing(trial.rows * (trial.tokens - 1) / (end - first), first - start)


class Ours(_Contender):
    def __init__(self, name: str, device: str, heads: list[Path]) -> None:
        model = Model.load(name, device)
        self.device, self._vocabulary = model.network.device, model.vocabulary
        found = find_heads(model.checkpoint.fingerprint, heads)
        self._steering = Steering(model, found, Tuning(), guard=guard_for(name))
        self._engines: dict[bool, Engine] = {}

    def run(self, trial: Trial) -> Timing:
        filler = _filler(self._vocabulary, trial.prompt_tokens)
        requests = [
            Write(str(row), Prompt(filler or trial.opening(row)), trial.params(row))
            for row in range(trial.rows)
        ]
        return self._serve(requests, trial.every_token)[0]

    def story_turn(self, length: int) -> float:
        """Seconds to the first token of a turn, in stories from this length to a block longer."""
        seconds, params = (
            [],
            SamplingParams("space", "positive", max_tokens=16, min_tokens=16, seed=0),
        )
        for extra in range(0, 32, 4):
            story = _filler(self._vocabulary, length + extra - 26)
            story += self._serve([Write("", Prompt(story, "a"), params)])[1][0].text
            while self._engines[False].prefill_idle():
                pass
            turn = Prompt("Then somebody knocked twice on the kitchen door.", "a", story)
            seconds.append(self._serve([Write("", turn, params)])[0].first_token)
        return median(seconds)

    def soak(self, requests: int) -> list[float]:
        """Resident megabytes after each tenth of so many short requests."""
        readings, rows = [], max(1, requests // 10)
        for seed in range(10):
            self.run(Trial(rows=rows, tokens=6, steering="mixed", seed=seed))
            readings.append(self.resident())
        return readings

    @torch.no_grad()
    def divergence(self) -> float:
        """Mean KL from the stock fp32 model, on passages of the Python reference manual."""
        from pydoc_data.topics import topics

        model, network = self._steering.model, self._steering.model.fast_network
        stock, values = model.checkpoint.stock(self.device, torch.float32), []
        for name in ("objects", "exceptions", "naming", "numbers", "truth", "debugger"):
            text_batch = model.text_batch([" ".join(topics[name].split()[5:150])])
            final = network.hidden_states(text_batch, network.shape.layers).final
            assert final is not None
            ours = (final @ network.output_embeddings.float().T).log_softmax(1)
            exact = stock(text_batch.tokens[None]).logits[0].log_softmax(1)
            values += (
                (exact.exp() * (exact - ours)).sum(1)[1:].tolist()
            )  # no reply follows the start alone
        return fmean(values)

    def _serve(self, requests: list[Write], every_token: bool = False) -> tuple[Timing, list[Done]]:
        if every_token not in self._engines:
            tuning = Tuning(interval=1, trigger=-1) if every_token else Tuning()
            self._engines[every_token] = Engine(self._steering.variant(tuning, guarded=True))
        engine, start = self._engines[every_token], time.perf_counter()
        for request in requests:
            engine.add_request(request)
        first = shown = None
        done = []
        while engine.busy:
            for event in engine.step():
                if isinstance(event, Chunk):
                    shown = shown or time.perf_counter() - start
                elif isinstance(event, Done):
                    done.append(event)
                else:
                    raise RuntimeError(event)
            counts = engine.output_lengths()
            if first is None and len(counts) == len(requests) - len(done) and all(counts):
                first, written = time.perf_counter(), sum(counts)
        assert first is not None
        rate = (sum(each.tokens for each in done) - written) / (time.perf_counter() - first)
        share = fmean(each.gradient_share for each in done)
        return Timing(rate, first - start, shown, gradient_share=share), done
