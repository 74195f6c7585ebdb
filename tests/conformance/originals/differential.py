"""Records what an original does in a scenario, and holds another controller to that.

A trace is a list of steps, each with the facts that a user could see once things had come to rest. Only the recording
waits for quiet. A replay waits for the recorded facts.
"""

import json
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from random import Random
from typing import NamedTuple

from orchestrator.kube.client.errors import KubeError
from orchestrator.kube.objects.kinds import POD
from orchestrator.kube.objects.meta import is_deleting, name_of
from tests.conformance.originals.observer import Observer
from tests.support.space import Space

AT_ONCE = 12
_MOST_STEPS = 9
_QUIET_SECONDS = 1.2
_RECORDED_TOGETHER = 36
_LONGEST_UNREST_SECONDS = 90


class Deliberate(NamedTuple):
    """A difference that the controller's page lists, in these words."""

    words: str
    # Given the Difference, returns patterns for those of its paths that this accounts for.
    explains: Callable


class Difference(NamedTuple):
    # The last of them is the one after which the two differ.
    steps: list
    theirs: dict
    ours: dict
    # What both showed before that step.
    before: dict

    @property
    def paths(self):
        return [path for path, _, _ in _unequal(self.theirs, self.ours, "")]

    def explanations(self, deliberate):
        """The words of those that apply, if together they account for all of it."""
        covered = {
            each.words: {path for pattern in each.explains(self) for path in self.paths if fnmatchcase(path, pattern)}
            for each in deliberate
        }
        is_explained = set().union(*covered.values()) == set(self.paths)
        return [words for words, paths in covered.items() if paths and is_explained]

    def __str__(self):
        lines = [f"  {path}: theirs {a}, ours {b}" for path, a, b in _unequal(self.theirs, self.ours, "")]
        return "\n".join([f"after {json.dumps(self.steps[1:])} on {json.dumps(self.steps[0][1])}", *lines])


def _unequal(theirs, ours, path):
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in sorted(theirs.keys() | ours.keys()):
            yield from _unequal(theirs.get(key), ours.get(key), f"{path}.{key}".lstrip("."))
    elif theirs != ours:
        yield path, json.dumps(theirs), json.dumps(ours)


def without_empties(part):
    """A Go program leaves out some empty fields of what it copies, and adds others."""
    if isinstance(part, list):
        return list(map(without_empties, part))
    if not isinstance(part, dict):
        return part
    return {key: kept for key, value in part.items() if (kept := without_empties(value)) not in (None, "", [], {})}


class Play:
    """One scenario in one namespace. A step is the name of a method, and its arguments."""

    CONTROLLER = ""
    # Those that its facts are read from.
    KINDS = ()
    DELIBERATE = ()
    # What it can cost to end the original in the middle of a step. None if a step cannot wait for a controller.
    INTERRUPTED = ()

    def __init__(self, space, view):
        self.space, self.api, self.view = space, space.api, view
        self._refusal = None

    @staticmethod
    def furnish(fleet):
        fleet.plain("n", capacity={"pods": "2000", "cpu": "9000", "memory": "9000Gi", "nvidia.com/gpu": "1000"})

    @staticmethod
    def examples():
        """The manifests of each of upstream's examples."""
        return []

    @staticmethod
    def generate(dice):
        raise NotImplementedError

    def choices(self, dice):
        """The steps that are possible now, each with its weight."""
        raise NotImplementedError

    def facts(self):
        raise NotImplementedError

    def attend(self):
        """Does the work of programs that do not run. True if there was any."""

    def create(self, manifests):
        for each in manifests:
            self.space.create(next(kind for kind in self.KINDS if kind.name == each["kind"]), each)

    def running_pods(self):
        pods = (each for each in self.view.present(POD) if each["status"]["phase"] == "Running")
        return sorted((each for each in pods if not is_deleting(each)), key=name_of)

    def act(self, step):
        self._refusal, self.view.changed_at = None, time.monotonic()
        try:
            getattr(self, step[0])(*step[1:])
        except KubeError as error:
            if error.status not in (400, 403, 404, 422):
                raise
            self._refusal = error

    def seen(self):
        return {"refused": True} if self._refusal else json.loads(json.dumps(self.facts()))

    def reach(self, facts, patience):
        """Returns what is seen once that is these facts, or once nothing has changed for `patience` seconds."""
        deadline = time.monotonic() + patience + _LONGEST_UNREST_SECONDS
        while (seen := self.seen()) != facts and time.monotonic() < min(deadline, self.view.changed_at + patience):
            self.attend()
            time.sleep(0.1)
        return seen


