import gzip
import pickle

import pytest

from fairtrial import InputError
from fairtrial.data.readers.load import read_table
from fairtrial.data.readers.text import read_text

TEXT = "método,loss\nidéa,0.5\n"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_encodings_and_line_ends(tmp_path, encoding, line_end):
    (tmp_path / "a").write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert read_text(tmp_path / "a") == TEXT


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    "text",
    [
        "0.988",
        "0.512\n0.498\n0.505\n",
        "BMI,âge\n21.5,30\n",
        "arm,loss\n\x1b[32midea\x1b[0m,0.5\n",
        "# coding: latin-1\narm,cost\nidea,5 €\n",
        "loss,arm\n0.5,café",
        "arm,loss\n" + "adam,0.5\n" * 40_000 + "idéa €,0.4\n",
    ],
    ids=["number", "numbers", "BM", "colors", "declaration", "last byte", "late accent"],
)
def test_texts_that_mislead_a_detector(tmp_path, encoding, text):
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize("encoding", ENCODINGS[:-1])
def test_other_scripts(tmp_path, encoding):
    text = "arm,loss\nОтчёт,0.5\n模型 😀,0.4\n"  # noqa: RUF001
    (tmp_path / "a").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "a") == text


@pytest.mark.parametrize(
    ("encoding", "named"),
    [("utf-8", None), ("utf-8-sig", None), ("utf-16", "UTF-16"), ("cp1252", "Windows-1252")],
)
def test_a_note_names_any_encoding_but_utf8(tmp_path, encoding, named):
    path = tmp_path / "a"
    path.write_bytes(TEXT.encode(encoding))
    assert read_table(path).notes == ([f"{path} is read as {named}."] if named else [])


def test_gzip_is_unpacked(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(TEXT.encode()))
    assert read_text(tmp_path / "a.gz") == TEXT


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (pickle.dumps([0.5]), "pickle"),
        (bytes(range(256)), "binary"),
        (b"%PDF-1.7", "PDF"),
        (b"x" * 2000, "limit"),
        (gzip.compress(b"x" * 2000), "limit"),
        (gzip.compress(b"x" * 200)[:-9], "damaged"),
        (TEXT.encode("utf-16")[:-1], "damaged"),
    ],
    ids=range(7),
)
def test_refusals_name_the_cause(tmp_path, content, cause):
    (tmp_path / "a").write_bytes(content)
    with pytest.raises(InputError, match=f"a (is|starts) .*{cause}"):
        read_text(tmp_path / "a", max_bytes=1000)


def test_missing_file_and_folder(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_text(tmp_path / "absent")
    with pytest.raises(InputError, match="is a folder"):
        read_text(tmp_path)
