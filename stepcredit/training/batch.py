"""The graph builder's job: the advantages of one update's episodes, and a report on them."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from stepcredit.credit import assign_credit
from stepcredit.credit.diagnostics.health import Health, check_batch
from stepcredit.studies.figures import by_env
from stepcredit.training.equal_groups import all_equal
from stepcredit.types.batch import Batch, BatchReport
from stepcredit.types.trajectory import Outcome
from stepcredit_protocol.job import CreditSpec
from stepcredit_protocol.records import EpisodeCounts, GroupCounts, StepCounts

LOST_SHARE = 0.1
INVALID_SHARE = 0.5


def build_batch(outcomes: Sequence[Outcome], spec: CreditSpec, drop_equal: bool = False) -> Batch:
    """Dropped groups are credited too, so that the saved file gives the same credit again."""
    groups, dropped = _count_groups(outcomes, drop_equal)
    trajectories = [outcome.trajectory for outcome in outcomes if outcome.trajectory]
    episodes = [trajectory.episode for trajectory in trajectories]
    advantages, share, health = list[list[float]](), 0.0, Health({}, {})
    if episodes:
        credit = assign_credit(episodes, spec.method, **spec.options)
        share, health = credit.step_credit_share, check_batch(episodes, credit)
        pairs = zip(episodes, credit.advantages, strict=True)
        advantages = [[] if each.group in dropped else values.tolist() for each, values in pairs]
    counts = EpisodeCounts(
        played=len(trajectories),
        retried=sum(len(o.failures) - (o.trajectory is None) for o in outcomes),
        left_out=len(outcomes) - len(trajectories),
        overflowed=sum(trajectory.overflowed for trajectory in trajectories),
        forked=sum(o.assignment.parent is not None for o in outcomes if o.trajectory),
        diverged=sum(trajectory.diverged for trajectory in trajectories),
    )
    played = [step for trajectory in trajectories for step in trajectory.steps]
    steps = StepCounts(
        played=len(played),
        invalid=sum(not step.record.valid for step in played),
        cut_off=sum(not step.sample.reply.complete for step in played),
        trimmed=sum(step.trimmed for step in played),
        replayed=sum(len(trajectory.replayed) for trajectory in trajectories),
        reply_tokens=sum(len(step.sample.reply.tokens) for step in played),
    )
    noted = {code: text for each in trajectories for code, text in each.warnings.items()}
    if groups.dropped == groups.played > 0:
        noted["all_dropped"] = (
            f"Nothing was trained, since the rewards were equal within each of the {groups.played} "
            "groups. Try a warm start, a larger rollout.group_size, or rollout.equal_groups: keep."
        )
    openings = [o.assignment.group for o in outcomes if o.assignment.parent is None]
    if counts.forked and len(openings) == len(set(openings)):
        noted["one_parent"] = (
            "Each group has only one episode from the opening, and its forks all repeat that "
            "episode's first action. So no first action is compared with another. Keep "
            "rollout.forks at least 2 below rollout.group_size."
        )
    # Replacement stops at a group of mixed results, and forks start from the better episodes, so
    # counting either would bias these figures.
    scheduled = [o for o in outcomes if not (o.assignment.replacement or o.assignment.fork)]
    measured = [outcome.trajectory for outcome in scheduled if outcome.trajectory]
    scored = any(trajectory.score is not None for trajectory in measured)
    report = BatchReport(
        success_rate=fmean(t.succeeded for t in measured) if measured else None,
        reward=fmean(t.reward for t in measured) if measured else None,
        score=fmean(t.score or 0 for t in measured) if scored else None,
        step_credit_share=share,
        credit=health.figures,
        episodes=counts,
        steps=steps,
        groups=groups,
        envs=by_env(scheduled),
        env_seconds=fmean(t.env_seconds for t in trajectories) if episodes else 0.0,
        warnings=health.warnings | _lost_data(outcomes, counts, steps) | noted,
    )
    return Batch(report, advantages)


def _count_groups(outcomes: Sequence[Outcome], drop_equal: bool) -> tuple[GroupCounts, set[str]]:
    """Also returns the groups to drop."""
    played = [outcome for outcome in outcomes if outcome.trajectory]
    rewards = defaultdict(list)
    for outcome in played:
        rewards[outcome.assignment.group].append(outcome.reward)
    equal = {group for group, earned in rewards.items() if all_equal(earned)}
    dropped = equal if drop_equal else set()
    counts = GroupCounts(
        played=len(rewards),
        equal=len(equal),
        dropped=len(dropped),
        replacements=len({o.assignment.group for o in played if o.assignment.replacement}),
    )
    return counts, dropped


def _lost_data(
    outcomes: Sequence[Outcome], episodes: EpisodeCounts, steps: StepCounts
) -> dict[str, str]:
    """Warnings about data that was lost, or that the model could not use."""
    warnings = {}
    if causes := [cause for outcome in outcomes for cause in outcome.failures]:
        code = "left_out" if episodes.left_out >= LOST_SHARE * len(outcomes) else "crashes"
        warnings[code] = (
            f"{episodes.retried} attempts were retried and {episodes.left_out} of "
            f"{len(outcomes)} episodes were left out. The last cause: {causes[-1]}"
        )
    if not episodes.played:
        return warnings
    if episodes.overflowed >= LOST_SHARE * episodes.played:
        warnings["overflowed"] = (
            f"{episodes.overflowed} of {episodes.played} episodes ended early because an "
            "observation did not fit agent.max_prompt_tokens."
        )
    if episodes.diverged and episodes.diverged >= LOST_SHARE * episodes.forked:
        warnings["diverged"] = (
            f"{episodes.diverged} of {episodes.forked} forks did not replay as recorded. Forks "
            "need an environment or a program that answers alike, given the same seeds and "
            "actions. Look for clocks, unseeded randomness and state that outlives an episode."
        )
    if steps.trimmed >= LOST_SHARE * steps.played:
        warnings["trimmed"] = (
            f"{steps.trimmed} of {steps.played} prompts lost history to agent.max_prompt_tokens."
        )
    if steps.cut_off >= LOST_SHARE * steps.played:
        warnings["cut_off"] = (
            f"{steps.cut_off} of {steps.played} replies were cut off at agent.max_reply_tokens."
        )
    if steps.invalid >= INVALID_SHARE * steps.played:
        warnings["invalid"] = (
            f"{steps.invalid} of {steps.played} steps were invalid. If the model cannot keep to "
            "the format, try a warm start, or agent.actions: choice if the actions can be listed."
        )
    return warnings
