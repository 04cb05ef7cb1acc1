import pytest

from edgesel.core.errors import InputError
from edgesel.data.reading import open_data
from tests.data.samples import fill

FLAGS = [[1, 0], [1, 1], [0, 0]]
SIZES = [[1.5, 2], [0.25, -3], [4, 5]]
NAMES = {"class_names": ["dent", "rust"]}


def read(root, table, mark=",", **options):
    """Three train images, from a table whose lines are parted by slashes."""
    head, *rows = table.split("/")
    lines = [("path", "split", head), *((f"pics/{n}.png", "train", row) for n, row in enumerate(rows))]
    lines.append(("pics/3.png", "val", rows[0]))
    (fill(root, {"pics": 4}) / "set.csv").write_text("\n".join(map(mark.join, lines)))
    return open_data(root / "set.csv", **options)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("dent,rust/1,0/1,1/0,0", {}),
        ("dent,rust/TRUE,false/yes,Yes/no,0.0", {}),
        ("rust,dent/0,1/1,1/0,0", NAMES),
        ("Rust,DENT/0,1/1,1/0,0", NAMES),
        ("dent,rust,remarks/1,0,/1,1,see log/0,0,", {"classes": 2}),
        ("image_id,dent,rust/17,1,0/4,1,1/9,0,0", {}),
        ("dent,blurred,rust/1,1,0/1,0,1/0,1,0", NAMES),
        ("by,dent,rust,width/al,1,0,640/bo,1,1,320/cy,0,0,640", {"classes": 2}),
        ("tags/dent/rust;dent/", NAMES),
        ("label/dent/dent rust/", NAMES),
        ("label/dent/dent rust/", {"task": "multilabel"}),
        ("""label/['dent']/"['dent', 'rust']"/[]""", {"task": "multilabel"}),
    ],
)
def test_multi_label_tables(tmp_path, table, options):
    data = read(tmp_path, table, **options)
    assert (data.kind, data.class_names, data.train.values.tolist()) == (
        "multilabel",
        ["dent", "rust"],
        FLAGS,
    )


@pytest.mark.parametrize(
    ("table", "mark", "names"),
    [
        ("w,h/1.5,2/.25,-3/4,5e0", ",", ["w", "h"]),
        ("w;h/1,5;2/0,250;-3/4;5", ";", ["w", "h"]),
        ("x,y/1.5,2/0.25,-3/4,5", ",", ["x", "y"]),
    ],
)
def test_regression_tables(tmp_path, table, mark, names):
    data = read(tmp_path, table, mark)
    assert (data.kind, data.class_names, data.train.values.tolist()) == ("regression", names, SIZES)


def test_a_row_of_units_is_not_the_header(tmp_path):
    text = "path,h,w\n-,mm,px\npics/0.png,1.5,2\npics/1.png,1.5,2"
    (fill(tmp_path, {"pics": 2}) / "set.csv").write_text(text)
    assert open_data(tmp_path / "set.csv", class_names=["w", "h"]).val.values.tolist() == [[2, 1.5]]


def test_tags_may_be_numbers_or_hold_spaces(tmp_path):
    data = read(tmp_path, "target/0/0 1/", task="multilabel", classes=3)
    assert data.train.values.tolist() == [[*row, 0] for row in FLAGS]
    data = read(tmp_path, "tags/a dent/a dent|old rust/", task="multilabel")
    assert (data.class_names, data.train.values.tolist()) == (["a dent", "old rust"], FLAGS)


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ("rust,dent/0,1/1,0/0,1", NAMES),
        ("label,w,h/0,1.5,2/1,3,4/0,5,6", {"classes": 2}),
        ("kind,w,h/dent,1.5,2/rust,3,4/dent,5,6", NAMES),
    ],
)
def test_one_hot_columns_and_a_label_column_are_classes(tmp_path, table, options):
    data = read(tmp_path, table, **options)
    assert (data.kind, data.train.labels.tolist()) == ("classes", [0, 1, 0])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("dent,rust/1,0/1,/0,0", {}, "line 3: no label under rust"),
        ("dent,rust/1,0/1,?/0,0", {}, r"line 3: '\?' under rust is no number"),
        ("dent,crack/1,0/1,1/0,0", NAMES, "no output named crack"),
        ("w,h/(1.5),2/(2),3/4,5", {}, r"line 2: '\(1.5\)' under w is no number"),
        ("dent,dent/1,0/1,1/0,0", {}, "headed dent"),
        ("tags/dent/dent;rust/dent;rsut", NAMES, "line 4: 'rsut' is none of the labels"),
        ("tags/dent/dent;rust/rust", {"classes": 2}, "--task multilabel"),
        ("label/dent//rust", NAMES, "line 3: no label"),
        ("kind,w,h/a,1.5,2/b,3,4/a,5,6", {"classes": 2}, "any of kind, w, h could be"),
        ('area/987/"1,234"/"2,500"', {"classes": 1}, "line 3: the comma of '1,234'"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, table, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, table, **options)
