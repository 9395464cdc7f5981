"""The TensorDict keys that the parts share, beyond TorchRL's action, reward and done flags."""

OBSERVATION = "observation"

CRITIC_OBSERVATION = "critic_observation"
"""Privileged state that only the critic may read."""

POLICY_ID = "policy_id"
"""int64, no trailing dimension: the policy that a row belongs to. Policy 0 is the leader."""

IS_INIT = "is_init"
"""bool `[..., 1]`: recurrent state restarts at this observation."""

VALID = "valid"
"""bool `[..., 1]` under "next": false on the filler step that a simulator spends on a reset."""

MASK = ("collector", "mask")
"""bool, no trailing dimension: the rows that may be learned from. TorchRL's losses honour it."""

FINAL_LOST = "final_observation_lost"
"""bool `[..., 1]` under "next": the observation before the step stands in for the final one."""

SUCCESSES = "successes"
"""float `[..., 1]` under "next": goals reached so far in the episode, read when it ends."""
