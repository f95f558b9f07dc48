"""The tuning study gives each method of the six-method study the same budget, on other seeds."""

from stepcredit.studies.plan import plan_study, read_study
from tests.studies.test_plan import EXAMPLE


def test_each_method_is_tuned_alike_and_the_best_setting_carries_over():
    reported = plan_study(read_study(EXAMPLE)).jobs
    for method in {job.arm for job in reported}:
        path = EXAMPLE.with_name("errand-tuning.yaml")
        jobs = plan_study(read_study(path, [f"credit.method={method}"])).jobs
        assert {job.spec.seed for job in jobs}.isdisjoint(job.spec.seed for job in reported)
        assert [job.spec.train.entropy for job in jobs] == [0.5, 0.1]

        best = jobs[-1].spec
        changes = [
            "train.updates=120",
            "eval.every=0",
            f"arms.{method}.train.entropy={best.train.entropy}",
        ]
        final = next(j for j in plan_study(read_study(EXAMPLE, changes)).jobs if j.arm == method)
        assert final.spec.model_copy(update={"name": best.name, "seed": best.seed}) == best
