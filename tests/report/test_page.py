import base64
import io
import warnings
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest

import models
import sbcframe as sbc

HOSTILE = "<script>alert('$x_$')</script>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.pieces = [], [], []
        self.feed(path.read_text(encoding="utf-8"))
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.pieces.append(data)

    def images(self):
        files = [
            base64.b64decode(link.removeprefix("data:image/png;base64,")) for link in self.links
        ]
        return [plt.imread(io.BytesIO(file)) for file in files]


class Moody(models.Conjugate):
    def fit(self, generated, *, rng, cores):
        i = generated["i"]
        if i % 10 == 9:
            raise RuntimeError(f"{HOSTILE} at step {i} of {'long ' * 5000}run")
        if i < 26:
            warnings.warn(f"kind {chr(ord('a') + i)}", stacklevel=1)
        return super().fit(generated, rng=rng, cores=cores)


def test_a_faulty_run(tmp_path):
    dquants = sbc.derived_quantities({HOSTILE: lambda mu: mu[:, 0]}, vectorized=True)
    results = sbc.compute_sbc(models.numbered(100), Moody(0.4), dquants=dquants, n_jobs=1, seed=77)
    figures = plt.get_fignums()
    path = results.report(tmp_path / "new" / "report.html")
    page = Page(path)
    assert path == tmp_path / "new" / "report.html"
    assert f"FAIL: {results.check().headline}" in page.text
    assert f"{HOSTILE} fail too narrow 90" in page.text
    assert all(" ".join(m.text.split()) in page.text for m in results.summary().messages)
    assert f"10 \N{MULTIPLICATION SIGN} RuntimeError: {HOSTILE} at step 9" in page.text
    assert "The 10 commonest of 24 kinds" in page.text
    assert "seed of compute_sbc 77" in page.text
    assert len(page.text) < 15_000
    assert not {"script", "link", "iframe"} & set(page.tags)
    assert all(link.startswith("data:image/png") for link in page.links)
    assert [image.std() > 0 for image in page.images()] == [True] * 5
    assert plt.get_fignums() == figures


def test_alpha_reaches_the_verdict_and_the_figures(tmp_path):
    results = sbc.compute_sbc(models.datasets(200), models.Conjugate(shift=0.5), n_jobs=1)
    usual = Page(results.report(tmp_path / "usual.html"))
    lenient = Page(results.report(tmp_path / "lenient.html", alpha=1e-40))
    assert "FAIL" in usual.text
    assert "FAIL" not in lenient.text
    assert not set(usual.links) & set(lenient.links)


def test_2000_variables(tmp_path):
    def simulate(rng):
        b = rng.normal(size=2000)
        return {"variables": {"b": b}, "generated": {"y": rng.normal(b)}}

    def fit(generated, rng):
        draws = rng.normal(generated["y"] / 2, 0.5**0.5, (20, 2000))
        draws[:, 1234] += 3
        return {"b": draws}

    datasets = sbc.generate_datasets(sbc.FunctionGenerator(simulate), 40, seed=1)
    results = sbc.compute_sbc(datasets, sbc.FunctionBackend(fit, iid_draws=True), n_jobs=1)
    path = results.report(tmp_path / "report.html")
    page = Page(path)
    assert "The 30 worst of 2,000 variables" in page.text
    assert "Adjusted p b[1234] fail too high" in page.text
    assert len(page.links) == 6
    assert path.stat().st_size < 3e6


@pytest.mark.parametrize("n_sims", [0, 3])
def test_no_ranks_at_all(tmp_path, n_sims):
    results = models.run_on({"x": np.nan}, {"x": np.arange(9.0)}, 3)[:n_sims]
    page = Page(results.report(tmp_path / "report.html"))
    assert "INCONCLUSIVE" in page.text
    assert "no ranks to plot" in page.text


def test_bad_arguments(tmp_path):
    results = sbc.compute_sbc(models.datasets(3), models.Conjugate(), n_jobs=1)
    with pytest.raises(sbc.InputError, match="must name a file"):
        results.report(tmp_path)
    with pytest.raises(sbc.InputError, match="needs the Results"):
        sbc.report.write_report(results.stats, tmp_path / "report.html")
