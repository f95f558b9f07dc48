"""The options that have no reference figures, on graphs small enough to solve on paper."""

import math

import numpy as np
import pytest

from stepcredit.credit import InputError, assign_credit
from tests.credit.helpers import advantages, episode

# s → a → b always. From b one episode wins 8 and one loses; a third leaves s for c and loses.
FORK = [episode("s a b", 8), episode("s a b"), episode("s c")]
PLAIN = {"gamma": 0.5, "gae_lambda": 1, "normalize": "mean", "step_weight": 1}


def detail(label, batch, method="gated-bepo", **options):
    return assign_credit(batch, method, **options).estimate.details[label]


@pytest.mark.parametrize(
    ("backup", "s", "a", "b"),
    [("mean", 2 / 3, 2, 4), ("max", 2, 4, 8)],
)
def test_backups(backup, s, a, b):
    values = detail("state value", FORK, backup=backup, **PLAIN)
    np.testing.assert_allclose(values, [s, a, b, s, a, b, s, 0], atol=1e-12)


def test_the_softmax_backup_is_the_log_of_the_mean_exponential():
    b = 2 * math.log((math.exp(8 / 2) + 1) / 2)
    s = 2 * math.log((2 * math.exp(b / 4 / 2) + 1) / 3)
    values = detail("state value", FORK, backup="softmax", temperature=2, **PLAIN)
    np.testing.assert_allclose(values[:3], [s, b / 2, b])


def test_a_self_loop_stays_in_the_solve():
    # V = (0.5·V + 6) / 2
    np.testing.assert_allclose(detail("state value", [episode("s s", 6)], gamma=0.5), [4, 4])


def test_the_gate_opens_where_a_state_has_several_successors():
    credit = assign_credit(FORK)
    assert credit.estimate.gate.tolist() == [1, 0, 1, 1, 0, 1, 1, 0]
    assert credit.step_credit_share == 5 / 8
    assert assign_credit(FORK, min_visits=3).step_credit_share == 3 / 8
    assert assign_credit(FORK, min_successors=1).step_credit_share == 7 / 8


@pytest.mark.parametrize(
    ("gate", "step"),
    [
        # The residuals are 1/3, 0, 4; 1/3, 0, −4; −2/3, 0. Every row of GAE sums to 0.
        ("after", [4 / 3, 0, 4, -2 / 3, 0, -4, -2 / 3, 0]),
        ("mask", [4 / 3, 2, 4, -2 / 3, -2, -4, -2 / 3, 0]),
        ("stop", [1 / 3, 0, 4, 1 / 3, 0, -4, -2 / 3, 0]),
        ("off", [4 / 3, 2, 4, -2 / 3, -2, -4, -2 / 3, 0]),
    ],
)
def test_where_the_gate_acts(gate, step):
    estimate = assign_credit(FORK, gate=gate, **PLAIN).estimate
    np.testing.assert_allclose(estimate.step, step, atol=1e-12)
    # The outcome advantage of the winner is 8 − 3, and an open gate halves it.
    assert estimate.outcome[:3].tolist() == [2.5, 2.5 if gate == "off" else 5, 2.5]


def test_masking_drops_the_residuals_of_ungated_states():
    traces = detail("GAE", FORK, gate="mask", min_visits=3, **PLAIN)
    np.testing.assert_allclose(traces, [1 / 3, 0, 0, 1 / 3, 0, 0, -2 / 3, 0], atol=1e-12)


def test_an_undiscounted_max_backup_is_refused():
    with pytest.raises(InputError, match="gamma below 1"):
        assign_credit(FORK, backup="max", gamma=1)


def test_min_std_keeps_a_small_gap_small():
    batch = [episode("s", 0.81), episode("s", 0.80)]
    np.testing.assert_allclose(advantages(batch, "grpo"), [0.707, -0.707], atol=1e-3)
    np.testing.assert_allclose(advantages(batch, "grpo", min_std=0.5), [0.01, -0.01], atol=1e-6)


def test_ecpo_ignores_case_and_spacing_and_pools_invalid_steps():
    batch = [episode("s", 1), episode("s", 1), episode("s", invalid=[0]), episode("s", invalid=[0])]
    for line, action in zip(batch, ["Go  Left", " go left", "x", "y"], strict=True):
        line["steps"][0]["action"] = action
    # Returns are ±0.55 about their mean, and two tries against kappa = 2 halve that.
    shrunk = detail("action advantage", batch, "ecpo", normalize="mean")
    np.testing.assert_allclose(shrunk, [0.275, 0.275, -0.275, -0.275])


def test_graphgpo_follows_a_final_state_into_the_graph():
    batch = [episode("s a b", 1), episode("s", final_state="b"), episode("s", final_state="void")]
    assert detail("distance left to the goal", batch, "graphgpo").tolist() == [2, 1, 0, 1, 3]


def test_graphgpo_names_a_missing_final_state():
    with pytest.raises(InputError, match=r"'final_state'.* episode 2 "):
        assign_credit(
            [episode("s", 1, final_state=None), episode("s", final_state=None)], "graphgpo"
        )


def states(keys, **options):
    return assign_credit([episode([key]) for key in keys], **options).graph.state.tolist()


def test_similarity_merges_at_the_threshold_and_not_below():
    assert states(["aaaaaaaaaa", "aaaaaaaaab"], similarity=0.9) == [0, 0]
    assert states(["aaaaaaaaaa", "aaaaaaaaab"], similarity=0.91) == [0, 1]


def test_similarity_does_not_chain():
    assert states(["aaaaaaaaaa", "aaaaaaaaab", "aaaaaaaabb"], similarity=0.9) == [0, 0, 1]


def test_the_most_visited_key_leads():
    keys = ["aaaaaaaaaa", "aaaaaaaaab", "aaaaaaaabb", "aaaaaaaaab"]
    assert states(keys, similarity=0.9) == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("pattern", "one", "other"),
    [
        ("timestamps", "[2031-04-05T10:11:12.123Z] hall", "[2031-04-06T09:00:01.9Z] hall"),
        ("timestamps", "hall at 9:05 PM", "hall at 10:41 AM"),
        ("timestamps", "hall 1767225600.25", "hall 1767225611.5"),
        ("ids", "hall 123e4567-e89b-12d3-a456-426614174000", "hall 0xDEADBEEF"),
        ("numbers", "hall 1.5", "hall 22"),
        (r"Step \d+", "Step 3, hall", "Step 14, hall"),
    ],
)
def test_key_ignore(pattern, one, other):
    keys = [one, other, other.replace("hall", "yard")]
    assert states(keys) == [0, 1, 2]
    assert states(keys, key_ignore=pattern) == [0, 0, 1]


def test_key_ignore_applies_to_final_states():
    batch = [episode(["s 1", "a 2"], 1), episode(["s 3"], final_state="a 4")]
    assert assign_credit(batch, key_ignore=["numbers"]).graph.final_state.tolist() == [-1, 1]
