import json
import re
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from torchrl.data import Bounded, Categorical, Composite, OneHot, Unbounded
from torchrl.envs import ExplorationType

from sapg_torchrl.deployment import Policy, export_onnx, load_policy
from sapg_torchrl.deployment.exporting import FlatPolicy
from sapg_torchrl.errors import UsageError
from sapg_torchrl.modules import ActorCritic
from sapg_torchrl.specs import EnvSpecs
from tests.support import ROOT, TINY, Walk, collect

FAR = {"offset": 100, "gain": 50, "bounds": [0, 10], "lengths": [25]}


@pytest.mark.parametrize(("rnn", "policy"), [("null", 0), ("lstm", 2), ("gru", 0)])
def test_the_file_and_the_loaded_policy_give_what_the_env_is_given_in_play(sapg, rnn, policy):
    kwargs = [f"task.kwargs.{name}={value}" for name, value in FAR.items()]
    model = (f"model.rnn={rnn}", "algo.lr=0.01", "model.separate_critic=true", "precision=bf16")
    sapg("train", *TINY, *kwargs, *model, "max_frames=144", "run_dir=run")
    sapg("export", "checkpoint=run", f"policy={policy}", "out=my policy.onnx")
    assert sorted(path.name for path in Path().iterdir()) == ["my policy.onnx", "run"]
    session, loaded = (
        onnxruntime.InferenceSession("my policy.onnx"),
        load_policy("run", policy=policy),
    )

    for batch in (1, 7):
        env, state = Walk(batch, **FAR), None
        played = {"only_policy": policy, "exploration_type": ExplorationType.DETERMINISTIC}
        rollout = collect(env, loaded.model, 50, **played)
        feed = {}
        for step, given in zip(rollout.unbind(1), env.actions, strict=True):
            if step["is_init"].all() and loaded.state_size:
                state, feed["state"] = None, np.zeros((batch, loaded.state_size), np.float32)
            feed["observation"] = step["observation"].numpy()
            action, *rest = session.run(None, feed)
            feed |= {"state": rest[0]} if rest else {}
            np.testing.assert_allclose(action, given, rtol=0, atol=1e-5)
            action, state = loaded(feed["observation"], state)
            torch.testing.assert_close(action, given, rtol=0, atol=1e-6)

    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["inputs"])["observation"]["shape"] == [3]
    assert json.loads(metadata["outputs"])["action"]["high"] == [10]
    assert [metadata[name] for name in ("task", "frames", "policy")] == [
        "tests.support.Walk",
        "144",
        str(policy),
    ]
    assert [x.name for x in session.get_outputs()] == ["action", "next_state"][
        : 1 + (rnn != "null")
    ]
    assert str(ROOT).encode() not in Path("my policy.onnx").read_bytes()


def untrained(action, observation=None, **options):
    observation = observation or Composite(observation=Unbounded((2, 3)))
    specs = EnvSpecs(observation, action, Composite(secret={"state": Unbounded((1,))}))
    model = ActorCritic(specs, num_policies=2, mlp=[8], **options)
    with torch.no_grad():
        model.action_head.linear.weight *= 1000
    return Policy(model)


MIXED = Composite(
    arm=Composite(joints=Unbounded((3,)), touch=Unbounded((2,), dtype=torch.uint8)),
    state=Categorical(4),
)
HALF_OPEN = Bounded(torch.tensor([[-1, 0, -torch.inf]]), torch.tensor([[1, torch.inf, 2]]))


