import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from p2s.errors import CloudError
from p2s.pointcloud.read import read_cloud

TWO = [[1234.5, -2, 3.25], [4, 5.5, 6]]


def read(folder, text, name="cloud.txt"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_cloud(folder / name)


@settings(max_examples=400)
@given(
    seed=st.integers(0, 2**32),
    count=st.sampled_from([1, 2, 5, 60]),
    dialect=st.sampled_from(
        [(d, ".") for d in (",", ", ", " , ", ";", "\t", " ", "   ", "|")]
        + [(d, ",") for d in (";", "; ", "\t", " ")]
    ),
    order=st.none() | st.permutations(["x", "y", "z", "intensity", "id"]),
    spell=st.sampled_from([str, str.upper, "{} (m)".format]),
    title=st.sampled_from(["", "Scan of hall 3\n", "# 1 2 3\n// by, me\n", "Site: north\n\n"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    flags=st.sets(st.sampled_from(["bom", "count", "blanks", "quotes", "trailing", "unended"])),
)
def test_any_spelling_gives_the_same_points(
    tmp_path_factory, seed, count, dialect, order, spell, title, newline, flags
):
    delimiter, decimal = dialect
    points = (np.random.default_rng(seed).normal(size=(count, 3)) * 50).round(4)
    columns = dict(zip("xyz", points.T.tolist(), strict=True))
    columns |= {"intensity": [7] * count, "id": [f"P{n}" for n in range(count)]}
    table = [list(map(spell, order))] if order else []
    for row in zip(*(columns[name] for name in order or "xyz"), strict=True):
        table.append([str(value).replace(".", decimal) for value in row])
    quote = '"{}"'.format if "quotes" in flags else str
    lines = [delimiter.join(map(quote, row)) + delimiter * ("trailing" in flags) for row in table]
    if "blanks" in flags:
        lines[-1:-1] = ["", delimiter * 2]
    text = "\ufeff" * ("bom" in flags) + title + f"{count}\n" * ("count" in flags)
    text += "\n".join(lines) + "\n" * ("unended" not in flags)
    cloud = read(tmp_path_factory.mktemp("text"), text.replace("\n", newline))
    assert_array_equal(cloud.points, points)
    assert cloud.dropped == 0


@pytest.mark.parametrize(
    "text",
    [
        '"1234,5","-2","3,25"\n"4","5,5","6"\n',
        'x,y,z\n"1,234.5",-2,3.25\n4,5.5,6\n',
        "1.234,5;-2;3,25\n4;5,5;6\n",
        "x,y,z\n1 234.5,−2,3.25\n4,5.5,6\n",
        ",x,y,z\n0,1234.5,-2,3.25\n1,4,5.5,6\n",
        "0,1,2\n1234.5,-2.0,3.25\n4,5.5,6\n",
        "0 1 2\n1234.5 -2.0 3.25\n4 5.5 6\n",
        ",0,1,2\n7,1234.5,-2.0,3.25\n3,4,5.5,6\n",
        "\t0\t1\t2\n0\t1234.5\t-2.0\t3.25\n1\t4\t5.5\t6\n",
        ";0;1;2\n0;1234,5;-2,0;3,25\n1;4;5,5;6\n",
        '"","V1","V2","V3"\n"1",1234.5,-2,3.25\n"2",4,5.5,6\n',
        "%time,field.x,field.y,field.z\n16e17,1234.5,-2,3.25\n17e17,4,5.5,6\n",
        "Points_m_XYZ:0,Points_m_XYZ:1,Points_m_XYZ:2,i\n1234.5,-2,3.25,9\n4,5.5,6,9\n",
        "Origin,10,20\nx,y,z\n1234.5,-2,3.25\n4,5.5,6\n",
        "Point,Northing,Easting,Elevation,Code\n1,-2,1234.5,3.25,old tree\n2,5.5,4,6,\n",
        '"Points:0","Points:1","Points:2"\n1.2345e3,-2,3.25\n+4,5.5,6.\n',
        "Z;Y;X\nm;m;m\n3.25;-2;1234.5\n6;5.5;4\n",
        "# z, y, x\n3.25 -2 1234.5\n6 5.5 4 # checked\n",
        "sep=;\nx;y;z\n1234,5;-2;3,25\nx;y;z\n4;5,5;6\n",
        "x y z\n1234.5\t-2 3.25\n 4 5.5\t6\n",
        "A 1234.5 -2 3.25\nB 4 5.5 6\n",
        "Höhe über Null\nx,y,z\n1234.5,-2,3.25\n4,5.5,6\n".encode("cp1252"),
    ],
)
def test_exports_of_other_tools(tmp_path, text):
    assert_array_equal(read(tmp_path, text).points, TWO)


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "#N/A", "#DIV/0!", "-nan(ind)", "1.#QNAN"])
@pytest.mark.parametrize("row", [0, 1])
@pytest.mark.parametrize("axis", [0, 2])
def test_a_missing_value_drops_its_point_and_keeps_its_row(tmp_path, cell, row, axis):
    lines = ["1234.5,-2,3.25", "4,5.5,6"]
    lines.insert(row, ",".join(cell if n == axis else "1.5" for n in range(3)))
    cloud = read(tmp_path, "x,y,z\n" + "\n".join(lines))
    assert_array_equal(cloud.points, TWO)
    assert list(np.flatnonzero(~cloud.kept)) == [row]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\n1.5,2\n3,4\n", "line 2 has 2 columns of numbers"),
        ("x,y,z\n1,5,2,5,3,5\n", "line 1 names 3 columns.*decimal commas"),
        ("1,5;2;3\n4.5;5;6\n", "line 1 has '1,5' and line 2 has '4.5'"),
        ('"1,234",567,890\n"2,345",678,901\n', "line 1.*decimals or thousands"),
        ("1 oops 3\n4 5 6\n7 8 9\n", "line 1 has 'oops'"),
        ("1 2 3\n" * 300_000 + "4 5\n", "line 300001 has 2 columns"),
        ("1 2 3\n4 5 6 7\n1 2 3\n", "line 2 has 4 columns"),
        ("x y z t\n1 2 3 4\n1 2 3 4\n2 3 4\n", "line 4 has 3 columns"),
        ("id,x,y\n1,2,3\n", "line 1 .* not z"),
        ("lat,lon,alt\n47.1,8.2,400\n", "degrees"),
        ("".join(f"{n},1.5,2.5,3.5\n" for n in range(9)), "line 1 .*point number"),
        ("".join(f"{n * 7 % 9},1.5,2.5,3.5\n" for n in range(9)), "line 1 .*point number"),
        ("".join(f"160000000{n}.25 1.5 2.5 3.5\n" for n in range(9)), "line 1 .*a time"),
        ("0,1,2\n5,41,39\n", "line 1 may be a point"),
        (("1.5 " * 99 + "\n") * 3, "line 1 has 99 numbers"),
        (("1.5 " * 99_999 + "\n") * 3, "line 1 has over 65,536 characters"),
        ("# lat,lon,alt\n47.1,8.2,400\n", "degrees"),
        ("3\n1 2 3\n4 5 6\n", "declares 3 points on line 1 and holds 2"),
        ("x,y,z\n", "no points"),
        ("1 2 3\n".encode("utf-16"), "save it as UTF-8"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_an_ambiguous_file_names_the_cause_and_the_line(tmp_path, text, message):
    with pytest.raises(CloudError, match=rf"cloud\.txt: .*{message}"):
        read(tmp_path, text)


@pytest.mark.parametrize(("header", "base"), [(" x y z", 0), ('"x" "y" "z"', 1), (" 0 1 2", 0)])
def test_row_numbers_that_the_header_leaves_out(tmp_path, header, base):
    lines = "".join(f"{n + base} 1.5 2.5 3.5\n" for n in range(5))
    assert_array_equal(read(tmp_path, f"{header}\n{lines}").points, [[1.5, 2.5, 3.5]] * 5)


def test_a_sorted_cloud_and_a_grid_keep_their_first_column(tmp_path):
    table = np.sort(np.random.default_rng(0).random((50, 4)), axis=0)
    for x in (table[:, 0], np.arange(50) // 5):
        np.savetxt(tmp_path / "a.txt", np.column_stack([x, table[:, 1:]]))
        assert_array_equal(read_cloud(tmp_path / "a.txt").points[:, 0], x)


def test_a_pts_file_of_several_scans(tmp_path):
    cloud = read(tmp_path, "1\n1234.5 -2 3.25 9 255 0 51\n1\n4 5.5 6 9 255 0 51\n", "two.pts")
    assert_array_equal(cloud.points, TWO)
    assert_allclose(cloud.features["colour"], [[1, 0, 0.2]] * 2)


@pytest.mark.parametrize("rest", ["0 0.6 0.8 255 0 51", "255 0 51 0 0.6 0.8"])
def test_unnamed_normals_and_colours_in_either_order(tmp_path, rest):
    features = read(tmp_path, f"1.5 2 3 {rest}\n").features
    assert_allclose(features["normals"], [[0, 0.6, 0.8]])
    assert_allclose(features["colour"], [[1, 0, 0.2]])
