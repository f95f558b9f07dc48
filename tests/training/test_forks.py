"""Episodes that start from a step of an earlier one."""

import asyncio
import itertools
import json
import random
import sys
from collections import Counter
from dataclasses import replace
from statistics import fmean

import numpy as np
import openai
import pytest

from stepcredit.credit import Options, assign_credit, method_names, read_rollouts
from stepcredit.credit.diagnostics.chat_keys import find_merges
from stepcredit.credit.diagnostics.health import check_batch
from stepcredit.credit.diagnostics.splitters import find_splitters
from stepcredit.credit.formats.episodes import parse_episodes
from stepcredit.credit.graph.fork_points import NO_STEP, choose_fork_points
from stepcredit.credit.graph.state_graph import build_graph
from stepcredit.credit.registry import find_method
from stepcredit.job.resolve import resolve_job
from stepcredit.rollout.player import Player
from stepcredit.storage.results import save_batch
from stepcredit.studies.plan import plan_study, read_study
from stepcredit.training.batch import build_batch
from stepcredit.training.forks import plan_forks
from stepcredit.training.local import LocalTeam, MemoryJournal
from stepcredit.types.batch import credited_steps
from stepcredit.types.sampling import Reply
from stepcredit.types.trajectory import Assignment, Fork, Outcome
from stepcredit.warm_start.files import read_demonstrations
from stepcredit_protocol.errors import InputError
from stepcredit_protocol.rollout import EpisodeExtras
from tests.program.support import ASKED, CALL, TOOLS, Script, ask, program_job, say
from tests.program.test_programs import command
from tests.support import ROOT, job_document, make_job
from tests.training.support import attempt, run_example, saved_episodes
from tests.training.test_mix import mix
from tests.training.walks import AsyncReseeding, Fickle, Reseeding, Windy
from tests.vision_models import make_qwen, save_model

PARENT = Assignment("g", "train", 0, 1, 1.0)


def walk_job(model, kind, rollout=(), **options):
    env = {"name": f"{kind.__module__}:{kind.__name__}", "options": options}
    return make_job(model, env=env, rollout=dict(rollout), eval={"tasks": 0})


def fork_of(job, steps, replies=None):
    """A parent, its fork, and the requests that the fork sent to the sampler."""

    async def go():
        player, requests = Player(job), []
        script = Script(player._agent.chat, replies)

        async def generate(request):
            requests.append(request)
            if replies:
                return await script(request)
            return Reply(request.choices[0], (-1.0,) * len(request.choices[0]), 0)

        try:
            parent = await player.play(PARENT, generate)
            assert parent.failures == ()
            requests.clear()
            assignment = replace(PARENT, seed=2, fork=Fork(0, steps))
            return parent, await player.play(assignment, generate, parent=parent), requests
        finally:
            await player.close()

    return asyncio.run(go())


@pytest.fixture(scope="module")
def run(tiny_model, tmp_path_factory):
    folder, journal, learned = tmp_path_factory.mktemp("forks"), MemoryJournal(), []

    class Team(LocalTeam):
        async def learn(self, episodes, advantages):
            learned.append(credited_steps((each.outcome for each in episodes), advantages))
            return await super().learn(episodes, advantages)

    job = walk_job(tiny_model, Windy, {"groups": 3, "group_size": 6, "forks": 3})
    attempt(job, folder, journal, team_class=Team)
    return job, folder, journal.updates, learned


