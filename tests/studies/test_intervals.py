"""The interval against simulated studies, whose truth is known."""

import numpy as np
import pytest
from scipy import stats

from stepcredit.studies.intervals import contrast

STUDIES = 4000
TASKS = 128


def simulate(seed, seeds, gains, seed_sds=None, arm_by_task=0.0, studies=STUDIES):
    """Studies on shared tasks of varied difficulty, with 40% success before an arm's gain."""
    random = np.random.default_rng(seed)
    for _ in range(studies):
        # Difficulties are spread widely, but so that clipping takes next to nothing from a gain.
        chance = 0.1 + 0.6 * random.beta(1.2, 1.2, TASKS)
        arms = []
        for gain, sd in zip(gains, seed_sds or [0.05] * len(gains), strict=True):
            suits = arm_by_task * random.choice([-1, 1], TASKS)
            chances = chance + gain + suits + random.normal(0, sd, (seeds, 1))
            arms.append((random.random((seeds, TASKS)) < chances).astype(float))
        yield [contrast(arm, arms[0], len(arms) - 1) for arm in arms[1:]]


def share_with_a_verdict(studies):
    return np.mean([any(c.verdict != "undecided" for c in study) for study in studies])


@pytest.mark.parametrize("arms", [2, 6])
def test_equal_arms_rarely_get_a_verdict(arms):
    share = share_with_a_verdict(simulate(1, seeds=3, gains=[0] * arms))
    print(f"false verdicts, {arms} arms: {share:.2%}")
    assert 0 < share <= 0.06


@pytest.mark.parametrize(("arms", "least"), [(2, 0.9), (6, 0.8)])
def test_a_gain_of_20_points_is_found_with_5_seeds(arms, least):
    studies = simulate(2, seeds=5, gains=[0, 0.2, *[0] * (arms - 2)])
    share = np.mean([study[0].verdict == "better" for study in studies])
    print(f"gains found, {arms} arms: {share:.2%}")
    assert share >= least


def test_an_arm_that_varies_much_more_than_the_other_rarely_gets_a_verdict():
    share = share_with_a_verdict(simulate(3, seeds=5, gains=[0, 0], seed_sds=[0, 0.12]))
    print(f"false verdicts, unequal spread: {share:.2%}")
    assert share <= 0.06


def test_many_seeds_do_not_turn_a_lucky_choice_of_tasks_into_a_verdict():
    studies = simulate(4, seeds=40, gains=[0.1, 0.1], seed_sds=[0.01, 0.01], arm_by_task=0.2)
    share = share_with_a_verdict(studies)
    print(f"false verdicts, arm by task: {share:.2%}")
    assert share <= 0.06


def test_the_seeds_asked_for_settle_most_studies():
    asked = [study[0].seeds_needed() for study in simulate(5, 5, [0, 0.07], studies=300)]
    typical = int(np.median([count or 1000 for count in asked]))
    assert 0.7 <= share_with_a_verdict(simulate(6, typical, [0, 0.07], studies=500)) <= 0.95


def test_with_no_task_effect_it_is_welchs_interval():
    ours, theirs = np.array([0.5, 0.7, 0.65, 0.4]), np.array([0.3, 0.32, 0.35])
    found = contrast(np.tile(ours[:, None], 9), np.tile(theirs[:, None], 9), 5, span=0)
    expected = stats.ttest_ind(ours, theirs, equal_var=False).confidence_interval(0.99)
    bounds = found.difference - found.margin, found.difference + found.margin
    assert bounds == pytest.approx(expected)


def test_a_tasks_difficulty_cancels():
    a, b = np.random.default_rng(0).random((2, 3, 20))
    hardness = np.linspace(0, 50, 20)
    assert contrast(a + hardness, b + hardness, 1).margin == pytest.approx(contrast(a, b, 1).margin)


def test_scores_that_never_vary_still_leave_doubt():
    same = contrast(np.ones((3, 16)), np.ones((3, 16)), 1)
    assert (same.verdict, same.seeds_needed()) == ("undecided", None)
    assert same.margin > 0.1
    assert contrast(np.ones((2, 2)), np.zeros((2, 2)), 1).verdict == "undecided"
    assert contrast(np.zeros((3, 128)), np.ones((3, 128)), 1).verdict == "worse"
    assert contrast(np.zeros((3, 8)), np.zeros((3, 8)), 1, span=0).verdict == "undecided"


@pytest.mark.parametrize("value", [0.0, 0.1, -0.1, 0.7, -1.3, 1e12 / 3, 1e-170 / 3])
@pytest.mark.parametrize("tasks", [16, 128])
def test_rounding_gives_no_verdict(value, tasks):
    for other in (value, value * (1 + 2**-52)):
        ours, theirs = np.full((3, tasks), value), np.full((5, tasks), other)
        found = contrast(ours, theirs, 1, abs(other - value))
        assert (found.verdict, found.seeds_needed()) == ("undecided", None)
