import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from sapg_torchrl.blocks import Blocks, membership
from sapg_torchrl.errors import UsageError


def test_the_first_blocks_take_the_spare_envs():
    assert Blocks(8, 3).policy_ids().tolist() == [0, 0, 0, 1, 1, 1, 2, 2]


@settings(derandomize=True, deadline=None)
@given(st.integers(1, 70), st.integers(0, 300))
def test_blocks_are_those_of_tensor_split(num_blocks, spare):
    blocks = Blocks(num_blocks + spare, num_blocks)
    sizes = [len(part) for part in torch.arange(blocks.num_envs).tensor_split(num_blocks)]
    assert [blocks.size(j) for j in range(num_blocks)] == sizes
    assert blocks.policy_ids().tolist() == [j for j, n in enumerate(sizes) for _ in range(n)]


def test_more_blocks_than_envs_is_refused_with_both_remedies():
    with pytest.raises(UsageError, match="Raise num_envs to 6 or lower num_blocks to 4"):
        Blocks(4, 6)


@pytest.mark.parametrize("policy", [-1, 3])
def test_an_unknown_policy_is_refused(policy):
    with pytest.raises(UsageError, match=f"policy_id {policy}, but num_policies is 3"):
        membership(torch.tensor([0, policy]), 3)
