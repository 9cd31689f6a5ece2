import shutil

import pytest
import torch

from engine.catalog import SHIPPED
from engine.checkpoint import Checkpoint
from engine.errors import InputError
from engine.heads import find_heads, load_head
from engine.labelled import read_labelled
from engine.model import Model
from engine.steering import Steering
from engine.tuning import Tuning
from tests.engine.conftest import save_random_model, write

CPU = torch.device("cpu")
ROWS = [(f"Text {n}, with a comma", label) for n in range(10) for label in ("calm", "wild")]


def test_a_head_is_never_used_with_another_model(heads, tmp_path):
    other = Model.load(save_random_model(tmp_path / "model", "gpt2"))
    (result,) = write(
        Steering(other, heads, Tuning(), guarded=True), {"prompt": "A", "sentiment": "positive"}
    )
    assert "No sentiment head" in result.reason

    fingerprint = other.checkpoint.fingerprint
    shutil.copy(next(heads.iterdir()), tmp_path / f"sentiment-{fingerprint}.safetensors")
    with pytest.raises(InputError, match="was fitted to distilbert/distilgpt2"):
        find_heads(fingerprint, tmp_path)


def test_the_fingerprint_knows_a_copy_from_a_fine_tune(model, tmp_path):
    stock = model.checkpoint.stock(CPU, torch.float32)
    shutil.copy(model.checkpoint.folder / "tokenizer.json", tmp_path)
    stock.save_pretrained(tmp_path)
    assert Checkpoint(str(tmp_path)).fingerprint == model.checkpoint.fingerprint
    stock.transformer.h[3].attn.c_attn.weight += 1e-4
    stock.save_pretrained(tmp_path)
    assert Checkpoint(str(tmp_path)).fingerprint != model.checkpoint.fingerprint


def test_heads_ship_for_both_measured_models():
    shipped = [load_head(path) for path in SHIPPED.iterdir()]
    moods = {head.model for head in shipped if head.classes == ["negative", "neutral", "positive"]}
    assert moods == {"openai-community/gpt2-medium", "HuggingFaceTB/SmolLM2-360M"}


def test_a_damaged_head_is_named(tmp_path):
    (tmp_path / "mine-abc.safetensors").write_bytes(b"half a file")
    with pytest.raises(InputError, match=r"mine-abc.safetensors is not a whole head"):
        find_heads("abc", tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffMy data\r\n\r\nText;Label\r\n"
        + "".join(f"{t};{c.upper()} \r\n;\r\n" for t, c in ROWS),
        "label\tid\ttext\n" + "".join(f"{c}\t1\t{t}\n" for t, c in ROWS),
        '"text", "label"\n' + "".join(f'"{t}", {c},\n' for t, c in ROWS),
    ],
)
def test_a_file_may_be_saved_any_way(tmp_path, content):
    (tmp_path / "file.csv").write_text(content)
    found = read_labelled([tmp_path / "file.csv"], 100)
    assert sorted((t, label) for label, (texts,) in found.items() for t in texts) == sorted(ROWS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"text,label\nfine,a\nno label,\n", "line 3: no label"),
        (b"text,label\nwell, well,a\n", "line 2: more cells"),
        (b"a,b\n1,2\n", "header"),
        (b"text,label\ncaf\xe9,a\n", "not UTF-8"),
        (b"text,label\none,a\ntwo,b\n", "at least 10"),
    ],
)
def test_a_bad_file_names_the_cause(tmp_path, content, cause):
    (tmp_path / "file.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_labelled([tmp_path / "file.csv"], 100)
