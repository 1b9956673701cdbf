import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from twinrun.tuning.standings import Standings, losses_at_others_best_epoch


def test_noise_in_a_curve_earns_nothing():
    curves = np.exp(np.random.default_rng(0).normal(0, 0.1, (400, 50)))
    assert curves.min(axis=1).mean() < 0.85
    assert losses_at_others_best_epoch(curves).mean() == pytest.approx(1, abs=0.03)


def test_a_run_that_stopped_early_keeps_its_last_loss_and_a_failed_one_has_none():
    curves = np.array([[4, 2, 1], [4, 2, 1], [4, 3, np.nan], [np.nan] * 3])
    np.testing.assert_array_equal(losses_at_others_best_epoch(curves), [1, 1, 3, np.nan])


@given(
    qualities=st.lists(st.integers(1, 1000), min_size=6, max_size=6, unique=True),
    hardness=st.lists(st.floats(0.01, 100), min_size=3, max_size=3),
)
def test_the_best_trial_leads_however_hard_its_round(qualities, hardness):
    standings, splits = Standings(), np.linspace(1, 2, 16)
    for number, factor in enumerate(hardness):
        field = [*standings.leaders, 2 * number, 2 * number + 1]
        standings.add_round({trial: qualities[trial] * factor * splits for trial in field})
    assert standings.leaders == [np.argmin(qualities)]
    assert sorted(range(6), key=standings.score) == np.argsort(qualities).tolist()
