"""Scheduling rules, as parts of a pod's spec."""

HOST = "kubernetes.io/hostname"


def _pod_rule(kind, app, key, more):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **more}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def apart_from(app, key=HOST, **more):
    return _pod_rule("podAntiAffinity", app, key, more)


def near(app, key=HOST):
    return _pod_rule("podAffinity", app, key, {})


def spread(app, key=HOST, skew=1, **more):
    constraint = {"maxSkew": skew, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", **more}
    return {"topologySpreadConstraints": [{**constraint, "labelSelector": {"matchLabels": {"app": app}}}]}


def node_affinity(key, operator, *values):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    }


def prefers(node):
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [node]}]}
    preferred = [{"weight": 100, "preference": term}]
    return {"affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}}}


def listening_on(port):
    return {"containers": [{"name": "main", "image": "simulated", "ports": [{"containerPort": 80, "hostPort": port}]}]}
