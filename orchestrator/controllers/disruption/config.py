"""The settings that passes read."""

from functools import cache

from orchestrator.settings import Settings

settings = cache(Settings.load)
