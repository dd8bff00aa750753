import json
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ghostlap.errors import GhostlapError
from ghostlap.recordings import driving_log
from ghostlap.recordings.driving_log import read_driving_log
from ghostlap.recordings.frame_names import file_name
from tests.helpers import SHARED, needs_shared

HEADER = ["center", "left", "right", "steering", "throttle", "brake", "speed"]
VALUES = [(-0.15, 1, 0, 30.19), (0, 0.25, 0, 7.05e-05), (0.45, 0, 0.5, 12.5)]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "driving_log.csv"

    def read_text(text, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return read_driving_log(path)

    return read_text


def table(values=VALUES, delimiter=",", decimal=".", folder="IMG/", quote="", header=False, end="\n"):
    rows = [
        [f"{folder}{camera}_{n}.jpg" for camera in HEADER[:3]] + [f"{v:.7G}".replace(".", decimal) for v in row]
        for n, row in enumerate(values)
    ]
    return "".join(delimiter.join(quote + c + quote for c in row) + end for row in [HEADER] * header + rows)


@needs_shared
def test_every_public_log_reads_as_expected():
    expectations = json.loads((SHARED / "logs" / "expected.json").read_text())
    assert len(expectations) > 20
    for name, expected in expectations.items():
        log = read_driving_log(SHARED / "logs" / name)
        assert (len(log.rows), log.problems) == (expected["rows"], []), name
        assert not {row.line for row in log.rows} & set(expected["non_data_lines"])
        for place in ("first", "middle", "last"):
            wanted, row = expected[place], log.rows[expected[place]["row"]]
            assert file_name(row.images[0]) == wanted["center"]
            assert row.controls == pytest.approx([wanted[key] for key in HEADER[3:]]), name


SAVED_FORMS = {
    "semicolons": table(delimiter=";", decimal=",", header=True),
    "tabs": table(delimiter="\t", decimal=","),
    "quotes": table(quote='"', decimal=",", header=True),
    "quotes and spaces": table(quote='"', delimiter=", "),
    "bom": "\ufeff" + table(header=True, end="\r\n"),
    "old mac": table(end="\r"),
    "blank rows": table(end="\n,,,,,,\n\n"),
    "title": "Steering and speed of my laps,,,\n\n" + table(header=True),
    "sep hint": "sep=;\n" + table(delimiter=";"),
    "padded": table(end=",,\n", header=True),
    "comma in folder": table(folder="C:\\Smith, J\\laps,2\\IMG\\"),
    "semicolon in folder": table(folder="/a;b;c;d/IMG/"),
    "apostrophe in folder": table(folder="/Users/O'Neil/IMG/"),
    "version 1 decimal commas": table(delimiter=", ", decimal=",", folder="/a, b/IMG/"),
    "version 2 decimal commas": table(decimal=",", folder="/a,1/IMG/"),
    "decimal commas under a header": table(decimal=",", header=True),
    "rows taken for one cell": "".join(f'"{line}";;\n' for line in table().splitlines()),
    "index column": "".join(f"{n or ''},{line}\n" for n, line in enumerate(table(header=True).splitlines())),
    "columns reversed": "".join(",".join(line.split(",")[::-1]) + "\n" for line in table(header=True).splitlines()),
    "two logs joined": table(VALUES[:1], header=True) + table(VALUES[1:], header=True),
    "a title with commas": "Lake track, keyboard steering, full speed\n" + table(),
    "hash in folder": table(folder="#2/IMG/"),
    "two-place decimal commas": table(VALUES[:2], decimal=",") + "center_2.jpg,0,45,0,00,0,50,12,50\n",
    "no final newline": table().rstrip(),
    "pasted from a chat": f"```csv\n{table()}```\n",
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_saved_form_reads_like_a_clean_log(read, form):
    log = read(SAVED_FORMS[form])
    assert ([row.controls for row in log.rows], log.problems) == (VALUES, [])
    assert [file_name(image) for image in log.rows[0].images] == ["center_0.jpg", "left_0.jpg", "right_0.jpg"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252", "utf-8-sig"])
def test_encodings(read, encoding):
    assert [row.controls for row in read(table(folder="Masaüstü\\IMG\\"), encoding).rows] == VALUES


def test_a_row_with_two_readings_is_named_and_not_guessed(read):
    log = read(table(decimal=",") + "center_9.jpg,left_9.jpg,right_9.jpg,0,1,0,0,5\n")
    assert len(log.rows) == 3
    [problem] = log.problems
    assert problem.line == 4
    assert "ambiguous: (0 1 0 0.5) or (0.1 0 0 5)" in problem.cause


@pytest.mark.parametrize(
    ("numbers", "controls"),
    [
        ("0,1,0,0,45", (0, 1, 0, 0.45)),
        ("0,0,5,0,1,25", (0, 0.5, 0, 1.25)),
        ("0,0,0,7,883469E-05", (0, 0, 0, 7.883469e-05)),
        ("0,0,0,7E-05", (0, 0, 0, 7e-05)),
    ],
)
def test_a_reading_that_the_simulator_could_not_write_is_no_rival(read, numbers, controls):
    """It never writes a speed of 45, a throttle together with a brake, or several digits before an E alone."""
    log = read(table(decimal=",") + f"center_9.jpg,left_9.jpg,right_9.jpg,{numbers}\n")
    assert (log.rows[-1].controls, log.problems) == (controls, [])


@needs_shared
@pytest.mark.parametrize("name", ["jungle", "lake_keyboard", "lake_udacity"])
def test_real_laps_with_decimal_commas_lose_no_row(read, name):
    values = [row.controls for row in read_driving_log(SHARED / "recordings" / name / "driving_log.csv").rows]
    log = read(table(values, decimal=","))
    assert np.allclose([row.controls for row in log.rows], values) and not log.problems


@pytest.mark.parametrize("decimal", ".,")
@pytest.mark.parametrize(("full_lock", "unit"), [(25, "Divide the steering by 25"), (100, "per cent")])
def test_steering_in_another_unit_is_refused_and_not_thinned_to_its_zeros(read, decimal, full_lock, unit):
    steering = [0] * 80 + [0.01, -0.02, 0.155, -0.355, 0.555, 0.005]
    with pytest.raises(GhostlapError, match=f"line 8.*degrees.*{unit}"):
        read(table([(value * full_lock, 1, 0, 30.19) for value in steering], decimal=decimal))


def test_a_log_is_refused_when_most_of_its_steering_cannot_be_read(read):
    with pytest.raises(GhostlapError, match=r"line 21: the steering '12%' is not a number. So many rows"):
        read("c.jpg,0,1,0,30\n" * 20 + "c.jpg,12%,1,0,30\n" * 5)


def test_too_many_rows_are_refused(read, monkeypatch):
    monkeypatch.setattr(driving_log, "MAX_ROWS", 3)
    assert len(read(table()).rows) == 3
    with pytest.raises(GhostlapError, match="over 3 rows"):
        read(table(VALUES * 2))


@pytest.mark.parametrize(("delimiter", "end"), [(",", ",,\n"), (";", "\n")])
def test_numbers_that_a_spreadsheet_split_are_refused(read, delimiter, end):
    with pytest.raises(GhostlapError, match=r"line 1: a spreadsheet has split"):
        read(("c.jpg,l.jpg,r.jpg,0,3,1,0,30,19" + end).replace(",", delimiter) * 3)


def test_a_header_finds_the_steering_or_says_that_it_cannot(read):
    assert read("center,steering_left,steering\na,b/c.jpg,0.3,0.1\n").rows[0].controls.steering == 0.1
    assert read("center,steering\nc.jpg,-0,15\n").rows[0].controls.steering == -0.15
    assert "cut off" in read("center,speed,steering\nc.jpg,9,-0").problems[0].cause
    with pytest.raises(GhostlapError, match="several columns"):
        read("center,steering_left,steering_right\nc.jpg,0.3,0.1\n")


def test_an_eighth_column_is_not_a_decimal_comma(read):
    log = read("c.jpg,l.jpg,r.jpg,0.5,1,0,29.5,1\nc.jpg,l.jpg,r.jpg,0,1,0,30,1\n")
    assert log.rows[1].controls == (0, 1, 0, 30)


@pytest.mark.parametrize("numbers", ["nan,1,0,3.5", "2.5,1,0,3.5", ",1,0,3.5", "0.1,1,0", "0.1,,0,3.5", "x,1,0,3.5"])
def test_a_bad_row_is_listed(read, numbers):
    log = read(f"c.jpg,l.jpg,r.jpg,{numbers}\n" + table())
    assert (len(log.rows), [problem.line for problem in log.problems]) == (3, [1])


def test_centre_only_forms(read):
    assert read("c.jpg,,,0.1,1,0,30\n").rows[0].controls == (0.1, 1, 0, 30)
    for text in ("a.jpg,0.1\nb.jpg,0.2\n", "image,steering\na.jpg,0.1\n", "a.jpg,0.1,1,0,\nb.jpg,0,1,0,\n"):
        row = read(text).rows[0]
        assert (row.images, row.controls.steering) == (("a.jpg", "", ""), 0.1)
        assert math.isnan(row.controls.speed_mph)


def test_a_models_own_steering_is_never_a_label(read):
    with pytest.raises(GhostlapError, match="model's steering"):
        read("image,speed_mph,commanded_steering\na.jpg,3,0.1\n")


def share(low):
    return st.sampled_from([0, 1, 0.1, 0.5]) | st.integers(low, 1000).map(lambda n: n / 1000)


ROWS = st.builds(
    lambda steering, pedal, speed: (steering, max(0, pedal), max(0, -pedal), speed / 100),
    share(-1000),
    share(-1000),
    st.integers(0, 3019),
)


@given(st.lists(ROWS, max_size=8), st.sampled_from([",", ", ", ";"]), st.sampled_from(".,"))
def test_a_row_is_read_rightly_or_reported(read, values, delimiter, decimal):
    values = [VALUES[0], *values]
    log = read(table(values, delimiter, decimal))
    assert len(log.rows) + len(log.problems) == len(values)
    assert all(np.allclose(row.controls, values[row.line - 1]) for row in log.rows)
    assert all("ambiguous" in problem.cause for problem in log.problems)


@given(ROWS, st.sampled_from([",", ", ", ";"]), st.sampled_from(".,"))
def test_a_cut_never_changes_the_steering(read, last, delimiter, decimal):
    text = table([*VALUES, last], delimiter, decimal)
    for cut in range(1, 25):
        log = read(text[:-cut])
        assert len(log.rows) + len(log.problems) == 4
        assert all(row.controls.steering == last[0] for row in log.rows[3:])


@given(st.text(alphabet='0123456789,;.-"\t \n\x00ejpg/', max_size=60))
def test_noise_never_crashes_the_reader(read, noise):
    assert [row.controls for row in read(table() + "a.jpg" + noise).rows[:3]] == VALUES