def test_a_fork_repeats_its_parent_and_costs_the_sampler_only_its_own_steps(run):
    _, folder, records, _ = run
    for record in records:
        episodes = saved_episodes(folder, record.update)
        assert ["replayed_steps" in each for each in episodes] == ([False] * 3 + [True] * 3) * 3
        for number, fork in enumerate(episodes):
            if replayed := fork.get("replayed_steps"):
                parent = episodes[number // 6 * 6 + fork["forked_from"] - 1]["steps"]
                for step, original in zip(replayed, parent, strict=False):
                    assert "advantage" not in step
                    assert all(original[key] == value for key, value in step.items())
                assert fork["steps"][0]["state"] == parent[len(replayed)]["state"]
        own = sum(len(each["steps"]) for each in episodes)
        assert record.sampler.requests == record.steps.played == own
        assert record.steps.replayed == 18 * 3 - own
        assert (record.episodes.forked, record.episodes.diverged) == (9, 0)


def test_a_shared_step_is_trained_once_for_all_episodes_that_share_it(run):
    job, folder, _, learned = run
    episodes = saved_episodes(folder, 1)
    credit = assign_credit(episodes, job.credit.method, **job.credit.options)
    saved = [step for each in episodes for step in each["steps"]]
    assert [step["advantage"] for step in saved] == np.concatenate(credit.advantages).tolist()
    assert credit.graph.visits[credit.graph.state[0]] == 3

    forks = Counter(
        (each["group"], each["forked_from"], place)
        for each in episodes
        for place in range(len(each.get("replayed_steps", ())))
    )
    weights = [
        1 + forks[each["group"], number % 6 + 1, place]
        for number, each in enumerate(episodes)
        for place in range(len(each["steps"]))
    ]
    assert [step.get("weight", 1) for step in saved] == weights
    trained = [step.advantage for episode in learned[0] for step in episode]
    assert trained == [w * step["advantage"] for w, step in zip(weights, saved, strict=True)]


def test_the_reported_reward_is_that_of_the_episodes_from_the_opening(run):
    _, folder, records, _ = run
    for record in records:
        first = [
            each for each in saved_episodes(folder, record.update) if "forked_from" not in each
        ]
        assert record.success_rate == fmean(each["end"] == "success" for each in first)
        earned = [sum(step["reward"] for step in each["steps"]) for each in first]
        assert record.reward == pytest.approx(fmean(earned))


def test_timing_does_not_change_the_forks(run, tmp_path):
    job, folder, *_ = run
    delays = random.Random(0)

    class Team(LocalTeam):
        async def generate(self, request):
            await asyncio.sleep(delays.random() / 50)
            return await super().generate(request)

    attempt(job.with_updates(1), tmp_path, MemoryJournal(), team_class=Team)
    assert saved_episodes(tmp_path, 1) == saved_episodes(folder, 1)


def test_every_method_and_a_warm_start_read_a_file_with_forks(run):
    path = next(run[1].glob("*/rollouts/000001.jsonl"))
    episodes = read_rollouts(path)
    for method in method_names():
        credit = assign_credit(episodes, method, **find_method(method).without_models)
        assert list(map(len, credit.advantages)) == [len(each.steps) for each in episodes]
    whole, own = credit.graph.with_replays()
    assert whole.total_reward == pytest.approx(credit.graph.total_reward)
    assert whole.reward[own].tolist() == credit.graph.reward.tolist()
    for line in read_demonstrations(str(path)):
        pairs = zip(line.content.episode.steps, line.content.saved.steps, strict=True)
        assert [step.action == saved.reply.strip() for step, saved in pairs] == [True] * 3


@pytest.mark.parametrize(
    ("change", "replayed", "sampled"),
    [(None, 2, 1), ("observation", 1, 2), ("state", 1, 2), ("reward", 1, 2), ("end", 0, 1)],
)
def test_a_replay_that_differs_goes_on_with_the_model(tiny_model, change, replayed, sampled):
    Fickle.episodes = itertools.count()
    job = walk_job(tiny_model, Fickle, change=change)
    parent, fork, requests = fork_of(job, steps=2)
    assert (len(fork.trajectory.replayed), len(fork.trajectory.steps)) == (replayed, sampled)
    assert (len(requests), fork.failures) == (sampled, ())
    report = build_batch([parent, fork], job.credit).report
    assert (report.episodes.forked, report.episodes.diverged) == (1, bool(change))
    assert ("diverged" in report.warnings) == bool(change)


@pytest.mark.parametrize(
    ("kind", "isolated"), [(Windy, False), (Reseeding, False), (AsyncReseeding, True)]
)
def test_a_fork_has_its_own_noise_if_the_environment_reseeds(tiny_model, kind, isolated):
    env = {"name": f"{kind.__module__}:{kind.__name__}", "isolated": isolated}
    _, fork, _ = fork_of(make_job(tiny_model, env=env), steps=1)
    parents, own = random.Random(PARENT.seed), random.Random(fork.assignment.seed)
    later = parents if kind is Windy else own
    gusts = [round(step.reward % 1 * 1000) for step in fork.trajectory.episode.whole().steps]
    assert gusts == [wind.randrange(100) for wind in (parents, later, later)]
    assert (len(fork.trajectory.replayed), fork.trajectory.diverged) == (1, False)


@pytest.mark.slow
def test_a_mix_with_a_command_is_forked_ahead_of_time_and_in_replacements(tiny_model, tmp_path):
    """All episodes of the command earn the same, so its group is replaced and dropped."""
    program = program_job(tiny_model, tmp_path, options=command("call(); call()")).env.options
    envs = [
        {"name": "tests.training.walks:Reseeding", "agent": {"actions": "choice"}},
        {
            "name": "program",
            "options": program,
            "isolated": False,
            "agent": {"max_reply_tokens": 3},
        },
    ]
    rollout = {"group_size": 2, "forks": 1, "max_staleness": 1}
    rollout |= {"equal_groups": "replace", "max_replacements": 1}
    document = job_document(tiny_model, env=mix(*envs), rollout=rollout, eval={"tasks": 0})
    attempt(
        resolve_job(document | {"agent": {}}).with_updates(2), tmp_path, journal := MemoryJournal()
    )
    for record in journal.updates:
        assert (record.episodes.forked, record.episodes.diverged) == (3, 0)
        assert (record.groups.replacements, record.groups.dropped) == (1, 2)
        saved = saved_episodes(tmp_path, record.update)
        assert [each.get("forked_from") for each in saved] == [None, 1] * 3
        for parent, fork in zip(saved[::2], saved[1::2], strict=True):
            assert fork["env"] == parent["env"]
            assert fork["replayed_steps"][0]["reply"] == parent["steps"][0]["reply"]
            assert ("advantage" in fork["steps"][0]) == (fork["env"] != "program")


@pytest.mark.slow
def test_a_fork_keeps_the_images_of_its_replayed_steps(tmp_path):
    env = {"name": "tests.training.walks:Pictured"}
    rollout = {"groups": 1, "group_size": 2, "forks": 1}
    model = save_model(tmp_path / "model", *make_qwen())
    job = make_job(model, env=env, agent={"history": "all"}, rollout=rollout, eval={"tasks": 0})
    attempt(job.with_updates(1), tmp_path, journal := MemoryJournal())
    [record], (parent, fork) = journal.updates, saved_episodes(tmp_path, 1)
    assert (record.episodes.forked, record.episodes.diverged) == (1, 0)
    shown = [step["image"] for step in (*fork["replayed_steps"], fork["steps"][0])]
    assert shown == [step["image"] for step in parent["steps"][: len(shown)]]
    assert all(any(tmp_path.glob(f"*/rollouts/{name}")) for name in shown)


@pytest.mark.parametrize(("forks", "warns"), [(0, False), (1, False), (2, True)])
def test_a_job_warns_if_no_first_action_can_be_compared(tiny_model, tmp_path, forks, warns):
    job = walk_job(tiny_model, Windy, {"groups": 2, "group_size": 3, "forks": forks})
    journal = MemoryJournal()
    attempt(job, tmp_path, journal)
    assert sum("no first action is compared" in text for _, text in journal.messages) == warns


def test_forks_pass_over_episodes_that_were_left_out(tiny_model, tmp_path):
    job = walk_job(tiny_model, Windy, {"forks": 1})
    parent, fork, _ = fork_of(job, steps=2)
    lost = Outcome(PARENT, None, ("It crashed.",))
    assert plan_forks([lost, lost], job)[0].steps == 0
    assert plan_forks([lost, parent], job) == [Fork(parent=1, steps=2)]

    outcomes = [lost, parent, replace(fork, assignment=replace(PARENT, fork=Fork(1, 2)))]
    save_batch(outcomes, build_batch(outcomes, job.credit).advantages, 1, str(tmp_path / "saved"))
    first, second = map(json.loads, (tmp_path / "saved").read_text().splitlines())
    assert [step.get("weight") for step in first["steps"]] == [2, 2, None]
    assert second["forked_from"] == 1


def tool_loop(client, result):
    """Asks a simulated user, calls a tool twice, and answers."""
    messages = [{"role": "user", "content": say(client, ASKED, model="untrained")}]
    for turn in range(2):
        messages.append(message := ask(client, messages, tools=TOOLS).choices[0].message)
        if (content := result(turn)) is None:
            return "3"
        messages.append(
            {"role": "tool", "tool_call_id": message.tool_calls[0].id, "content": f"sum={content}"}
        )
    return say(client, messages, tools=TOOLS)


@pytest.mark.parametrize(
    ("second_run", "replayed", "sampled"), [("3", 2, 1), ("4", 1, 2), (None, 0, 2)]
)
def test_the_endpoint_replays_a_programs_calls(tiny_model, tmp_path, second_run, replayed, sampled):
    runs = itertools.count()

    def solve(task, endpoint):
        first_result = second_run if next(runs) else "3"
        with openai.OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
            return tool_loop(client, lambda turn: "3" if turn else first_result)

    def replies(prompt):
        return "Add." if "tools" not in prompt else CALL if prompt.count("sum=") < 2 else "3"

    sys.modules[__name__].solve = solve
    options = {"run": f"{__name__}:solve"}
    job = program_job(tiny_model, tmp_path, options=options, env={"isolated": False})
    parent, fork, requests = fork_of(job, 2, replies)
    assert (len(parent.trajectory.steps), fork.failures, fork.reward) == (3, (), 1)
    assert (len(fork.trajectory.replayed), len(requests)) == (replayed, sampled)
    assert fork.trajectory.replayed == parent.trajectory.steps[:replayed]
    assert fork.trajectory.diverged == (second_run != "3")
    assert not {request.seed for request in requests} & {s.seed for s in parent.trajectory.steps}


def test_a_programs_calls_are_replayed_in_whatever_order_they_arrive(tiny_model, tmp_path):
    orders = iter([("red", "blue"), ("blue", "red")])

    def solve(task, endpoint):
        with openai.OpenAI(base_url=endpoint.base_url, api_key=endpoint.api_key) as client:
            for topic in next(orders):
                say(client, [{"role": "user", "content": topic}])
            return say(client)

    sys.modules[__name__].solve = solve
    options = {"run": f"{__name__}:solve"}
    job = program_job(tiny_model, tmp_path, options=options, env={"isolated": False})
    parent, fork, requests = fork_of(job, 1, ["3"])
    assert [step.record for step in fork.trajectory.replayed] == [parent.trajectory.steps[0].record]
    assert (len(requests), fork.trajectory.diverged, fork.reward) == (2, False, 1)


def graph_of(*episodes):
    """Each episode is its reward and the letters of its states."""
    lines = [
        {
            "group": "g",
            "end": "failure",
            "steps": [
                {"state": state, "action": "go", "reward": reward * (state == states[-1])}
                for state in states
            ],
        }
        for reward, states in episodes
    ]
    return build_graph(parse_episodes(lines), Options())


@pytest.mark.parametrize(
    ("episodes", "chances", "states"),
    [
        ([(0, "abc"), (1, "ade")], {}, "ede"),
        ([(0, "abc"), (0, "ade")], {}, "ceb"),
        ([(0, "abc"), (1, "ade")], {"e": 1.0}, "ddd"),
        ([(0, "abc"), (0, "ade")], {"e": 0.499999}, "ceb"),
        ([(0, "ab"), (0, "ab"), (0, "ac")], {}, "cbc"),
    ],
)
def test_forks_go_to_doubtful_late_steps_of_good_episodes(episodes, chances, states):
    graph = graph_of(*episodes)
    chance = np.array([chances.get(graph.keys[state], 0.5) for state in graph.state])
    [points] = choose_fork_points(graph, chance, 3)
    assert "".join(graph.keys[state] for state in graph.state[points]) == states


def test_episodes_of_one_step_cannot_be_forked():
    points = choose_fork_points(graph_of((0, "a"), (1, "a")), np.full(2, 0.5), 2)
    assert points.tolist() == [[NO_STEP] * 2]


def line_of(states, replayed=0, reward=0, end="failure"):
    steps = [{"state": state, "action": "go", "reward": reward} for state in states]
    return {"group": "g", "end": end, "replayed_steps": steps[:replayed], "steps": steps[replayed:]}


def test_a_step_counter_is_recognised_in_forks():
    lines = [
        line_of([f"turn {turn} in the {'hall' if turn % 2 else 'yard'}" for turn in range(12)], cut)
        for cut in (0, 2, 3, 5, 7)
    ]
    found = find_splitters(build_graph(parse_episodes(lines), Options()))
    assert [each.kind for each in found] == ["step counter"]


def test_a_fork_knows_the_results_that_it_replayed():
    states = [json.dumps([{"role": "tool", "content": text}]) for text in "abc"]
    lines = [line_of(states), line_of(states, replayed=2)]
    assert find_merges(build_graph(parse_episodes(lines), Options()), ()) is None


def test_a_late_fork_is_not_taken_for_an_episode_that_quit():
    lines = [line_of("abcd", reward=-1), line_of("abce", replayed=3, reward=-1)]
    lines[1]["steps"][0]["reward"] = -0.5
    episodes = parse_episodes(lines)
    assert "quitting_pays" not in check_batch(episodes, assign_credit(episodes, "grpo")).warnings


@pytest.mark.parametrize("foreign", [3, "none", [0, 1], [{"id": 1}], {"count": 2}])
def test_a_file_from_elsewhere_may_use_the_names_of_a_forks_keys(foreign):
    line = line_of("ab", reward=1) | {"replayed_steps": foreign}
    line["steps"][0]["weight"] = foreign
    assert assign_credit([line]).graph.total_reward.tolist() == [2]
    assert EpisodeExtras.read(line).replayed_steps is None


def test_bad_forks_are_named():
    with pytest.raises(InputError, match="forks is 4 and must be below group_size"):
        make_job("model", rollout={"forks": 4})
    step = {"state": "a", "action": "go", "reward": 0}
    episode = {"group": "g", "end": "failure", "steps": [step]}
    with pytest.raises(InputError, match="replayed step 2 has no 'action'"):
        assign_credit([episode | {"replayed_steps": [step, {"state": "b"}]}])


@pytest.mark.slow
def test_the_example_trains(tiny_model, tmp_path):
    smaller = "eval.tasks=0", "rollout.groups=1", "agent.max_steps=4"
    [record] = run_example("forks", tiny_model, tmp_path, *smaller).updates
    assert (record.episodes.forked, record.episodes.diverged) == (6, 0)


def test_the_study_differs_only_in_its_forks_for_each_of_five_seeds():
    jobs = plan_study(read_study(ROOT / "examples/studies/forks.yaml")).jobs
    sizes = [(job.spec.rollout.group_size, job.spec.rollout.forks) for job in jobs]
    assert sizes == [(8, 0), (8, 6)] * 5
