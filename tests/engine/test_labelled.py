import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.api.errors import InputError
from engine.training.labelled import read_labelled, sampled, with_telling_names

ROWS = [(f"Text {n}, a {label} one", label) for n in range(10) for label in ("calm", "wild")]


def lines(pattern, rows=ROWS):
    return "".join(pattern.format(t=t, c=c, C=c.upper(), n=n) for n, (t, c) in enumerate(rows))


@pytest.fixture
def read(tmp_path):
    def read(content, name="file.csv", **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        found = read_labelled([tmp_path / name], **options)
        return sorted((text, label) for label, (texts,) in found.items() for text in texts)

    return read


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffMy data\r\n\r\nText;Label\r\n" + lines("{t};{C} \r\n;\r\n"),
        "sep=;\nReport;March\nReview;Class\n" + lines("{t};{c}\n"),
        "label\tid\ttext\n" + lines("{c}\t1\t{t}\n"),
        '"text", "label"\n' + lines('"{t}" , {c},\n'),
        lines('{n},"{t}",{c}\n'),
        "Letters\n" + lines("{c}|{t}\r"),
        "nr,what they said,how it sounds\n" + lines('{n},"{t}",{c}\n'),
        ",текст,метка\n" + lines('{n},"{t}",{c}\n'),
        ("text,label\n" + lines('"{t}",{c}\n')) * 2,
        "text,label,note\n" + lines('"{t}",{c}\n') + '"Text 0, a calm one",calm,again\n',
        lines('{{"Sentence": "{t}", "Tone": "{C}", "id": {n}}}\n\n'),
    ],
)
def test_a_file_may_be_saved_any_way(read, content):
    assert read(content) == sorted(ROWS)


def test_json_may_be_one_list(read):
    content = json.dumps([{"text": text, "labels": [label]} for text, label in ROWS], indent=1)
    assert read(content, "file.json") == sorted(ROWS)


def test_tabs_need_no_quoting(read):
    rows = [('"No," she said.', "calm"), ('"An open quote', "wild"), *ROWS]
    assert read("text\tlabel\n" + lines("{t}\t{c}\n", rows)) == sorted(rows)


@given(
    st.lists(st.text('ab ,;"|\t\né', max_size=12), min_size=20, max_size=20),
    st.sampled_from(",;\t"),
)
def test_whatever_a_csv_writer_wrote_is_read_back(tmp_path_factory, tails, separator):
    rows = [(f"{text} {tail}", label) for (text, label), tail in zip(ROWS, tails, strict=True)]
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows([("text", "label"), *rows])
    (path := tmp_path_factory.mktemp("csv") / "file.csv").write_bytes(content.getvalue().encode())
    found = {(t, label) for label, (texts,) in read_labelled([path]).items() for t in texts}
    assert found == {(" ".join(text.split()), label) for text, label in rows}


def test_a_doubtful_column_is_asked_for_and_never_guessed(read):
    rows = "".join(f'"{t}",{c},{"ab"[n // 10]}\n' for n, (t, c) in enumerate(ROWS))
    content = "said,manner,shelf\n" + rows
    with pytest.raises(InputError, match="--label-column, one of: manner, as in “calm”; shelf"):
        read(content)
    assert read(content, ask=lambda role, columns: "Manner") == sorted(ROWS)
    assert read(content, label="2") == sorted(ROWS)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"text,label\nfine,a\nno label,\n", "line 3: no label"),
        (b"text,label\nfine,a\nfine,b\nwell, well,a\n", "line 4: more cells"),
        (b'text,label\nfine,a\n"open,a\nfine,b\n', "line 3: a cell opens with a quotation mark"),
        (b'{"text": "a", "label": "b"}\n{"text": oops}\n', "line 2: not a JSON object"),
        (b"just\nwords\n", "a column of texts and a column of labels"),
        (b"", "a column of texts and a column of labels"),
        (b"text,label\ncaf\xe9,a\n", "line 2: not UTF-8"),
        ("text;label\n" + lines("{t};{c}\n") + "oops;clam\n", "line 22: the label “clam” has 1"),
    ],
)
def test_a_bad_file_names_the_row_and_the_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_labels_that_say_nothing_take_the_heads_name():
    texts = {"0": [["no"]], "1": [["yes"]]}
    assert with_telling_names(texts, "rude") == {"rude": [["yes"]], "not rude": [["no"]]}
    assert list(with_telling_names(texts | {"2": []}, "stars")) == ["stars 0", "stars 1", "stars 2"]


def test_a_sample_comes_from_all_of_a_sorted_file():
    (drawn,) = sampled({"a": [list(range(1000))]}, 50)["a"]
    assert len(set(drawn)) == 50 and min(drawn) < 200 and max(drawn) > 800
