import csv
import html
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import xarray as xr

import forward
import inverse

NAMES = ["<script>", "=1+1", "$x_$"]


def solver(**given):
    a, b, _ = (given[name] for name in NAMES)
    if a > 1.5:
        raise RuntimeError("<b>no flow</b>")
    return [a + b, a - b]


@pytest.fixture(scope="module")
def problem():
    model = forward.from_function(solver, NAMES, ["<img src=x>", "sum & rest"])
    prior = inverse.Prior({name: inverse.Normal(0, 1) for name in NAMES})
    return inverse.Problem(
        model, prior, inverse.Observations(dict.fromkeys(model.outputs, 0.5), 0.05)
    )


@pytest.fixture(scope="module")
def result(problem, tmp_path_factory):
    path = tmp_path_factory.mktemp("result") / "result.nc"
    inverse.sample(problem, seed=0, executor=0).to_netcdf(path)
    return xr.load_datatree(path)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_stands_alone_and_says_what_happened(result, tmp_path):
    page = Page(inverse.report(result, tmp_path / "new" / "page.html", title="<i>Mine</i>"))
    assert not {tag for tag, _ in page.tags} & {"script", "b", "i", "link"}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert [source[:22] for source in sources] == ["data:image/png;base64,"] * 5
    text = " ".join(page.text.split())
    assert text.index("Verdict: audited") < text.index("<script>")
    assert "hardly narrowed $x_$." in text
    assert "<b>no flow</b>" in text
    assert float(re.search(r"<script> ?(0\.\d+)", text)[1][:4]) == pytest.approx(0.5, abs=0.011)
    costs = result["diagnostics"]
    assert costs["solves"].sum() == result.attrs["full_solves"]
    assert costs["solves"].sel(stage="search") >= 16
    assert costs["seconds"].sum() == pytest.approx(result.attrs["seconds"], rel=0.05)


def test_a_run_without_a_verdict_says_so_first(problem, tmp_path):
    with pytest.raises(inverse.NotConverged) as caught:
        inverse.sample(problem, seed=0, executor=0, max_solves=3)
    text = html.unescape(inverse.report(caught.value.result, tmp_path).read_text("utf-8"))
    assert re.search(r"Do not use these results.*Raise max_solves", text)


def test_a_result_of_an_earlier_release_has_a_report(result, tmp_path):
    earlier = result.drop_nodes("diagnostics")
    earlier.attrs = {
        k: v for k, v in result.attrs.items() if k not in ("device", "reason", "earlier_solves")
    }
    assert "It was not recorded." in Page(inverse.report(earlier, tmp_path / "page.html")).text


def test_a_name_is_no_formula_in_the_table(result, tmp_path):
    inverse.write_summary(result, tmp_path / "summary.csv")
    rows = list(csv.DictReader((tmp_path / "summary.csv").read_text("utf-8-sig").splitlines()))
    assert [row["parameter"] for row in rows] == ["<script>", "'=1+1", "$x_$"]
    np.testing.assert_allclose([float(row["sd"]) for row in rows], [0.0353, 0.0353, 1], rtol=0.1)
