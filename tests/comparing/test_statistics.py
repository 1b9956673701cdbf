import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from twinrun.comparing.statistics import Scale, compare_scores

LOSS, ACCURACY = Scale(True, False, 0.05), Scale(False, True, 0.01)


def losses(count, effect, noise=0.1, seed=0):
    random = np.random.default_rng(seed)
    baseline = random.lognormal(-3, 1, count)
    return baseline, baseline * (1 + effect) * np.exp(noise * random.standard_t(5, count))


def test_the_interval_is_scipys_paired_t_on_log_ratios():
    baseline, arm = losses(30, -0.2)
    found = compare_scores("arm", baseline, arm, LOSS, held_out_ratio=0.25)
    expected = stats.ttest_rel(np.log(arm), np.log(baseline)).confidence_interval()
    assert found.interval == pytest.approx(np.expm1(expected))
    assert found.change == pytest.approx(stats.gmean(arm / baseline) - 1)
    assert np.ptp(np.log1p(found.new_data_interval)) == pytest.approx(np.ptp(expected) * np.sqrt(1 + 30 * 0.25))


@pytest.mark.parametrize(("count", "arms"), [(5, 1), (50, 1), pytest.param(20, 4, marks=pytest.mark.exhaustive)])
def test_intervals_cover_the_truth_95_times_in_100_all_at_once(count, arms):
    def covered(seed):
        low, high = compare_scores("arm", *losses(count, 0.1, seed=seed), LOSS, arms).interval
        return low <= 0.1 <= high

    coverage = np.mean([all(covered(trial * arms + arm) for arm in range(arms)) for trial in range(1500)])
    assert 0.935 < coverage < 0.975


@pytest.mark.parametrize(
    ("count", "effect", "verdict"),
    [(500, 0.02, "equivalent"), (500, -0.1, "better"), (500, 0.1, "worse"), (5, 0.02, "inconclusive")],
)
def test_verdicts(count, effect, verdict):
    found = compare_scores("arm", *losses(count, effect), LOSS)
    assert found.verdict == verdict
    assert (found.seeds_needed is not None) == (verdict == "inconclusive")


def test_the_seeds_that_it_asks_for_would_settle_it():
    baseline, arm = losses(8, 0.0, noise=0.3)
    needed = compare_scores("arm", baseline, arm, LOSS).seeds_needed
    repeats = -(-needed // 8)
    assert compare_scores("arm", np.tile(baseline, repeats), np.tile(arm, repeats), LOSS).verdict != "inconclusive"


def test_accuracy_is_compared_in_points():
    baseline = np.linspace(0.7, 0.9, 20)
    found = compare_scores("arm", baseline, baseline + 0.02, ACCURACY)
    assert (found.change, found.verdict, found.win_rate) == (pytest.approx(0.02), "better", 1)
    assert Scale.of(100 * baseline, True, None).margin == 1


def test_diverged_runs_weigh_on_the_verdict():
    baseline, arm = losses(1000, 0.0, noise=0.01)
    arm[0] = np.nan
    assert compare_scores("arm", baseline, arm, LOSS).verdict == "inconclusive"
    arm[:300] = np.nan
    assert compare_scores("arm", baseline, arm, LOSS).verdict == "worse"
    assert compare_scores("arm", arm, baseline, LOSS).verdict == "better"
    assert compare_scores("arm", arm * np.nan, arm * np.nan, LOSS).verdict == "inconclusive"


@given(st.lists(st.floats(0, 1e30), min_size=2, max_size=20))
def test_a_few_tied_seeds_prove_nothing_and_200_do_even_at_zero_loss(scores):
    few, many = (compare_scores("arm", own, own, LOSS) for own in (np.array(scores), np.resize(scores, 200)))
    assert (few.change, few.verdict, few.win_rate) == (0, "inconclusive", 0.5)
    assert many.verdict == "equivalent"
    enough = np.resize(scores, few.seeds_needed)
    assert compare_scores("arm", enough, enough, LOSS).verdict == "equivalent"


def rows_changed(rows, lost, won):
    return lambda random, seeds: (random.binomial(rows, won, seeds) - random.binomial(rows, lost, seeds)) / rows


def now_and_then(share, size):
    return lambda random, seeds: (random.random(seeds) < share) * size(random, seeds)


@pytest.mark.parametrize(
    ("draw", "scale", "truth"),
    [
        (rows_changed(30, lost=0.011, won=0), ACCURACY, "worse"),
        (rows_changed(30, lost=0.02, won=0.029), ACCURACY, "equivalent"),
        (rows_changed(1000, lost=0, won=0.0105), ACCURACY, "better"),
        (now_and_then(0.1, lambda random, seeds: 0.11), ACCURACY, "better"),
        (now_and_then(0.5, lambda random, seeds: 0.019), ACCURACY, "equivalent"),
        (now_and_then(0.3, lambda random, seeds: random.exponential(0.18, seeds)), LOSS, "worse"),
        (lambda random, seeds: random.normal(0.05, 0.03, seeds), LOSS, "worse"),
    ],
)
@pytest.mark.parametrize("seeds", [2, 3, 5, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in (10, 20))])
def test_a_verdict_is_wrong_at_most_5_times_in_100_where_the_truth_is_near_the_margin(draw, scale, truth, seeds):
    random, baseline = np.random.default_rng(seeds), np.full(seeds, 0.5)
    changes = (draw(random, seeds) for _ in range(400))
    arms = (baseline * np.exp(change) if scale.ratios else baseline + change for change in changes)
    verdicts = [compare_scores("arm", baseline, arm, scale).verdict for arm in arms]
    assert np.mean([verdict not in (truth, "inconclusive") for verdict in verdicts]) <= 0.05


def test_a_zero_loss_is_better_than_any_other():
    found = compare_scores("arm", np.array([0.1, 0.2, 0.3]), np.zeros(3), LOSS)
    assert found.verdict == "better"
    assert -1 < found.change < -0.99
