"""The tokenizer, and what the sampler needs to know about each token."""

import re

import torch
from tokenizers import Tokenizer
from torch import Tensor

from engine.checkpoint import Checkpoint
from engine.errors import InputError

# Pieces of markup, addresses and page furniture, and control characters: no part of prose.
_NEVER = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\xa0\u200b-\u200f\u2028-\u202e\ufeff@#<>{}\[\]|\\_*=^~`©®™•»«]"
    r"|https?|www|//|\s[ \xa0]|\s/|--{2}|\.{4}|(?i:^ ?(advertisements?|getty|reuters|flickr)$)"
)
_UNSHOWN = re.compile(r"[\x80-\x9f\u202a-\u202e\u2066-\u2069\ufffd]")
_CLOSING = re.compile(r"[.。][\"'”’)]*")


class Vocabulary:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._tokenizer = Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json"))
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # "<|endoftext|>" in a prompt is just text
        self.start: int = _start_token(checkpoint)
        # Some tokenizers drop the space that opens a text, so tokens are decoded behind this one.
        self._anchor = self.encode("a")
        size = checkpoint.config["vocab_size"]
        decoded = self._tokenizer.decode_batch([[*self._anchor, token] for token in range(size)])
        self._skip = len(self._tokenizer.decode(self._anchor))
        self.pieces: list[str] = [text[self._skip :] for text in decoded]
        self.never = self._mask([not piece or bool(_NEVER.search(piece)) for piece in self.pieces])
        self.line_breaks = self._mask(["\n" in piece for piece in self.pieces])
        self.closing = self._mask([bool(_CLOSING.fullmatch(piece)) for piece in self.pieces])
        self.wordless = self._mask([not any(map(str.isalnum, piece)) for piece in self.pieces])
        self.word_tails = self._mask([p[:1].isascii() and p[:1].isalnum() for p in self.pieces])

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def encode_inside(self, text: str) -> list[int]:
        """The tokens of `text` where it follows another word and a space."""
        return self.encode(f"a {text}")[len(self._anchor) :]

    def opening(self, text: str, limit: int) -> list[int]:
        """The start token, then the end of `text`: at most `limit` tokens in all."""
        tokens = self.encode(text)
        return [self.start, *tokens[max(0, len(tokens) - limit + 1) :]]

    def decode(self, tokens: list[int]) -> str:
        """Bytes that make no whole character are left out, and so are control characters."""
        text: str = self._tokenizer.decode([*self._anchor, *tokens])
        return _UNSHOWN.sub("", text[self._skip :])

    @staticmethod
    def _mask(flags: list[bool]) -> Tensor:
        return torch.tensor(flags, dtype=torch.bool)


def _start_token(checkpoint: Checkpoint) -> int:
    for key in ("bos_token_id", "eos_token_id"):
        if isinstance(token := checkpoint.config.get(key), int):
            return token
    raise InputError(f"STEERBOT_MODEL: {checkpoint.name} names no start or end token.")
