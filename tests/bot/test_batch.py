import json
import os

import pytest

from bot.cli.batch import parse_line, read_options
from bot.cli.lines import read_lines
from engine.api.errors import InputError
from tests.conftest import CASES


def test_numbers_may_be_written_any_way_and_other_keys_are_the_callers():
    lines = (CASES / "batch_extra.jsonl").read_text().splitlines()
    extra = dict.fromkeys(["model", "prompt_id", "tags", "text", "tokens", "note", "samples"], "")
    for line in [*lines, json.dumps(json.loads(lines[0]) | extra)]:
        options = read_options(parse_line(line))
        assert json.dumps(options) == '{"prompt": "The kitten", "max_tokens": 12, "seed": 1}'


@pytest.mark.parametrize(
    ("key", "meant"),
    [("maxTokens", "max_tokens"), ("topics", "topic"), ("sede", "seed"), ("mood", "sentiment")],
)
def test_a_slip_in_a_key_is_an_error(key, meant):
    with pytest.raises(InputError, match=f"Did you mean {meant}"):
        read_options(parse_line(json.dumps({"prompt": "Hi", key: 1})))


@pytest.mark.parametrize("piped", [False, True])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1251"])
async def test_lines_are_read_alike_from_a_file_and_a_pipe(tmp_path, encoding, end, piped):
    lines = ['{"prompt": "Котёнок сидел на окне"}', "", '{"prompt": "The kitten"}']
    content = (end.join(lines) + end).encode(encoding)
    if piped:
        source, sink = os.pipe()
        os.write(sink, content)
        os.close(sink)
    else:
        (tmp_path / "file").write_bytes(content)
        source = os.open(tmp_path / "file", os.O_RDONLY)
    assert [line async for line in read_lines(source)] == lines
    os.close(source)
