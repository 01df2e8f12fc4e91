"""A table as people really save it gives the dataset of a clean one, or a message."""

import pickle

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from rlkit import Dataset
from rlkit.descriptions.limits import LIMITS
from rlkit.errors import InputError

COLUMNS = {"observations": ("stock", "größe"), "actions": "order", "reward": "profit"}
COLUMNS |= {"episode": "day", "time": "hour"}
HEADER = ["day", "hour", "stock", "größe", "order", "profit"]
ROWS = [
    [9, 8, 1200.5, 1, 0.5, -1.25],
    [9, 9, 7, 2, 1.5, 2],
    [9, 10, 6, 3, 2.5, 3],
    [13, 8, 5, 4, 3.5, 4],
    [13, 9, 4, 5, 0.75, 5.5],
]
FRAME = pd.DataFrame(ROWS, columns=HEADER)
CLEAN = FRAME.to_csv(index=False, lineterminator="\n")
LINES = CLEAN.splitlines()
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="logs.csv", **changes):
        if isinstance(content, pd.DataFrame):
            return Dataset.from_table(content, **COLUMNS | changes)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return Dataset.from_table(tmp_path / name, **COLUMNS | changes)

    return read


def csv(**columns):
    return FRAME.assign(**columns).to_csv(index=False)


def assert_is_clean(data):
    rows = data.rows
    assert rows.observation.tolist() == [row[2:4] for row in ROWS]
    assert rows.action.tolist() == [row[4:5] for row in ROWS]
    assert data.returns.tolist() == [3.75, 9.5] and data.lengths.tolist() == [3, 2]
    assert rows.is_transition.tolist() == [True, True, False, True, False]
    assert data.action_space == spaces.Box(0.5, 3.5, (1,))