@pytest.mark.parametrize(
    ("action", "observation", "options"),
    [
        (Categorical(5), MIXED, {"rnn": "gru", "rnn_units": 4}),
        (OneHot(3), None, {"normalize_observation": False}),
        (HALF_OPEN, Composite(position=Categorical(6)), {}),
    ],
    ids=["dict_gru_choice", "matrix_one_hot", "index_half_open"],
)
def test_every_kind_of_input_and_output(tmp_path, action, observation, options):
    policy = untrained(action, observation, **options)
    assert export_onnx(policy, tmp_path / "a.onnx") <= 1e-5
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    names = (
        ["arm.joints", "arm.touch", "state", "recurrent_state"]
        if observation is MIXED
        else ["observation"]
    )
    assert [x.name for x in session.get_inputs()] == names
    assert "Infinity" not in session.get_modelmeta().custom_metadata_map["outputs"]
    inputs = {name: spec.rand((40,)) for name, spec in policy.inputs.items()}
    state = {"recurrent_state": np.zeros((40, 4), np.float32)} if policy.state_size else {}
    got = torch.tensor(session.run(None, {k: x.numpy() for k, x in inputs.items()} | state)[0])
    assert action.expand(40, *action.shape).is_in(got)
    assert len(got.unique(dim=0)) > 1
    torch.testing.assert_close(got, policy(inputs)[0])


def test_standardized_pixels_are_part_of_the_export(tmp_path):
    screen = Composite(observation=Bounded(0, 255, (2, 6, 6), dtype=torch.uint8))
    policy = untrained(Bounded(-9, 9, (2,)), screen, standardize_images=True)
    pixels = screen.rand((64,))
    before = policy(dict(pixels))[0]
    policy.model.guess_statistics(pixels.clone().set(("secret", "state"), torch.randn(64, 1)))
    export_onnx(policy, tmp_path / "a.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "a.onnx")
    got = torch.tensor(session.run(None, {"observation": pixels["observation"].numpy()})[0])
    torch.testing.assert_close(got, policy(dict(pixels))[0], atol=1e-4, rtol=0)
    assert not torch.allclose(got, before, atol=0.01)


def test_an_export_that_disagrees_leaves_the_old_file_alone(tmp_path, monkeypatch):
    forward = FlatPolicy.forward
    monkeypatch.setattr(FlatPolicy, "forward", lambda self, x: (forward(self, x)[0] + 3e-5,))
    (tmp_path / "a.onnx").write_text("old")
    policy = untrained(Bounded(-1, 1, (2,)))
    # With statistics its inputs are clipped, which keeps rounding well below the difference.
    first = policy.model.specs.observation.rand((64,)).set(("secret", "state"), torch.randn(64, 1))
    policy.model.guess_statistics(first)
    with pytest.raises(UsageError, match=r"differs from the trained policy by 3(\.1)?e-05"):
        export_onnx(policy, tmp_path / "a.onnx")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_bad_requests_are_refused(sapg, monkeypatch):
    sapg("train", *TINY, "max_frames=1", "run_dir=run")
    assert "checkpoint=PATH" in sapg.refused("export")
    assert "from 0 to 5" in sapg.refused("export", "checkpoint=run", "policy=6")
    assert "create its folder" in sapg.refused("export", "checkpoint=run", "out=no/a.onnx")
    assert ".onnx file" in sapg.refused("export", "checkpoint=run", "out=run/config.yaml")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert 'pip install ".[onnx]"' in sapg.refused("export", "checkpoint=run")
    with pytest.raises(UsageError, match=re.escape("shape [batch, 3], not [3]")):
        load_policy("run")(np.zeros(3))
    with pytest.raises(UsageError, match="takes no state"):
        load_policy("run")(np.zeros((1, 3)), np.zeros((1, 4)))


def test_an_export_has_the_oldest_ir_version_and_replaces_no_other_runs(sapg):
    import onnx

    for seed in (1, 2):
        sapg("train", *TINY, "max_frames=48", f"seed={seed}", f"run_dir=run{seed}")
    sapg("export", "checkpoint=run1")
    # Opset 18 came with IR version 8.
    assert onnx.load("policy.onnx").ir_version == 8
    onnx.checker.check_model("policy.onnx")
    first = Path("policy.onnx").read_bytes()
    assert "is no export of this run" in sapg.refused("export", "checkpoint=run2")
    assert Path("policy.onnx").read_bytes() == first
    sapg("train", "run_dir=run1", "max_frames=96", "algo.lr=0.1", "algo.stop_kl=1")
    sapg("export", "checkpoint=run1")
    assert Path("policy.onnx").read_bytes() != first
