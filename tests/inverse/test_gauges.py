import numpy as np
import pandas as pd
import pytest

import inverse

START = "2023-10-29 00:00Z"
BERLIN = {"zone": "Europe/Berlin"}
# Clocks in Berlin went back from 03:00 to 02:00 that night, at 01:00 UTC.
SPELLINGS = [
    ("time,A [m],B [m]\n" + "".join(f"2023-10-29T0{h}:30Z,{h},-0.5\n" for h in range(3)), {}),
    (
        "Export of 29.10.2023\r\rZeit;A;B\r;cm;cm\r29.10.2023 02:30;0;-50,0\r"
        "29.10.2023 02:30;100;-50\r\r29.10.2023 03:30;200;-50\r29.10.2023 04:30;Ice;-999999\r",
        BERLIN,
    ),
    (
        "\ufeffDate,Time,Station,Level,Unit,Flag\n10/29/2023,3:30 AM,A,2,m,ok\n"
        "10/29/2023,2:30 AM,A,1,m,\n10/29/2023,2:30 AM,a,0,m,\n10/29/2023,2:30 AM,B,-500,mm,\n"
        "10/29/2023,2:30 AM,B,-500,mm,\n10/29/2023,3:30 AM,B,-500,mm,\n",
        BERLIN,
    ),
    (
        "when (UTC)\tA\tB\n" + "".join(f"29 Oct 2023 0{h}:30\t{h}\t-.5\n" for h in range(3)),
        {"unit": "m"},
    ),
    ("t,A_m,B_m\n" + "".join(f"2023/10/29 0{h + 1}:30 UTC+1,{h},-.5\n" for h in range(3)), {}),
    (
        "# retrieved: 2023-11-01 22:10:40 EDT\nagency_cd\tsite_no\tdatetime\ttz_cd\t7_00065\t"
        "7_00065_cd\t8_00060\n5s\t15s\t20d\t6s\t14n\t10s\t14n\n"
        + "".join(
            f"USGS\t{site}\t2023-10-28 2{h}:30\tEDT\t{metres / 0.3048}\tP\t99\n"
            for h in range(3)
            for site, metres in (("A", h), ("B", -0.5))
        ),
        {},
    ),
]


@pytest.fixture
def read(tmp_path):
    def read(text, **settings):
        (tmp_path / "gauges.csv").write_bytes(text.encode())
        return inverse.GaugeSeries.read(tmp_path / "gauges.csv", **settings)

    return read


@pytest.mark.parametrize(("text", "settings"), SPELLINGS)
def test_one_flood_has_one_likelihood_however_it_is_written(read, text, settings):
    data = read(text, **settings).observations(START, sd=0.1, memory=3600)
    assert data.names == tuple(f"{g}@{t}" for t in (1800, 5400, 9000) for g in "AB")
    np.testing.assert_allclose(data.values, [0, -0.5, 1, -0.5, 2, -0.5], atol=1e-12)
    lags = abs(np.subtract.outer(range(3), range(3)))
    covariance = np.kron(0.01 * np.exp(-lags), np.eye(2))
    squares = data.likelihood.residuals(data.values, np.zeros((1, 6)), {}) ** 2
    assert squares.sum() == pytest.approx(data.values @ np.linalg.solve(covariance, data.values))


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("t,A\n2023-01-01 00:00Z,1", {}, "does not state its unit"),
        ("t,A (ft/s)\n2023-01-01 00:00Z,1", {}, "does not state its unit"),
        ("t,A (ft)\n2023-01-01 00:00Z,1", {"unit": "m"}, "says otherwise"),
        ("t,A_m\n2023-01-01 00:00,1", {}, "line 2.*has no time zone"),
        ("t,A_m\n01/02/2023 00:00,1", BERLIN, "Pass dayfirst"),
        ("t,A_m\n2023-03-26 02:30,1", BERLIN, "skipped"),
        ("t,A_m\n2023-10-29 02:30,1", BERLIN, "came twice"),
        ("t,A_m\n2023-01-01 00:00,1\n2023-01-01 00:00,2", BERLIN, "line 3 gives 'A' a second"),
        ("t,A_m\n2023-01-01 00:00,1\nlater,2", BERLIN, "line 3 has no date"),
        ("t,A_m\n2023-01-01 00:00,1,5", BERLIN, "more cells than the header"),
        ("t,site,a,b\n2023-01-01 00:00,A,1,2", BERLIN, "choose one with column="),
        ("t,A_m\n2023-01-01 00:00 XYZ,1", {}, "is not a time"),
        ("name,value\nA,1", {}, "no column of dates"),
    ],
)
def test_what_is_ambiguous_is_refused(read, text, settings, message):
    with pytest.raises(ValueError, match=message):
        read(text, **settings)


