import numpy as np
import pandas as pd
import pytest

import models
import sbcframe as sbc


@pytest.mark.parametrize(
    ("index", "positions"),
    [
        (3, [3]),
        (-1, [4]),
        (slice(1, None, 2), [1, 3]),
        ([4, 0], [4, 0]),
        ([], []),
        ([True, False, True, False, False], [0, 2]),
        (pd.Series([True, True, False, False, False], index=[4, 3, 2, 1, 0]), [3, 4]),
        (
            pd.Series([True, None, False, False, True], index=range(0, 10, 2), dtype="boolean"),
            [0, 4],
        ),
    ],
)
def test_indexing(index, positions):
    data = models.numbered(5)
    assert [g["i"] for g in data[index].generated] == positions
    np.testing.assert_array_equal(data[index].variables["mu"], data.variables["mu"][positions])


@pytest.mark.parametrize(
    ("index", "message"), [([1, 1], "start="), ([True], "one entry for each"), ("mu", "position")]
)
def test_bad_indices(index, message):
    with pytest.raises(sbc.InputError, match=message):
        models.datasets(5)[index]


def test_datasets_cannot_be_changed():
    y, mu = np.zeros(2), np.zeros(1)
    table = pd.DataFrame({"a": [1.0]})
    data = sbc.Datasets({"mu": mu}, [{"y": y, "nested": {"table": table}}])
    y[0] = mu[0] = table.loc[0, "a"] = 9
    handed_out = data.generated[0]["nested"]["table"]
    handed_out.loc[0, "a"] = 9
    data.generated[0].clear()
    for array in data.variables["mu"], data.generated[0]["y"]:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 9
        assert array[0] == 0
    assert data.generated[0]["nested"]["table"].loc[0, "a"] == 1


def test_binding_continues_a_batch_and_refuses_repeats():
    bound = sbc.bind_datasets(models.datasets(3), models.datasets(2, start=3))
    np.testing.assert_array_equal(bound.variables["mu"], models.datasets(5).variables["mu"])
    with pytest.raises(sbc.InputError, match="start="):
        sbc.bind_datasets(models.datasets(3), models.datasets(5)[2:])
    with pytest.raises(sbc.InputError, match="same variables"):
        sbc.bind_datasets(models.datasets(3), sbc.Datasets({"mu": [0.0]}, [{}]))


def test_equal_hand_built_datasets_get_independent_fits_also_after_binding():
    part = sbc.Datasets({"mu": np.zeros((3, 2))}, [{"y": np.zeros((1, 2))}] * 3)
    results = sbc.compute_sbc(sbc.bind_datasets(part, part), models.Conjugate())
    assert results.stats["mean"].nunique() == 12
    pd.testing.assert_frame_equal(
        results[:3].stats, sbc.compute_sbc(part, models.Conjugate()).stats
    )


def test_prior_sd():
    data = sbc.Datasets({"a": [1, 3], "b": [[0.0, 0.0], [2.0, 4.0]]}, [{}, {}])
    assert data.prior_sd().to_dict() == pytest.approx({"a": 2**0.5, "b[0]": 2**0.5, "b[1]": 8**0.5})


def test_lengths_must_agree():
    with pytest.raises(sbc.InputError, match=r"'mu' has shape \(3,\).* 2 simulations"):
        sbc.Datasets({"mu": np.zeros(3)}, [{}, {}])
    with pytest.raises(sbc.InputError, match="one dict per simulation"):
        sbc.Datasets({"mu": np.zeros(3)}, {"y": np.zeros(4)})
