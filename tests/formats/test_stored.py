"""What each release stored, this one must open whole."""

import json

import pytest

from orchestrator import Phase
from orchestrator.api.disruption.rollout import RolloutStatus
from orchestrator.controllers.disruption.nodes import markers
from orchestrator.controllers.disruption.storage import record
from orchestrator.controllers.disruption.storage.store import FORMAT_VERSION, Stored
from orchestrator.kube.objects import frameworks
from orchestrator.kube.objects.spreads import MARK, mark_of
from tests.formats.checkout import CONTROLLERS
from tests.formats.releases import RELEASES, commands_in, contains, load


def test_a_release_is_pinned_with_commands_in_every_phase_and_messages_for_every_controller():
    stored = [load(release, "stored") for release in RELEASES]

    assert {status["phase"] for each in stored for status in commands_in(each).values()} == set(Phase)
    assert {key for each in stored for key, kind, *_ in each["redis"] if kind == "list"} >= set(CONTROLLERS)


@pytest.mark.parametrize("release", RELEASES)
def test_no_stored_field_is_lost_in_reading(release):
    fixture, pairs = load(release, "stored"), []
    for obj in fixture["objects"]:
        if obj["kind"] in ("Disruption", "Framework") and "status" not in obj:
            continue
        if obj["kind"] == "Disruption":
            status = record.status_of(obj)
            written = record.progress_of(status) | record.conditions_for(status, obj)
            pairs.append((written, obj["status"] | {"version": FORMAT_VERSION}))
        elif obj["kind"] == "NodeRollout":
            pairs.append((RolloutStatus.parse(obj["status"]).document(), obj["status"]))
        elif obj["kind"] == "Framework":
            pairs.append((frameworks.stored_form(frameworks.status_of(obj), None), obj["status"]))
        elif mark := mark_of(obj):
            pairs.append((json.loads(mark.text()), json.loads(obj["metadata"]["annotations"][MARK])))
        for annotation in (markers.MARKER, markers.DRAINED):
            if text := obj["metadata"].get("annotations", {}).get(annotation):
                pairs.append((markers.marker_of(obj, annotation).document(), json.loads(text)))
    for key, _, _, fields in fixture["redis"]:
        if ":command:" in key:
            pairs.append((Stored.parse(key, fields).status.document(), json.loads(fields["status"])))

    assert len(pairs) >= 20
    assert [stored for read, stored in pairs if not contains(read, stored)] == []
