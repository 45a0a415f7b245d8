import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import inverse

CLEAN = "name,value\na,0.25\ntide,-1.5\nc,1200\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "sensors.csv"

    def read(text, noise=0.1, encoding="utf-8"):
        path.write_bytes(text.encode(encoding))
        return inverse.Observations.read(path, noise=noise)

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN.replace("value\n", "value\n,(K)\n"), "utf-8"),
        (CLEAN.replace(",", "\t"), "utf-16"),
        (CLEAN.replace("\n", "\r"), "utf-8"),
        (CLEAN.replace("\n", "\r\n\r\n"), "utf-8"),
        (CLEAN.replace(",", ";").replace(".", ","), "utf-8"),
        (CLEAN.replace(",", "   "), "utf-8"),
        ("Températures mesurées, en °C\n\n" + CLEAN + ",\n", "cp1252"),
        ('Note, VALUE ,"Name",\nok,"0,25",a,\n,\u22121.5, tide\n# checked\n,1.2E3,c', "utf-8"),
        (CLEAN + "d,\ne,Ice\nf,-999999\ng,NaN\nh,#N/A\ni\n", "utf-8"),
    ],
)
def test_files_as_people_save_them(read, text, encoding):
    data = read(text, encoding=encoding)
    assert data.names == ("a", "tide", "c")
    np.testing.assert_array_equal(data.values, [0.25, -1.5, 1200])


@given(st.lists(st.floats(-9000, 9000), min_size=1, max_size=20), st.sampled_from(",;\t"))
def test_every_digit_survives(read, values, separator):
    mark = "," if separator == ";" else "."
    rows = [f"s{i}{separator}{str(value).replace('.', mark)}" for i, value in enumerate(values)]
    np.testing.assert_array_equal(read("\n".join([f"name{separator}value", *rows])).values, values)


def test_a_blank_reading_equals_a_deleted_row_with_correlated_noise(read):
    covariance = np.array([[4, 1, 2], [1, 3, 1], [2, 1, 5.0]])
    blank = read("name,value\na,1\nb,\nc,3\n", covariance).likelihood
    deleted = read("name,value\na,1\nc,3\n", covariance[::2, ::2]).likelihood
    at = (np.array([[1.0, 3.0]]), np.zeros((1, 2)), {})
    np.testing.assert_array_equal(blank.residuals(*at), deleted.residuals(*at))


def test_the_sd_column(read):
    text = "name,value,sd\na,1,0.5\nb,2,0.25\nc,,\n"
    np.testing.assert_array_equal(read(text, None).likelihood.sd, [0.5, 0.25])
    np.testing.assert_array_equal(read(text + "d,3,\n", 2).likelihood.sd, [0.5, 0.25, 2])
    scaled = read(text, inverse.StudentNoise(inverse.HalfNormal(2), dof=3))
    assert (list(scaled.likelihood.sd), scaled.likelihood.dof) == ([0.5, 0.25], 3)
    assert scaled.scale is not None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sensor,reading\na,1\n", "no header row with the columns 'name' and 'value'"),
        ("", "no header"),
        ("name,value\n", "no rows"),
        ("name,value\na,\n", "none of the observations"),
        ("name,value\na,1\na,2\n", "line 3 repeats the name 'a'"),
        ("name,value\n,1\n", "line 2 has no name"),
        ("name,value\na,0,25\n", "line 2 has more cells"),
        ("name,value\na,3.5 K\n", "line 2: '3.5 K' is not a number"),
        ("name,value\na,inf\n", "'inf' is not a number"),
        ('name,value\na,"1,234"\nb,0.5\n', "line 2: '1,234' may have"),
        ("name;value\na;1.234\nb;0,5\n", "line 2: '1.234' may have"),
        ("name,value,value\na,1,2\n", "more than one column 'value'"),
        ("name,value,sd\na,1,0.5\n", "sd column, and noise= gives other"),
        ("name,value,sd\na,1,0\nb,1,\n", "sd of 'a' is 0"),
    ],
)
def test_ambiguous_or_broken_files_name_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)
