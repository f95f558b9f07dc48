"""Every method against the reference figures in data/."""

import numpy as np
import pytest

from stepcredit.credit import assign_credit
from tests.credit.helpers import DATA, ROLLOUTS, read_lines

CASES = read_lines(DATA / "expected.jsonl")


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case['method']}-{case['options']}")
def test_matches_the_reference(case):
    credit = assign_credit(read_lines(ROLLOUTS), case["method"], **case["options"])
    for ours, theirs in zip(credit.advantages, case["advantages"], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)
