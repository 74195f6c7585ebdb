"""Other projects' CRDs and examples, which are not part of this repository.

Copy them into the folder that `UPSTREAM_MANIFESTS` names:

karpenter/v1/                   The NodeClaim and NodePool CRDs.
frameworkcontroller/example/    Its `example` folder.
volcano/crds/, examples/        The Job, JobFlow and JobTemplate CRDs, and the JobFlow example.
chaos-mesh/crds/, examples/     The Workflow, WorkflowNode, Schedule, StatusCheck and chaos CRDs, and the examples
                                `serial`, `custom-task` and `status-check`.
kruise/v1.9.0/                  The WorkloadSpread CRD.
"""

import os
from pathlib import Path

import pytest
import yaml

UPSTREAM = Path(os.environ.get("UPSTREAM_MANIFESTS", Path(__file__).parents[3] / "shared/upstream"))


def upstream_files(pattern):
    files = sorted(UPSTREAM.glob(pattern))
    if not files:
        pytest.skip(f"{pattern} is not part of this repository; see docs/development.md")
    return files


def upstream_documents(pattern):
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return [each for file in upstream_files(pattern) for each in yaml.load_all(file.read_bytes(), loader) if each]
