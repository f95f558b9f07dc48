"""A published vision-language model on visual Sokoban, through the whole service."""

import json
from pathlib import Path

import pytest
from safetensors.torch import load_file

from tests.support import ROOT, run_cli


@pytest.mark.slow
def test_smolvlm_trains_on_visual_sokoban(tmp_path):
    short = "train.updates=2", "rollout.group_size=4", "env.options.max_steps=2", "eval.tasks=0"
    flags = [part for assignment in short for part in ("--set", assignment)]
    job = ROOT / "examples" / "sokoban" / "cpu-image.yaml"
    result = run_cli("train", job, *flags, "--home", tmp_path, "--json")
    assert result.returncode == 0, result.stderr
    record = json.loads(result.stdout)
    assert len(record["updates"]) == 2
    for update in record["updates"]:
        assert update["logprob_gap"] < 1e-3 < update["grad_norm"]
        assert update["tokens"]["computed"] < update["tokens"]["rows"]

    model = Path(record["model_path"])
    adapter = load_file(model / "adapter_model.safetensors")
    assert all(tensor.any() for name, tensor in adapter.items() if "lora_B" in name)  # 0 at first
    assert any("lora_B" in name for name in adapter)
    episode = json.loads((model.parent / "rollouts" / "000001.jsonl").read_text().splitlines()[0])
    assert (model.parent / "rollouts" / episode["steps"][0]["image"]).is_file()
