"""The orchestrator's own fixtures work beside either Karpenter."""

from orchestrator import Phase
from orchestrator.kube.objects.meta import name_of


def test_replacement_counts_as_the_one_machine_bought(peer, fleet, stepper):
    peer.pool(boot_delay="1s")
    (old,) = peer.nodes()

    stepper.start(candidates=[old], launch=True)

    assert stepper.finish().phase is Phase.SUCCEEDED
    (new,) = peer.await_nodes(1)
    assert list(map(name_of, peer.bought())) == [name_of(fleet.claim(new))]
    assert len(peer.created()) == 2
