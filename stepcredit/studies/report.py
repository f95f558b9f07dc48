"""Comparing arms with the first one."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from stepcredit.credit.arrays import Floats
from stepcredit.credit.wording import counted
from stepcredit.studies.intervals import MAX_SEEDS, contrast
from stepcredit.studies.runs import Run, mean_height, same_tasks, scores_on
from stepcredit_protocol.errors import InputError
from stepcredit_protocol.study import (
    ArmResult,
    Comparison,
    CurvePoint,
    Difference,
    Metric,
    Report,
    TaskResult,
)

MAX_LEFT_OUT = 0.1
"""An arm that could not play more than this share of its last evaluations gets no verdict."""


@dataclass(frozen=True)
class Arm:
    name: str
    runs: Sequence[Run] = ()
    missing: int = 0
    """Jobs without a result."""

    @property
    def left_out(self) -> int:
        return sum(int(np.isnan(run.scores[-1]).sum()) for run in self.runs)


@dataclass(frozen=True)
class _Axes:
    """What all runs have in common."""

    tasks: np.ndarray
    episodes: Floats
    seconds: float


@dataclass(frozen=True)
class _Measured:
    """`scores` has a seeds × tasks matrix for each measure that could be taken."""

    arm: Arm
    result: ArmResult
    scores: dict[str, Floats] = field(default_factory=dict)


def compare(
    arms: Sequence[Arm],
    metric: Metric,
    split: str,
    notes: Sequence[str] = (),
    by_task: bool = False,
) -> Report:
    """Raises InputError if the runs were not evaluated on the same tasks."""
    runs = [run for arm in arms for run in arm.runs]
    axes = _common_axes(runs)
    baseline, *others = measured = [_measure(arm, axes) for arm in arms]
    span = 1.0 if metric == "success_rate" else _span(runs)
    return Report(
        metric=metric,
        split=split,
        tasks=len(axes.tasks),
        seconds=axes.seconds or None,
        arms=[each.result for each in measured],
        comparisons=[_compare(each, baseline, len(others), span) for each in others],
        notes=[*notes, *_losses(arms, axes)],
        by_task=_by_task(runs, measured, axes) if by_task else None,
    )


def _common_axes(runs: Sequence[Run]) -> _Axes:
    if not runs:
        return _Axes(np.zeros(0, np.intp), np.zeros(0), 0.0)
    # The run that played the most tasks is the best witness of what they were.
    witness = max(runs, key=lambda run: sum(map(bool, run.fingerprints)))
    for run in runs:
        if not same_tasks(witness.fingerprints, run.fingerprints):
            raise InputError(
                f"The evaluation sets differ: jobs {witness.job} and {run.job} have the same "
                "settings but met other tasks. Did the environment or its data change?"
            )
    played = ~np.isnan([run.scores[-1] for run in runs]).any(axis=0)
    episodes = reduce(np.intersect1d, (run.episodes for run in runs))
    return _Axes(np.flatnonzero(played), episodes, min(float(run.seconds[-1]) for run in runs))


def _span(runs: Sequence[Run]) -> float:
    values = np.concatenate([[], *(run.scores.ravel() for run in runs)])
    values = values[~np.isnan(values)]
    return float(np.ptp(values)) if len(values) else 0.0


def _measure(arm: Arm, axes: _Axes) -> _Measured:
    seeds = [run.seed for run in arm.runs]
    if not arm.runs or not len(axes.tasks):
        return _Measured(arm, ArmResult(name=arm.name, seeds=seeds, left_out=arm.left_out))
    played = [(run, scores_on(run, axes.tasks)) for run in arm.runs]
    measures = {"final": [scores[-1] for _, scores in played]}
    if len(axes.episodes) > 1:
        # An arm that was evaluated more often would have the smoother curve, and another area.
        measures["area_by_episodes"] = [
            mean_height(axes.episodes, s[np.isin(run.episodes, axes.episodes)], axes.episodes[-1])
            for run, s in played
        ]
    if axes.seconds:
        measures["area_by_time"] = [mean_height(run.seconds, s, axes.seconds) for run, s in played]
    matrices = {name: np.array(rows) for name, rows in measures.items()}
    curve = _curve(played)
    best = max(curve, key=lambda point: point.mean)
    result = ArmResult.model_validate(
        {name: matrix.mean() for name, matrix in matrices.items()}
        | {"name": arm.name, "seeds": seeds, "finals": matrices["final"].mean(axis=1).tolist()}
        | {"best": best.mean, "best_episodes": best.episodes}
        | {"left_out": arm.left_out, "curve": curve}
    )
    return _Measured(arm, result, matrices)


def _curve(played: Sequence[tuple[Run, Floats]]) -> list[CurvePoint]:
    points = []
    for episodes in reduce(np.intersect1d, (run.episodes for run, _ in played)):
        means = [scores[run.episodes == episodes].mean() for run, scores in played]
        seconds = np.mean([run.seconds[run.episodes == episodes] for run, _ in played])
        points.append(
            CurvePoint(
                episodes=int(episodes),
                seconds=float(seconds),
                mean=float(np.mean(means)),
                lowest=min(means),
                highest=max(means),
            )
        )
    return points


def _compare(ours: _Measured, baseline: _Measured, comparisons: int, span: float) -> Comparison:
    differences, final = {}, None
    for name in ours.scores.keys() & baseline.scores.keys():
        a, b = ours.scores[name], baseline.scores[name]
        differences[name] = Difference(difference=float(a.mean() - b.mean()))
        if min(*a.shape, *b.shape) > 1:
            found = contrast(a, b, comparisons, span)
            low, high = found.difference - found.margin, found.difference + found.margin
            differences[name] = Difference(difference=found.difference, low=low, high=high)
            final = found if name == "final" else final

    advice, needed = _obstacle(ours, baseline), None
    verdict = final.verdict if final and not advice else "undecided"
    if final and not advice and verdict == "undecided":
        needed = final.seeds_needed()
        advice = (
            f"About {needed} seeds an arm would settle a difference of this size."
            if needed
            else f"Not even {MAX_SEEDS:,} seeds would settle a difference this small on "
            f"{counted(final.tasks, 'task')}."
        )
    return Comparison.model_validate(
        dict(differences.pop("final", Difference()))
        | {"arm": ours.arm.name, "baseline": baseline.arm.name, "verdict": verdict}
        | {"seeds_needed": needed, "advice": advice, **differences}
    )


def _obstacle(*pair: _Measured) -> str | None:
    """Why these two arms can have no verdict, whatever their scores."""
    arms = [each.arm for each in pair]
    if missing := sum(arm.missing for arm in arms):
        # Judging early, or only the runs that survived, would break the interval's promise.
        return f"No verdict without the result of {counted(missing, 'more job')}."
    if min(len(arm.runs) for arm in arms) < 2:
        return "One seed gives no verdict. Run at least 3 for each arm."
    for arm in arms:
        if arm.left_out > MAX_LEFT_OUT * sum(len(run.labels) for run in arm.runs):
            return f"No verdict, since {arm.name} left out over {MAX_LEFT_OUT:.0%} of its tasks."
    if not pair[0].scores or pair[0].scores["final"].shape[1] < 2:
        return "Fewer than 2 tasks give no verdict. Raise eval.tasks."
    return None


def _losses(arms: Sequence[Arm], axes: _Axes) -> list[str]:
    runs, notes = [run for arm in arms for run in arm.runs], []
    if counts := [f"{arm.name} {arm.left_out}" for arm in arms if arm.left_out]:
        total = len(runs[0].labels)
        notes.append(
            f"{total - len(axes.tasks)} of {total} tasks count for no arm, because a last "
            f"evaluation left them out. Episodes left out: {', '.join(counts)}."
        )
    if gaps := sum(int(np.isnan(run.scores[:, axes.tasks]).sum()) for run in runs):
        notes.append(
            f"Earlier evaluations left out {counted(gaps, 'episode')}. The curves fill each gap "
            "from that task's neighbouring evaluations."
        )
    return notes


def _by_task(runs: Sequence[Run], measured: Sequence[_Measured], axes: _Axes) -> list[TaskResult]:
    means = {each.arm.name: each.scores["final"].mean(axis=0) for each in measured if each.scores}
    return [
        TaskResult(
            task=task,
            label=runs[0].labels[task],
            finals={name: values[column] for name, values in means.items()},
        )
        for column, task in enumerate(axes.tasks.tolist())
    ]
