"""A script that imports a checkout and prints what it offers, as `surface.py` describes.

It knows no internal module by name, so that it runs on any release. Its arguments are the checkout's folder and
the entry point of its command line.
"""

import ast
import inspect
import json
import pkgutil
import re
import sys
from enum import Enum
from importlib import import_module
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import typer
from celery.app.utils import find_app
from pydantic import BaseModel
from pydantic_settings import BaseSettings

import orchestrator

_PACKAGES = ("orchestrator", "workers")
_SPECIAL = ("__enter__", "__exit__")
_MARKER = (
    r"(?!sandbox)([a-z-]+\.)*(orchestrator\.dev|chaos-mesh\.org|volcano\.sh|kruise\.io)/(?!v\d)[\w.-]+"
    r"|FC_[A-Z_]*[A-Z]|controller\.kubernetes\.io/pod-deletion-cost"
)


def is_ours(thing):
    return thing.__module__.partition(".")[0] in _PACKAGES


def python_names():
    found = {"orchestrator": orchestrator.__all__}
    for name in orchestrator.__all__:
        thing = getattr(orchestrator, name)
        found |= class_facts(name, thing) if inspect.isclass(thing) else {f"{name}()": call_facts(thing)}
    return found


def class_facts(path, cls, is_exported=True):
    """A model that a field holds goes by the path to it, since its own name is not public."""
    known = (*(getattr(orchestrator, name) for name in orchestrator.__all__), BaseModel, Enum, Exception, str)
    found = {path: [f"inherits from {each.__name__}" for each in cls.__mro__[1:] if each in known]}
    for name in {name for each in cls.__mro__ if is_ours(each) for name in vars(each)} - {"model_config"}:
        if name.startswith("_") and name not in _SPECIAL:
            continue
        found[path].append(f"has {name}")
        value = getattr(cls, name, None)
        if inspect.isroutine(value) and is_exported:
            found[f"{path}.{name}()"] = call_facts(value)
        elif isinstance(value, int | str):
            found[path].append(f"{name} is {value}")
    if issubclass(cls, BaseModel):
        for name, field in cls.model_fields.items():
            found[path].append(f"has {name}" + (f", written {field.alias}" if field.alias not in (name, None) else ""))
            if field.is_required():
                found[path].append(f"requires {name}")
            elif (default := field.get_default(call_default_factory=True)) is not None:
                found[path].append(f"{name} defaults to {default}")
            for model in models_in(field.annotation):
                found |= class_facts(f"{path}.{name}", model, is_exported=False)
    elif not issubclass(cls, Enum | Exception):
        found[f"{path}()"] = call_facts(cls)
    return found


def models_in(annotation):
    if inspect.isclass(annotation) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for each in get_args(annotation) for model in models_in(each)]


def call_facts(function):
    facts = []
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters, 1):
        name = f"argument {position}" if each.kind is each.POSITIONAL_ONLY else each.name
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts.append(f"takes {each.kind.description} arguments")
            continue
        if each.kind is not each.KEYWORD_ONLY:
            facts.append(f"takes {name} in place {position}")
        if each.kind is not each.POSITIONAL_ONLY:
            facts.append(f"takes {name} by name")
        facts.append(f"requires {name}" if each.default is each.empty else f"{name} defaults to {each.default!r}")
    return facts


def command_line(entry):
    with patch.object(typer.Typer, "__call__", autospec=True) as run:
        pkgutil.resolve_name(entry)()
    return command_facts("orchestrator", typer.main.get_command(run.call_args.args[0]))


def command_facts(path, command):
    facts = []
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if each in arguments:
            name = f"argument {arguments.index(each) + 1}"
            facts.append(f"takes {name}")
        else:
            name = each.opts[0]
            facts += [f"takes {flag}{'' if each.is_flag else ' VALUE'}" for flag in (*each.opts, *each.secondary_opts)]
            facts += [f"{flag} means {name}" for flag in each.opts[1:]]
        facts += [f"{name} can be repeated"] if each.multiple or each.nargs == -1 else []
        usage, _ = each.get_help_record(typer.Context(command)) or ("", "")
        choices = re.search(r"[\w-]+(\|[\w-]+)+", usage)
        facts += [f"{name} can be {choice}" for choice in choices[0].split("|")] if choices else []
        facts += [f"requires {name}"] if each.required else []
        facts += [f"{name} defaults to {each.default}"] if each.default and not each.required else []
    found = {path: facts}
    for name, each in getattr(command, "commands", {}).items():
        found |= command_facts(f"{path} {name}", each)
    return found


def celery_names():
    app = find_app("workers")
    found = {f"queue {queue.name}": [] for queue in app.conf.task_queues}
    for name, task in app.tasks.items():
        if not name.startswith("celery."):
            found[f"queue {task.queue}"].append(f"runs {name}")
    return found


def settings(classes):
    found = {}
    for cls in (each for each in classes if issubclass(each, BaseSettings)):
        for name, field in cls.model_fields.items():
            default = str(field.get_default(call_default_factory=True)).replace(str(Path.home()), "~")
            variable = field.validation_alias or cls.model_config["env_prefix"] + name
            facts = ["requires a value"] if field.is_required() else [f"defaults to {default}"]
            found[variable.upper()] = [] if field.default is None else facts
    return found


def texts(modules):
    """The strings in the source, and the constants that are put together from them."""
    nodes = (node for each in modules for node in ast.walk(ast.parse(Path(each.__file__).read_text())))
    values = [node.value for node in nodes if isinstance(node, ast.Constant)]
    values += [value for each in modules for name, value in vars(each).items() if not name.startswith("__")]
    return {str(each) for each in values if isinstance(each, str)}


def reasons(classes, strings):
    """Those of events and conditions are plain strings in the source, so every word of their form counts."""
    enums = [each for each in classes if issubclass(each, Enum)]
    # An error's class gives its name to the reason in an HTTP answer.
    errors = vars(inspect.getmodule(orchestrator.Refused)).values()
    return {
        "of commands": [member.value for each in enums if each.__name__.endswith("Reason") for member in each],
        "of HTTP errors": [each.__name__ for each in errors if inspect.isclass(each) and is_ours(each)],
        "states": [member.value for each in enums for member in each if re.fullmatch("[A-Z][a-z]+", str(member.value))],
        "others": [each for each in strings if re.fullmatch("([A-Z][a-z]+){2,}", each)],
    }


def describe(root, entry):
    modules = [import_module(name) for name in _PACKAGES]
    for package in [*modules]:
        names = [each.name for each in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")]
        modules += [import_module(name) for name in names if "sandbox" not in name.split(".")]
    strangers = [each.__file__ for each in modules if not Path(each.__file__).is_relative_to(root)]
    assert not strangers, f"imported from outside {root}: {strangers}"
    classes = {each for module in modules for each in vars(module).values() if inspect.isclass(each) and is_ours(each)}
    strings = texts(modules)
    return {
        "python": python_names(),
        "cli": command_line(entry),
        "celery": celery_names(),
        "settings": settings(classes),
        "reasons": reasons(classes, strings),
        "marker names": {each: [] for each in strings if re.fullmatch(_MARKER, each)},
    }


if __name__ == "__main__":
    print(json.dumps(describe(*sys.argv[1:])))