def test_discharge_makes_a_hydrograph_and_a_datum_makes_a_level(read):
    text = SPELLINGS[-1][0]
    inflow = read(text, column="8_00060").hydrograph("A", START)
    np.testing.assert_allclose(
        [inflow.times, inflow.values], [[1800, 5400, 9000], [2.80337] * 3], 1e-5
    )
    assert read(text, datums={"B": 100}).frame["B"].tolist() == pytest.approx([99.5] * 3)
    with pytest.raises(ValueError, match="has no time zone"):
        read(text).seconds("2023-10-29")


@pytest.mark.parametrize(
    ("file", "settings", "count", "first", "value"),
    [
        ("03290500_uv.txt", {}, 759, "2013-06-25 04:00Z", 9.74 * 0.3048),
        ("20231023_017.csv", {"zone": "+01:00"}, 5, "2021-12-31 23:00Z", 0.43),
        ("RDB1Example.txt", {"zone": "UTC"}, 31, "2012-09-01 00:00Z", 191 * 0.3048**3),
        ("usgs_gage_height_TRTS_20100810_instantaneous.csv", {}, 96, "2010-08-10 08:00Z", 2.731008),
        ("waterservices_peaks.txt", {"zone": "UTC"}, 19, "2000-03-22 00:00Z", 11.9 * 0.3048),
    ],
)
def test_agencies_files(shared_data, file, settings, count, first, value):
    frame = inverse.GaugeSeries.read(shared_data / "formats" / "gauges" / file, **settings).frame
    assert (frame.shape, frame.index[0]) == ((count, 1), pd.Timestamp(first))
    assert frame.iloc[0, 0] == pytest.approx(value)


def test_cubic_feet_with_a_caret_are_not_feet(read):
    assert read("t,Q (ft^3/s)\n2023-01-01 00:00Z,100").frame["Q"].item() == pytest.approx(2.8316847)


def test_marks_in_feet_with_a_gap(tmp_path):
    (tmp_path / "marks.csv").write_text("ID;X;Y;Level (ft);note\nP1;5,5;6;10;wall\nP2;7;8;;lost")
    marks = inverse.Marks.read(tmp_path / "marks.csv")
    assert (marks.places, marks.levels) == ({"P1": (5.5, 6)}, {"P1": pytest.approx(3.048)})


@pytest.mark.parametrize(
    ("row", "message"), [("Total,3,4,9", "no mark"), ("B,,2,5", "'B' a level but no place")]
)
def test_a_row_that_is_no_mark_is_named(tmp_path, row, message):
    (tmp_path / "marks.csv").write_text(f"name,x,y,level\nA,1,2,4\n{row}\n")
    with pytest.raises(ValueError, match=message):
        inverse.Marks.read(tmp_path / "marks.csv")


def test_marks_without_any_level_are_refused(tmp_path):
    (tmp_path / "marks.csv").write_text("name,x,y,Level\nA,1,2,\nB,3,4,\n")
    with pytest.raises(ValueError, match="no number in its column 'Level'"):
        inverse.Marks.read(tmp_path / "marks.csv")


def test_events_are_joined_with_independent_errors():
    covariance = inverse.correlated([(0, 0), (3, 4)], sd=2, length=5, independent=1)
    np.testing.assert_allclose(covariance, [[5, 4 / np.e], [4 / np.e, 5]])
    events = {
        "a": inverse.Observations({"g": 1, "h": 2}, covariance),
        "b": inverse.Observations({"g": 3, "h": None}, 0.5),
    }
    joined = inverse.Observations.join(events)
    assert joined.names == ("a:g", "a:h", "b:g")
    apart, together = (
        np.hstack([e.likelihood.residuals(e.values, 0 * e.values[None], {}) for e in group])
        for group in (events.values(), [joined])
    )
    np.testing.assert_allclose(together, apart)
