import sys
from pathlib import Path

import pytest

from orchestrator.api.errors import InvalidInput
from orchestrator.sandbox.providers.cluster_api import manager


def test_missing_program_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="there is no program"):
        manager.checked(tmp_path / "manager", tmp_path)


def test_program_is_refused_without_its_crds():
    with pytest.raises(InvalidInput, match="needs its own CRDs"):
        manager.checked(Path(sys.executable), None)


def test_folder_without_crds_is_refused(tmp_path):
    (tmp_path / "kustomization.yaml").write_text("resources: []")

    with pytest.raises(InvalidInput, match="has no CRD"):
        manager.read_crds(tmp_path)
