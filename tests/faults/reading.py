"""How the checkers read objects, without the help of the code that they judge."""

PLACEHOLDER = "orchestrator.dev/placeholder"
HOSTNAME = "kubernetes.io/hostname"


def name(obj):
    return obj["metadata"]["name"]


def uid(obj):
    return obj["metadata"]["uid"]


def phase(obj):
    return (obj or {}).get("status", {}).get("phase")


def holds(obj, *conditions):
    listed = (obj or {}).get("status", {}).get("conditions") or []
    return any(each["type"] in conditions and each["status"] == "True" for each in listed)


def is_going(obj):
    return "deletionTimestamp" in obj["metadata"]


def annotation(obj, key):
    return obj["metadata"].get("annotations", {}).get(key)


def label(obj, key):
    return obj["metadata"].get("labels", {}).get(key)


def owner(obj):
    return next(iter(obj["metadata"].get("ownerReferences", [])), {})


def controller(obj):
    return next((each for each in obj["metadata"].get("ownerReferences", []) if each.get("controller")), {})


def namespace(obj):
    return obj["metadata"].get("namespace")


def home(pod):
    return pod["spec"].get("nodeName")


def has_ended(pod):
    return phase(pod) in ("Succeeded", "Failed")


def is_daemon(pod):
    return controller(pod).get("kind") in ("DaemonSet", "Node")


def boot_id(node):
    return node.get("status", {}).get("nodeInfo", {}).get("bootID") or None


def selects(selector, obj):
    def is_met(rule):
        value = label(obj, rule["key"])
        is_found = value in rule["values"] if rule["operator"] in ("In", "NotIn") else value is not None
        return is_found == (rule["operator"] in ("In", "Exists"))

    has_labels = all(label(obj, key) == value for key, value in selector.get("matchLabels", {}).items())
    return has_labels and all(map(is_met, selector.get("matchExpressions", [])))


def machine_of(volume):
    """The hostname of the one node that holds it, if it is local."""
    for term in volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms", []):
        for rule in term.get("matchExpressions", []):
            if rule["key"] == HOSTNAME and rule["operator"] == "In" and len(rule["values"]) == 1:
                return rule["values"][0]
    return None


def volumes_of(pod, volumes):
    """Those of the PersistentVolumes that it mounts."""
    claims = {each.get("persistentVolumeClaim", {}).get("claimName") for each in pod["spec"].get("volumes", [])}
    bound = ((each, each["spec"]["claimRef"]) for each in volumes if "claimRef" in each["spec"])
    return [each for each, claim in bound if claim["namespace"] == namespace(pod) and claim["name"] in claims]


def is_tied(pod, volumes):
    """Whether it can run on no other node."""
    return HOSTNAME in pod["spec"].get("nodeSelector", {}) or any(map(machine_of, volumes_of(pod, volumes)))