SAVED = {
    "clean": CLEAN,
    "semicolons and decimal commas": GERMAN,
    "groups of thousands": GERMAN.replace("1200,5", "1.200,5"),
    "quoted groups": CLEAN.replace("1200.5", '"1,200.5"'),
    "tabs and a typeset minus": CLEAN.replace(",", "\t").replace("-", "\u2212"),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": GERMAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "a title": 'Stock, by "day"\n\nexported today;;\n' + GERMAN,
    "empty rows": "\n".join([*LINES[:2], "", ",,,,,", " ", *LINES[2:], ",,", "", ""]),
    "another case, and spaces": CLEAN.replace("stock", " Stock").replace(",", ", "),
    "shuffled": "\n".join([LINES[0], *(LINES[i] for i in (5, 2, 4, 3, 1))]),
    "other columns": csv(note=["a,b", "two\nlines", "#N/A", "", "x"]),
    "iso dates": csv(day=["2030-01-09"] * 3 + ["2030-01-13"] * 2),
    "day first": csv(day=["30/01/2030"] * 3 + ["01/02/2030"] * 2),
    "month first": csv(day=["9/30/30"] * 3 + ["10/1/30"] * 2),
    "either first, in one order": csv(day=["01/03/2030"] * 3 + ["02/03/2030"] * 2),
    "named episodes": csv(day=["east"] * 3 + ["west"] * 2),
    "clock times": csv(hour=["8:00", "9:00", "10:00", "8:00", "9:00"]),
    "am and pm": csv(hour=["11:00 AM", "12:00 PM", "1:00 PM", "8:00 AM", "9:00 AM"]),
    "timestamps": csv(hour=[f"01.02.2030 {x:02}:00" for x in FRAME.hour]),
    "summer time": csv(
        hour=[
            f"2030-03-31T0{x}:00" for x in ("0:00+01", "1:00+01", "3:00+02", "5:00+02", "6:00+02")
        ]
    ),
    "a wrapped header": csv(**{"note\n(x)": 1}),
    "a separator after each row": "\n".join([LINES[0], *(line + "," for line in LINES[1:])]),
    "quoted names after spaces": CLEAN.replace(",stock", ', "stock"'),
    "from midnight on": csv(hour=[f"3/13/2030 {x}:00:00 AM" for x in (12, 1, 2, 8, 9)]),
    "past 24:00": csv(hour=["23:00", "24:00", "25:00", "8:00", "9:00"]),
    "durations": csv(hour=pd.to_timedelta(FRAME.hour, unit="h")),
    "milliseconds": csv(hour=[f"2030-03-13 08:00:00,{x}00" for x in (1, 2, 3, 1, 2)]),
    "binary ids": FRAME.assign(day=[b"\x80"] * 3 + [b"\xfe"] * 2),
    "arrow's times": FRAME.assign(hour=pd.to_datetime(FRAME.hour, unit="h")).astype(
        {"hour": "timestamp[ns][pyarrow]"}
    ),
    "a frame": FRAME,
    "a frame with an index": FRAME.set_index(["day", "hour"]),
    "a frame of objects": FRAME.astype(object),
    "a frame with times": FRAME.assign(hour=pd.to_datetime(FRAME.hour, unit="h")),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_as_it_is_really_saved_gives_the_clean_dataset(name, read):
    assert_is_clean(read(SAVED[name]))


def test_parquet_gives_the_clean_dataset_and_so_does_a_pickle(read):
    data = read(FRAME.astype({"day": "category"}).to_parquet(), "logs.parquet")
    assert_is_clean(data)
    assert data.logs is data.logs
    assert "logs" not in vars(pickle.loads(pickle.dumps(data)))


def test_interleaved_episodes_without_a_time_keep_the_files_order(read):
    assert_is_clean(read("\n".join(LINES[i] for i in (0, 4, 1, 2, 5, 3)), time=None))


def test_odd_names_are_only_names(read, tmp_path):
    (tmp_path / "other.csv").write_text("not a table")
    name = 'x"; DROP {}'
    text = FRAME.rename(columns={"profit": name}).to_csv(index=False)
    assert_is_clean(read(text, "*.csv", reward=name))


REFUSED = {
    "a row of totals": (CLEAN + "Total,,1222.5,15,8.75,13.25", "line 7, column 'hour'.*empty"),
    "a full row of totals": (
        CLEAN + "Total,44,1222.5,15,8.75,13.25",
        "line 7, column 'day'.*totals",
    ),
    "totals without a label": (CLEAN + "53,44,1222.5,15,8.75,13.25", "line 7.*total or the mean"),
    "totals on top": (
        CLEAN.replace("profit\n", "profit\n53,44,1222.5,15,8.75,13.25\n"),
        "line 2.*total",
    ),
    "means": (CLEAN + "10.6,8.8,244.5,3,1.75,2.65", "line 7.*the mean of the other rows"),
    "a subtotal": (csv(day=["a", "a", "a Total", "b", "b"]), "line 4, column 'day'.*totals"),
    "a word among days": (csv(day=[1, 2, 3, 4, "Gesamt"]), "line 6, column 'day': 'Gesamt'"),
    "no episode": (csv(day=["a", "a", "#N/A", "b", "b"]), "line 4.*names no episode"),
    "midnight": (csv(day=1, hour=["22:00", "23:00", "0:00", "1:00", "2:00"]), "line 4.*midnight"),
    "midnight beside an episode of more than a day": (
        pd.concat([FRAME] * 2).assign(
            day=[1] * 5 + [2] * 5,
            hour=[
                "22:00",
                "23:00",
                "0:00",
                "1:00",
                "2:00",
                "20:30",
                "22:30",
                "0:30",
                "21:00",
                "23:00",
            ],
        ),
        "row 2.*midnight",
    ),
    "units": (
        pd.concat([FRAME] * 5).assign(day=range(25), order=[f"{x} kW" for x in range(25)]),
        "row 0, column 'order': '0 kW' is no number",
    ),
    "a missing cell": ("title\n\n" + CLEAN.replace(",7.0,", ",,"), "line 5, column 'stock'.*empty"),
    "after empty rows": (CLEAN.replace("9,9,7.0", "\n,,\n9,9,?"), "line 5, column 'stock'.*'\\?'"),
    "#N/A": (CLEAN.replace("1.5", "#N/A"), "line 3, column 'order': '#N/A' is no number"),
    "nan": (csv(profit=["1", "2", "nan", "4", "5"]), "line 4, column 'profit'"),
    "too large": (csv(profit=[1, 2, 1e39, 4, 5]), "line 4.*not finite"),
    "two decimal marks": (
        GERMAN.replace("5,5", "5.5"),
        "line 6.*'5.5' is no number with a decimal comma",
    ),
    "a repeated time": (csv(hour=[8, 9, 8, 8, 9]), "line 4, column 'hour'.*already, in line 2"),
    "an odd time": (csv(hour=[8, 9, "noon", 8, 9]), "line 4, column 'hour': 'noon'"),
    "an unquoted comma": (CLEAN.replace("1.5", "1,5"), "line 3 has 7 cells, and the header has 6"),
    "a repeated header": (CLEAN + CLEAN, "line 7, column 'day'"),
    "day or month": (
        csv(hour=["01/02/2030", "02/02/2030", "01/03/2030", "01/02/2030", "02/02/2030"]),
        "column 'hour'.*the day may come first or the month",
    ),
    "a misspelt column": (CLEAN.replace("profit", "profits"), "no column 'profit'.*'profits'"),
    "two of one name": (csv(Stock=1).replace("Stock", "stock"), "2 columns named 'stock'"),
    "no rows": (LINES[0] + "\n\n", "no rows"),
    "nothing": ("", "no column"),
    "a frame's hole": (FRAME.assign(stock=[1, 2, None, 4, 5]), "row 2, column 'stock'.*empty"),
    "a frame's infinity": (FRAME.assign(stock=[1, 2, np.inf, 4, 5]), "row 2.*not finite"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_fault_is_named_with_its_line_and_its_column(name, read):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["stock", "Stock"])
def test_a_column_plays_one_role_but_may_be_the_time_too(name, read):
    with pytest.raises(InputError, match=f"'{name}' is named twice"):
        read(CLEAN, reward=name)
    assert read(CLEAN, observations="hour").rows.observation.ravel().tolist() == [8, 9, 10, 8, 9]


def test_a_mark_that_may_be_either_is_refused_unless_it_is_given(read):
    text = "day;hour;stock;größe;order;profit\n1;1;1.200;1;1;1\n1;2;900;1;1;1"
    with pytest.raises(InputError, match=r"line 2, column 'stock'.*decimals or thousands"):
        read(text)
    assert read(text, decimal=",").rows.observation[0, 0] == 1200
    assert read(text.replace(";", ",")).rows.observation[0, 0] == np.float32(1.2)


def test_quoted_commas_that_may_be_either_mark_are_refused(read):
    with pytest.raises(InputError, match="decimals or thousands"):
        read(csv(stock="2,563", order=1, profit=1))


@pytest.mark.parametrize(
    ("word", "encoding"), [("arrêt", None), ("5 °C €", None), ("стоп", "cp1251")]
)
def test_the_letters_of_a_windows_file_are_kept(word, encoding, read):
    text = csv(order=word).replace("größe", "size")
    data = read(text.encode(encoding or "cp1252"), observations="size", encoding=encoding)
    assert data.words == {"order": [word]}


def test_true_and_false_are_numbers_and_no_words(read):
    data = read(csv(order=[True, False, True, True, False], stock=["ON"] * 4 + ["off"]))
    assert data.words == {} and data.rows.action.tolist() == [1, 0, 1, 1, 0]
    assert data.rows.observation[:, 0].tolist() == [1, 1, 1, 1, 0]


def test_the_rows_around_a_gap_are_not_joined(read):
    with pytest.warns(UserWarning, match="1 gaps, the first before line 4"):
        data = read(csv(hour=[8, 9, 11, 8, 9]))
    assert data.rows.is_transition.tolist() == [True, False, False, True, False]
    assert data.returns.tolist() == [3.75, 9.5]


def test_a_last_row_is_a_transition_only_if_it_terminated(read):
    data = read(csv(end=["FALSE", "no", "TRUE", "false", "false"]), terminated="end")
    assert data.rows.is_transition.tolist() == [True, True, True, True, False]
    whole = read(csv(end=[0, 1, 0, 0, 0]), terminated="end", episode=None, time=None)
    assert whole.returns.tolist() == [0.75, 12.5]
    with pytest.raises(InputError, match=r"line 3, column 'end'.*terminates here, but goes on"):
        read(csv(end=[0, 1, 0, 0, 0]), terminated="end")


def test_words_are_choices_in_any_letter_case(read):
    text = csv(order=["idle", "Charge", "idle ", "charge", "charge"])
    data = read(text)
    assert data.words == {"order": ["charge", "idle"]} and data.action_space == spaces.Discrete(2)
    assert data.rows.action.tolist() == [1, 0, 1, 0, 0]
    assert read(text, words=["idle", "sell", "charge"]).rows.action.tolist() == [0, 2, 0, 2, 2]
    with pytest.raises(InputError, match=r"line 3.*'Charge' is none of the words"):
        read(text, words=["idle", "sell"])
    with pytest.raises(InputError, match=r"line 4.*'#N/A' is no action"):
        read(text.replace("idle ", "#N/A"))


@pytest.mark.parametrize(
    ("columns", "space"),
    [
        ({"order": [1, 3, 2, 1, 1]}, spaces.Discrete(3, start=1)),
        ({"order": [0, 500, 2, 1, 1]}, spaces.Box(0, 500, (1,), np.int64)),
        (
            {"b": FRAME.order * 2.5, "order": FRAME.order},
            spaces.Box(np.float32([1.25, 0.5]), np.float32([8.75, 3.5])),
        ),
        (
            {"mode": list("ababa"), "order": FRAME.order},
            spaces.Dict(mode=spaces.Discrete(2), order=spaces.Box(0.5, 3.5, ())),
        ),
    ],
)
def test_the_action_space_comes_from_the_data(columns, space, read):
    assert read(csv(**columns), actions=list(columns)).action_space == space


def test_a_given_action_space_must_hold_every_action(read):
    wide = spaces.Box(0, 9, (1,))
    assert read(CLEAN, action_space=wide).action_space == wide
    with pytest.raises(InputError, match=r"line 5, column 'order': '3\.5' is outside"):
        read(CLEAN, action_space=spaces.Box(0, 3, (1,)))
    with pytest.raises(InputError, match="a number for each of"):
        read(CLEAN, action_space=spaces.Box(0, 9, (2,)))


@pytest.mark.parametrize(
    ("limit", "name", "content"),
    [
        ("table bytes", "logs.csv", CLEAN),
        ("table cells", "logs.parquet", FRAME.to_parquet()),
        ("table cells", None, FRAME),
    ],
    ids=["csv", "parquet", "frame"],
)
def test_a_table_past_a_limit_is_refused(limit, name, content, read, monkeypatch):
    monkeypatch.setitem(LIMITS, limit, 20)
    with pytest.raises(InputError, match="the limit is 20"):
        read(content, name)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("logs.xlsx", b"PK", "save the sheet as CSV"),
        ("logs.parquet", b"text", "cannot read"),
        ("logs.csv", bytes(range(256)) * 9, "is not text"),
    ],
    ids=["workbook", "parquet", "bytes"],
)
def test_a_file_that_is_no_table_is_named(name, content, message, read):
    with pytest.raises(InputError, match=message):
        read(content, name)
