"""A scenario file. `cases/README.md` describes the format."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from tests.controllers.framework.player.facts import (
    Json,
)

ACTIONS = ("exit", "hang", "delete", "pending")


@dataclass(frozen=True)
class Scenario:
    path: Path
    data: Json

    @classmethod
    def load(cls, path: Path, *, need_expect: bool) -> Scenario:
        data = json.loads(path.read_text(encoding="utf-8"))
        for key in ("description", "framework", *(["expect"] if need_expect else [])):
            if not isinstance(data, dict) or not data.get(key):
                raise ValueError(f"{path}: '{key}' is missing or empty")
        scenario = cls(path, data)
        for task, script in data.get("pods", {}).items():
            for number in range(len(script)):
                if scenario.ending(task, number)["action"] not in ACTIONS:
                    raise ValueError(f"{path}: unknown action for {task}")
        return scenario

    def ending(self, task: str, number: int) -> Json:
        """How the task's pod of that ordinal ends; past the script's end, it hangs."""
        script = self.data.get("pods", {}).get(task, [])
        entry = script[number] if number < len(script) else "hang"
        return {"action": entry} if isinstance(entry, str) else {"action": "exit", **entry}
