"""Cheap checks that step credit is at work on a batch."""

from collections.abc import Sequence
from dataclasses import dataclass

from stepcredit.credit.assign import Credit
from stepcredit_protocol.rollout import Episode


@dataclass(frozen=True)
class Health:
    """Figures under fixed names, and a sentence for each warning under its stable code."""

    figures: dict[str, float]
    warnings: dict[str, str]


def check_batch(episodes: Sequence[Episode], credit: Credit) -> Health:
    """Measure the batch that `credit` was computed from."""
    graph = credit.graph
    revisited = graph.visits[graph.state] > 1
    branching = graph.successor_count[graph.state] > 1
    warnings = {}
    if not revisited.any():
        warnings["no_repeats"] = "No state repeats, so step credit is idle."
    elif graph.position.any() and not revisited[graph.position > 0].any():
        warnings["opening_only"] = "Only the opening state repeats."
    figures = {
        "revisited_share": float(revisited.mean()),
        "branching_share": float(branching.mean()),
    }
    return Health(figures, warnings)
