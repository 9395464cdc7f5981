import math

import pytest
import torch

from sapg_torchrl.envs.planar.physics import Physics, at_rest, fingertips, links

# The world as docs/planar-hand.md gives it.
G, DT, MASS, HALF = 9.81, 0.004, 0.2, 0.04
WEIGHT = MASS * G
INERTIA = 4 / 3 * MASS * HALF**2

HAND_ASIDE = (-0.4, 0.6, 0, 0, 0, 0, 0)
STAY = (0, 0, 0, 0, 0, 0, 0)


def column(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def physics(friction=0.8, finger_torque=1.0):
    return Physics(
        friction=friction, finger_torque=finger_torque, rail_end=0.42, device=torch.device("cpu")
    )


def loose_box(pose, velocity=(0, 0, 0)):
    return at_rest(column(*HAND_ASIDE), column(*pose))._replace(box_velocity=column(*velocity))


def run(world, bodies, seconds, action=STAY, bucket_x=None):
    for _ in range(round(seconds / DT)):
        bodies = world.substep(bodies, column(*action), bucket_x)
    return bodies


def test_a_box_falls_freely():
    bodies = run(physics(), loose_box((0.2, 1.0, 0.0), (0.5, 0.0, 2.0)), 0.4)
    # Semi-implicit Euler falls g t (t + dt) / 2.
    expected = column(0.4, 1.0 - G * 0.4 * (0.4 + DT) / 2, 0.8)
    torch.testing.assert_close(bodies.box, expected)
    torch.testing.assert_close(bodies.box_velocity, column(0.5, -G * 0.4, 2.0))


def test_a_dropped_box_comes_to_rest_on_the_table():
    bodies = run(physics(), loose_box((0.2, 0.15, 0.3)), 2.0)
    # Two corners, each a spring of 2000 N/m, bear the weight.
    assert bodies.box[1].item() == pytest.approx(HALF - WEIGHT / (2 * 2000), abs=1e-6)
    assert math.sin(2 * bodies.box[2].item()) == pytest.approx(0, abs=1e-4)
    assert bodies.box_velocity.abs().max() < 1e-4


def test_a_sliding_box_stops_where_coulomb_says():
    bodies = run(physics(friction=0.3), loose_box((0.0, HALF - WEIGHT / 4000, 0.0), (1, 0, 0)), 0.6)
    assert bodies.box[0].item() == pytest.approx(1 / (2 * 0.3 * G), rel=0.02)


FRICTION = 0.5
NEEDED = WEIGHT / (2 * FRICTION)
CLOSE = (0, 0, 0, -1, -1, 0, 0)


def pinch(share_of_needed):
    """Return a box in mid-air between two fingertips, whose motors are at their limit."""
    force = share_of_needed * NEEDED
    # The distal servo, of 1.5 Nm/rad, gives a little from its target of -0.3 rad.
    distal = -0.3 + force * 0.07 / 1.5
    # A pad of 1500 N/m and radius 0.015 touches the box at this angle of the proximal link.
    proximal = (HALF + 0.015 - force / 1500 - 0.06 - 0.07 * distal) / (0.08 + 0.07)
    drop = 0.08 * math.cos(proximal) + 0.07 * math.cos(proximal + distal)
    # About the knuckle, the motor balances the squeeze and the friction 0.02 further in.
    torque = force * drop + min(WEIGHT / 2, FRICTION * force) * (0.06 - HALF)
    joints = column(0, 0.5, 0, proximal, proximal, distal, distal)
    return physics(FRICTION, torque), at_rest(joints, column(0, 0.5 - drop, 0))


def test_a_pinch_just_above_coulombs_threshold_holds_without_creeping():
    world, bodies = pinch(1.1)
    settled = run(world, bodies, 0.8, CLOSE)
    later = run(world, settled, 1.0, CLOSE)
    assert later.grip.flatten().tolist() == pytest.approx([1.1 * NEEDED] * 2, rel=0.02)
    slip = [(state.box[1] - state.joints[1]).item() for state in (bodies, settled, later)]
    assert slip[1] == pytest.approx(slip[0], abs=0.01)
    assert slip[2] == pytest.approx(slip[1], abs=1e-5)
    # The arm bears the weight: its speed servo, of 20 N s/m, sinks under it.
    assert later.joint_speeds[1].item() == pytest.approx(-WEIGHT / 20, rel=0.01)


def test_a_pinch_just_below_coulombs_threshold_slips():
    world, bodies = pinch(0.9)
    early = run(world, bodies, 0.08, CLOSE)
    late = run(world, early, 0.06, CLOSE)
    # Friction bears nine tenths of the weight.
    acceleration = (late.box_velocity[1] - early.box_velocity[1]).item() / 0.06
    assert acceleration == pytest.approx(-0.1 * G, abs=0.02 * G)
    assert run(world, late, 0.6, CLOSE).box[1].item() < 2 * HALF


def test_tumbling_boxes_never_gain_energy():
    count, generator = 256, torch.Generator().manual_seed(0)
    spread = torch.rand(6, count, generator=generator) * 2 - 1
    box = column(0.7, 0.35, 0) + column(0.15, 0.1, math.pi) * spread[:3]
    bodies = at_rest(column(*HAND_ASIDE).expand(-1, count), box)
    bodies = bodies._replace(box_velocity=column(1, 2, 20) * spread[3:])

    def energy(state):
        motion = (column(MASS, MASS, INERTIA) * state.box_velocity**2).sum(0) / 2
        return motion + WEIGHT * state.box[1]

    world, start = physics(), energy(bodies)
    for _ in range(30):
        bodies = run(world, bodies, 0.04, bucket_x=torch.full((count,), 0.7))
        assert (energy(bodies) < start).all()


@pytest.mark.parametrize("height", [0.05, 0.085, 0.11])
def test_a_fast_box_does_not_pass_through_the_bucket(height):
    bodies = loose_box((0.48, height, 0.0), (4, 0, 0))
    bodies = run(physics(), bodies, 0.1, bucket_x=torch.tensor([0.7]))
    assert bodies.box[0].item() < 0.58 - HALF


def test_the_table_stops_the_hand():
    bodies = at_rest(column(-0.3, 0.2, 0, 0, 0, 0, 0), column(0.3, HALF, 0))
    straight = (-5 / 11, -5 / 11, 0.5, 0.5)
    bodies = run(physics(), bodies, 1.0, (0, -0.2, 0, *straight))
    # The stalled arm presses with 20 N s/m times 0.26 m/s, through two springs of 2000 N/m.
    heights = fingertips(bodies.joints)[1].flatten().tolist()
    assert heights == pytest.approx([0.015 - 20 * 0.26 / (2 * 2000)] * 2, abs=1e-5)


def test_a_collision_between_hand_and_box_conserves_momentum():
    world = physics()
    bodies = at_rest(column(0, 0.5, 0.3, 0.2, 0.1, -0.4, -0.2), column(0.135, 0.43, 0.5))
    pushed = world.substep(bodies, column(*STAY))
    untouched = world.substep(bodies._replace(box=column(1, 1, 0)), column(*STAY))
    on_box = column(MASS, MASS, INERTIA) * (pushed.box_velocity - untouched.box_velocity)
    on_hand = column(0.5, 0.5, 0.012) * (pushed.joint_speeds - untouched.joint_speeds)[:3]
    assert pushed.grip[1] > 1
    # Angular momentum is taken about the wrist.
    on_box[2] += 0.135 * on_box[1] - (0.43 - 0.5) * on_box[0]
    torch.testing.assert_close(on_hand, -on_box, atol=1e-6, rtol=1e-4)


def test_links_follow_the_joints():
    quarter = math.pi / 2
    x, y = links(column(0, 0, quarter, quarter, 0, 0, -quarter))
    # The hand points right. Its left finger opens downwards; the right one curls its tip in.
    torch.testing.assert_close(x[..., 0], torch.tensor([[0, 0], [0, 0.08], [0, 0]]))
    torch.testing.assert_close(y[..., 0], torch.tensor([[-0.06, 0.06], [-0.08, 0], [-0.07, -0.07]]))
