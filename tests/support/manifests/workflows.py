"""Workflow manifests."""

from orchestrator.api.workflow import CHAOS_KINDS
from orchestrator.controllers.workflow.kinds import WORKFLOW

_ACTIONS = {"AWSChaos": "ec2-stop", "AzureChaos": "vm-stop", "BlockChaos": "delay", "DNSChaos": "error"}
_ACTIONS |= {"GCPChaos": "node-stop", "IOChaos": "latency", "JVMChaos": "gc", "NetworkChaos": "partition"}
_ACTIONS |= {"PhysicalMachineChaos": "clock", "PodChaos": "pod-failure"}
_VALUES = {"mode": "one", "selector": {}, "target": "Request", "failKernRequest": {"failtype": 0}}


def workflow(*templates, name="wf", **metadata):
    """The first template is the entry."""
    return WORKFLOW.new({"name": name, **metadata}, spec={"entry": templates[0]["name"], "templates": list(templates)})


def template(name, template_type, deadline=None, **fields):
    return {"name": name, "templateType": template_type, **({"deadline": deadline} if deadline else {}), **fields}


def serial(*children, name="entry", deadline=None):
    return template(name, "Serial", deadline, children=list(children))


def parallel(*children, name="entry", deadline=None):
    return template(name, "Parallel", deadline, children=list(children))


def pause(name):
    return template(name, "Suspend", "1h")


def chaos_field(kind, **fields):
    field, required = CHAOS_KINDS[kind]
    values = {**_VALUES, "action": _ACTIONS.get(kind)}
    return {field: {**{name: values.get(name, "x") for name in required}, **fields}}


def chaos(name, kind="PodChaos", deadline="1h", **fields):
    return template(name, kind, deadline, **chaos_field(kind, **fields))


def task(name, script=None, deadline=None, **branches):
    """Without a script its pod runs until the test ends it."""
    container = {"name": "main", "image": "simulated", **({"command": ["sh", "-c", script]} if script else {})}
    listed = [{"target": target, "expression": expression} for target, expression in branches.items()]
    return template(name, "Task", deadline, task={"container": container}, conditionalBranches=listed)


def status_check(name, mode="Synchronous", abort=True):
    check = {"type": "HTTP", "mode": mode, "http": {"url": "http://127.0.0.1:1", "criteria": {"statusCode": "200"}}}
    return template(name, "StatusCheck", "1h", statusCheck=check, abortWithStatusCheck=abort)
