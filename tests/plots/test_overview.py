import numpy as np
import pandas as pd
import pytest
from plots.helpers import (
    drawn,
    layout_faults,
    table,
    words,
)

import sbcframe as sbc
from sbcframe import plots

pytestmark = pytest.mark.filterwarnings("error")


def test_every_variable_is_a_point_on_the_verdicts_side_of_the_line():
    names = ["sigma", *(f"b[{i}]" for i in range(1499)), *(f"u[{i}]" for i in range(500))]
    shifts = {f"u[{i}]": 0.2 + 0.01 * i for i in range(40)}  # some near the cut
    stats = table(names, shift=shifts | {"b[3]": -1}, scale={"sigma": 0.5})
    figure = plots.plot_overview(stats)
    where, what = figure.axes
    log_p, position = np.concatenate(drawn(where)).T
    assert sorted(position) == list(range(2000))
    left = position[log_p <= drawn(where, "reference")[0][0, 0]]
    assert sorted(left) == np.flatnonzero(~sbc.check_calibration(stats).table.ok).tolist()
    assert {label.get_text() for label in where.get_yticklabels()} >= {"b", "u"}
    shapes = dict(zip(position, np.concatenate(drawn(what)), strict=True))
    assert shapes[4] == pytest.approx([-1, 1], abs=0.25)
    assert shapes[0][1] > 1.4
    assert "too narrow: sigma" in words(what)
    assert layout_faults(figure) == []


def test_a_failing_scalar_among_arrays_keeps_its_label():
    names = [*(f"a[{i}]" for i in range(300)), "tau", *(f"b[{i}]" for i in range(3)), "s"]
    names += [f"c[{i}]" for i in range(300)]
    stats = pd.DataFrame({"variable": np.repeat(names, 50), "max_rank": 49})
    stats["rank"] = np.where(stats["variable"] == "tau", 0, np.tile(range(50), len(names)))
    labels = [label.get_text() for label in plots.plot_overview(stats).axes[0].get_yticklabels()]
    assert {"a", "tau", "c"} <= set(labels)
