"""`POST /v1/credit`, in an app that holds only its router."""

import json

import pytest
from fastapi import FastAPI
from fastapi.responses import JSONResponse
from fastapi.testclient import TestClient

from stepcredit.credit import InputError, assign_credit, method_names
from stepcredit_services.api import credit as api
from stepcredit_services.settings import Settings
from tests.credit.helpers import episode, offline, random_batch

BATCH = [line | {"task": "win"} for line in random_batch(0)]


@pytest.fixture
def client():
    app = FastAPI()
    app.state.settings = Settings()
    app.include_router(api.router)
    app.add_exception_handler(InputError, lambda _, error: JSONResponse(str(error), 422))
    return TestClient(app)


def post(client, body):
    headers = {"content-type": "application/json"}
    return client.post("/v1/credit", content=json.dumps(body), headers=headers)


@pytest.mark.parametrize("method", method_names())
def test_the_answer_is_the_librarys(client, method):
    options = offline(method) | {"gamma": 0.9, "key_ignore": ["timestamps"], "similarity": 0.9}
    answer = post(client, {"episodes": BATCH, "method": method, "options": options}).json()
    credit = assign_credit(BATCH, method, **options)
    assert answer["advantages"] == [values.tolist() for values in credit.advantages]
    assert answer["step_credit_share"] == credit.step_credit_share
    assert answer["options"].items() >= options.items()


def test_the_answer_carries_warnings(client):
    answer = post(client, {"episodes": [episode("a", 1), episode("b")]}).json()
    assert (answer["method"], list(answer["warnings"])) == ("gated-bepo", ["no_repeats"])


def test_the_schema_describes_episodes(client):
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert schemas["Episode"]["required"] == ["group", "end", "steps"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"episodes": []}, "no episodes"),
        ({"episodes": 3}, "Expected a list"),
        ({"episodes": [episode("s", float("nan"))]}, "Episode 1: 'reward' of step 1"),
        ({"method": "gigp"}, "Did you mean 'gigpo'?"),
        ({"option": {}}, "Did you mean 'options'?"),
        ({"options": {"gama": 1}}, "Unknown key 'options.gama'"),
        ({"options": {"key_ignore": ["(a+)+$"]}}, "takes only timestamps, ids, numbers"),
        ({"options": {"key_ignore": ["ids"] * 4}}, "once each"),
        ({"options": {"sweeps": 10**9}}, "options.sweeps"),
        ({"method": "gepo", "options": {"encoder": "some/folder"}}, "the server loads only"),
    ],
)
def test_a_bad_request_is_named(client, change, message):
    response = post(client, {"episodes": BATCH} | change)
    assert response.status_code == 422
    assert message in response.json()


@pytest.mark.parametrize(
    ("limit", "method", "options", "message"),
    [
        ("MAX_STEPS", "grpo", {}, "steps, and"),
        ("MAX_GROUP_STEPS", "grpo", {}, "steps in one group"),
        ("MAX_SWEPT_STEPS", "gated-bepo", {"sweeps": 20}, "sweeps × steps"),
        ("MAX_COMPARED_CHARACTERS", "gigpo", {"similarity": 0.9}, "similarity"),
        ("MAX_PATH_SEARCH", "gepo", {"semantic_weight": 0}, "states × steps"),
        ("MAX_ENCODED_TEXTS", "gepo", {}, "texts to encode"),
        ("MAX_ENCODED_CHARACTERS", "gepo", {}, "characters to encode"),
    ],
)
def test_costly_work_is_refused(client, monkeypatch, limit, method, options, message):
    monkeypatch.setattr(api, limit, 2)
    response = post(client, {"episodes": BATCH, "method": method, "options": options})
    assert response.status_code == 422
    assert message in response.json()
