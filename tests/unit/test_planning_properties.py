"""The planner's rules hold whatever happens, and whichever of its writes are lost."""

from contextlib import suppress
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

from gpuprofile_api.problems import Cause
from tests.support.world import World

SLOTS = 2
SPEC = {"schedule": {"maxConcurrent": SLOTS}}


def disturb(world, random):
    node, profile = random.choice(["n1", "n2", "n3", "n4", "n5"]), random.choice("pq")
    pod = random.choice([*world.pods.values(), None])
    report = random.choice([*world.reports, None])
    live = pod if pod and not pod.finished else None
    happenings = [
        world.run_kubelets,
        world.run_kubelets,
        world.run_kubelets,
        world.outcomes.clear,  # the operator restarts
        lambda: setattr(world, "now", world.now + timedelta(seconds=random.choice([10, 40, 1000, 90000]))),
        lambda: live and world.fail(live),
        lambda: live and world.change_pod(live, deadline=world.now, disruption=Cause(reason="Evicted", message="")),
        lambda: pod and world.pods.pop(pod.name),
        lambda: report and world.reports.pop(report),
        lambda: world.nodes.pop(node),
        lambda: world.add_node(node),
        lambda: world.change_node(node, ready=random.random() < 0.5),
        lambda: world.occupy(node, gpus=random.randrange(3)),
        lambda: world.profiles.pop(profile),
        lambda: world.apply(profile, dtype=random.choice(["auto", "float16"]), suspend=random.random() < 0.2, **SPEC),
    ]
    with suppress(KeyError):
        random.choice(happenings)()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.randoms(use_true_random=True))
def test_limits_hold_no_result_is_lost_and_the_fleet_recovers(random):
    world = World(5, **SPEC)
    world.apply("q", **SPEC)
    for _ in range(120):
        disturb(world, random)
        had_result = {report.uid for report in world.reports.values() if report.status.result}
        world.step(lambda action: random.random() < 0.75)  # also checks that no node runs two steps
        assert all(report.status.result for report in world.reports.values() if report.uid in had_result)
        for profile in "pq":
            assert len({p.attempt for p in world.pods.values() if p.profile == profile and not p.finished}) <= SLOTS

    world.requested.clear()
    for node in ("n1", "n2", "n3", "n4", "n5"):
        world.add_node(node)
    world.apply("p", **SPEC)
    world.run(1000).run(1000)
    assert world.ready().status == "True"

    world.profiles.clear()
    world.run()
    assert (world.reports, world.pods, [world.published(node) for node in world.nodes]) == ({}, {}, [{}] * 5)
