import datetime

import numpy as np
import openpyxl
import pytest

import forward
import inverse

READINGS = [
    ["Run of 3 May"],
    [],
    [None, "Name", "Value", "SD"],
    [None, 101, 1.234, 0.1],
    [None, "b, c", "=1/0", 0.1],
    [None, "d", -2e-7, 0.1],
]


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        book = openpyxl.Workbook()
        book.active.append(["Notes, with no number"])
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            for row in rows:
                sheet.append(row)
        book.save(path := tmp_path / "Book.XLSX")
        return path

    return write


def test_observations_on_the_one_sheet_with_numbers(workbook):
    data = inverse.Observations.read(workbook(readings=READINGS))
    assert dict(zip(data.names, data.values, strict=True)) == {"101": 1.234, "d": -2e-7}


def test_several_sheets_are_a_question(workbook):
    path = workbook(may=READINGS, june=[["name", "value"], ["a", 5]])
    with pytest.raises(ValueError, match=r"several sheets \('may', 'june'\).*Book.XLSX#may"):
        inverse.Observations.read(path)
    assert inverse.Observations.read(f"{path}#june", noise=1).values == [5]
    with pytest.raises(ValueError, match="Did you mean 'june'"):
        inverse.Observations.read(f"{path}#juni")


def test_gauges_with_real_dates_or_with_dates_and_times_apart(workbook):
    start = datetime.datetime(2024, 3, 1, 23)
    moments = [start + datetime.timedelta(hours=h, milliseconds=-3) for h in range(3)]
    together = [["time", "Wesel [m]"], *([at, 1.5 + h] for h, at in enumerate(moments))]
    whole = [start + datetime.timedelta(hours=h) for h in range(3)]
    apart = [
        ["date", "time", "Wesel [m]"],
        *([at.date(), at.time(), 1.5 + h] for h, at in enumerate(whole)),
    ]
    for rows in (together, apart):
        series = inverse.GaugeSeries.read(workbook(levels=rows), zone="UTC")
        np.testing.assert_array_equal(series.seconds("2024-03-01 23:00Z"), [0, 3600, 7200])
        np.testing.assert_array_equal(series.frame["Wesel"], [1.5, 2.5, 3.5])


def test_a_parameter_table(workbook, tmp_path):
    for run in (7, 12):
        np.save(tmp_path / f"{run}.npy", np.full(3, float(run)))
    runs = forward.Snapshots.read(
        tmp_path, workbook(design=[["Run", "k"], [12, 0.5], [7, 2]]), fields="u"
    )
    assert dict(zip(runs.fields["u"][:, 0], runs.parameters["k"], strict=True)) == {7: 2, 12: 0.5}


@pytest.mark.parametrize(
    ("name", "message"), [("a.xlsx", "cannot be read"), ("a.xls", "save it as .xlsx")]
)
def test_what_is_no_workbook_is_named(tmp_path, name, message):
    (tmp_path / name).write_text("name,value\na,1\n")
    with pytest.raises(ValueError, match=message):
        inverse.Observations.read(tmp_path / name, noise=1)
