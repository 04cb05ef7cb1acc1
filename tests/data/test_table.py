import numpy as np
import pytest

from edgesel.core.errors import InputError
from edgesel.data.reading import open_data
from tests.data.samples import RAW, fill, names_of, noise, save

CLEAN = "path,label,split\npics/0.png,dog,train\npics/1.png,café,train\npics/2.png,dog,val\n"
BODY = CLEAN.partition("\n")[2]


def read(root, text, encoding="utf-8", **options):
    (fill(root, {"pics": 4}) / "set.csv").write_bytes(text.encode(encoding))
    return open_data(root / "set.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        BODY,
        "\ufeff" + CLEAN.replace(",", ";").replace("\n", "\r\n").replace("/", "\\"),
        "Photos, March;;\n;;\n" + CLEAN.replace(",", ";").replace("\n", "\n;;\n"),
        "My photos\n" + BODY,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", ",,\n"),
        '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
        ",Set,Class,File,By\n0,Train,dog,pics/0.png,a\n1,train,café,pics/1.png,b\n2,valid,dog,pics/2.png,c",
    ],
)
def test_a_spreadsheets_csv_gives_the_clean_result(tmp_path, text):
    data = read(tmp_path, text)
    assert (data.class_names, data.train.labels.tolist(), data.val.labels.tolist()) == (
        ["café", "dog"],
        [1, 0],
        [1],
    )
    assert names_of(data.train, tmp_path) == ["pics/0.png", "pics/1.png"]


def test_numbers_are_class_numbers(tmp_path):
    data = read(tmp_path, CLEAN.replace("dog", "10.0").replace("café", "2"), classes=11)
    assert data.train.labels.tolist() == [10, 2]


def test_a_column_of_paths_is_unlabelled(tmp_path):
    data = read(tmp_path, "file\npics/0.png\npics/1.png\npics/2.png\n")
    assert (data.kind, len(data.train), len(data.val)) == ("unlabelled", 2, 1)


def test_a_column_of_masks(tmp_path):
    mask = noise(0, (8, 10)) % 3
    save(tmp_path / "m.png", mask)
    data = read(tmp_path, "mask,image\nm.png,pics/0.png\nm.png,pics/1.png\n")
    np.testing.assert_array_equal(data.val.targets(np.array([0]), RAW)[0], mask)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.png", "9.png"), r"line 3: there is no file .*9\.png"),
        (CLEAN.replace("café", ""), "line 3: no label"),
        (CLEAN.replace("café", "Dog"), "line 3: 'Dog' is 'dog' elsewhere"),
        (CLEAN.replace("val", "holdout"), "line 4: 'holdout' is no split"),
        ("path,kind,colour\npics/0.png,a,b\n", "any of kind, colour could be the labels"),
        (CLEAN.replace("café", "#N/A"), "line 3: '#N/A' is no class"),
        (CLEAN.replace("café", "0.7"), "line 3: '0.7' is no class"),
        ("pics/0.png,1\n" * 5 + "pics/1.png,one", "line 6: 'one' is no class"),
        ("path,label\npics/0.png,\n", "line 2: no label"),
        ("id,label\n1,2\n", "names no image file"),
    ],
)
def test_ambiguity_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_another_encoding_is_refused_with_the_cure(tmp_path):
    with pytest.raises(InputError, match="Save it as CSV UTF-8"):
        read(tmp_path, CLEAN, "cp1252")
