"""What people type besides stories. Each language's `chat.toml` has these lists of patterns:

- `reactions`, and the `small_words` that go with them. A text of these alone is table talk.
- `chatty_starts`: no line of a story begins like this, however it goes on.
- `yes`, `no`, `none` (of a vote's options), `off`, and `so_far`, which asks for a recap.
- `option` comes before the number of one, and `about` before a length in `words` or `tokens`.
- `out_of` is as in “7 out of 10”, and `replaced_with` as in “/replace Bob with Robin”.
"""

import re
from functools import cache

from engine.api.language import CODES, either, read_table


@cache
def phrase(kind: str) -> str:
    """A pattern for it in any language, since groups mix them."""
    return either(each for code in CODES for each in read_table(code, "chat")[kind])


def is_phrase(kind: str, text: str) -> bool:
    return bool(re.fullmatch(phrase(kind), text))
