"""How a simulated pod behaves: as its annotations say, or else as its trivial command would."""

import re
import shlex
from functools import lru_cache
from typing import NamedTuple

from orchestrator.kube.objects.meta import annotations_of, labels_of, name_of
from orchestrator.kube.objects.shapes import Node, Pod
from orchestrator.sandbox.simulation import PREFIX, seconds


class Behaviour(NamedTuple):
    # None runs for ever.
    duration: float | None = None
    exit_code: int = 0
    output: str = ""


def behaviour_of(pod: Pod) -> Behaviour:
    annotations, scripted = annotations_of(pod), _scripted(_command_of(pod))
    output = annotations.get(PREFIX + "output", scripted.output)
    if any(PREFIX + name in annotations for name in ("duration", "exit-code")):
        return Behaviour(seconds(pod, "duration"), int(annotations.get(PREFIX + "exit-code", 0)), output)
    return scripted._replace(output=output)


def crashes_on(pod: Pod, node: Node) -> bool:
    homes = annotations_of(pod).get(PREFIX + "runs-only-on")
    if homes is not None and name_of(node) not in _listed(homes):
        return True
    apps = _listed(annotations_of(node).get(PREFIX + "crashes", ""))
    return "*" in apps or labels_of(pod).get("app") in apps


def _listed(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _command_of(pod: Pod) -> tuple[str, ...]:
    """A pod that is always restarted never ends, whatever it runs."""
    container = pod["spec"]["containers"][0]
    if pod["spec"].get("restartPolicy") == "Always":
        return ()
    return (*container.get("command", []), *container.get("args", []))


@lru_cache
def _scripted(words: tuple[str, ...]) -> Behaviour:
    """Nothing is ever run. A command with any other program in it counts as a server."""
    if not words:
        return Behaviour()
    duration, lines = 0.0, []
    try:
        is_shell = len(words) == 3 and words[1] == "-c"
        statements = [shlex.split(each) for each in re.split(r"&&|;|\n", words[2])] if is_shell else [list(words)]
        for statement in statements:
            match statement:
                case ["sleep", time] if re.fullmatch(r"[\d.]+s?", time):
                    duration += float(time.rstrip("s"))
                case ["echo", *text]:
                    lines.append(" ".join(text) + "\n")
                case ["exit", code]:
                    return Behaviour(duration, int(code), "".join(lines))
                case [] | ["printenv"] | ["true"]:
                    pass
                case _:
                    return Behaviour()
    except ValueError:
        return Behaviour()
    return Behaviour(duration, 0, "".join(lines))