def rest(plays, quiet):
    """Waits until none has changed for a while, since one may be queued behind another. Returns any that never stop."""

    def moving():
        return [each for each in plays if each.attend() or time.monotonic() < each.view.changed_at + quiet]

    deadline = time.monotonic() + _LONGEST_UNREST_SECONDS
    while (restless := moving()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return restless


class Recording:
    def __init__(self, play, seed, examples):
        self.play, self.seed, self.trace, self._dice = play, seed, [], Random(seed)
        is_example = isinstance(seed, str)
        self._step = ["create", examples[int(seed.partition("-")[2])] if is_example else play.generate(self._dice)]

    def act(self):
        self.play.act(self._step)

    def note(self, is_restless):
        """Returns whether there is a further step."""
        facts = {"restless": True} if is_restless else self.play.seen()
        self.trace.append({"step": self._step, "facts": facts})
        if len(self.trace) == _MOST_STEPS or facts.keys() & {"refused", "restless"}:
            return False
        if choices := self.play.choices(self._dice):
            (self._step,) = self._dice.choices([each for _, each in choices], [weight for weight, _ in choices])
        return bool(choices)


class Replay:
    def __init__(self, play, trace):
        self.play, self._trace, self._taken, self.difference = play, trace, 0, None

    def act(self):
        if not self.is_over:
            self.play.act(self._trace[self._taken]["step"])
            self._taken += 1

    def check(self, patience, quiet=0):
        """With `quiet`, the facts must also last."""
        if not self.difference:
            *_, before, facts = [{}, *(each["facts"] for each in self._trace[: self._taken])]
            if facts == before or self._trace[self._taken - 1]["step"][0].startswith("delete"):
                quiet = quiet or _QUIET_SECONDS  # they may be true before the controller has reacted
            seen = self.play.reach(facts, patience)
            if seen == facts and quiet:
                rest([self.play], quiet)
                seen = self.play.reach(facts, patience)
            if seen != facts:
                self.difference = Difference([each["step"] for each in self._trace[: self._taken]], facts, seen, before)

    def finish(self, patience, quiet=0, is_unhurried=False):
        """A step that follows at once can meet a race in a third program, such as Volcano's Job controller."""
        while not self.is_over:
            self.act()
            self.check(patience, quiet if self.is_over or is_unhurried else 0)
        return self.difference

    @property
    def is_over(self):
        return bool(self.difference) or self._taken == len(self._trace)


class Arena:
    """Plays many scenarios at once, under whichever controller is running."""

    def __init__(self, fleet, game):
        self._fleet, self.game = fleet, game
        game.furnish(fleet)
        self._observer = Observer(fleet.api, game.KINDS)

    def new_play(self):
        space = Space(self._fleet)
        return self.game(space, self._observer.views[space.name])

    def record(self, seeds, quiet):
        """A seed is a number, or `example-N`. Returns a trace for each."""
        examples, traces, seeds = self.game.examples(), {}, list(seeds)
        for start in range(0, len(seeds), _RECORDED_TOGETHER):
            going = [Recording(self.new_play(), seed, examples) for seed in seeds[start : start + _RECORDED_TOGETHER]]
            traces |= {each.seed: each.trace for each in going}
            plays = [each.play for each in going]
            while going:
                each_of(going, Recording.act)
                restless = rest([each.play for each in going], quiet)
                going = [each for each in going if each.note(is_restless=each.play in restless)]
            each_of(plays, lambda each: each.space.wipe())
        return {seed: json.loads(json.dumps(trace)) for seed, trace in traces.items()}

    def replay(self, traces, patience, quiet=0, is_unhurried=False):
        """Returns the first Difference in each trace that has one."""

        def replay(trace):
            replay = Replay(self.new_play(), trace)
            replay.finish(patience, quiet, is_unhurried)
            replay.play.space.wipe()
            return replay.difference

        return {name: each for name, each in zip(traces, each_of(traces.values(), replay), strict=True) if each}

    def close(self):
        self._observer.close()


def each_of(items, work):
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(work, items))
