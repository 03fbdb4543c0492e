"""Builds a lane's Faust application from its topology and its handlers."""

import pkgutil
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from cabine.agents import stages, topology
from cabine.agents.base.setup import Setup
from cabine.agents.base.task import Task
from cabine.agents.stages.operations import floods, parked
from cabine.tables import Tables

if TYPE_CHECKING:
    from cabine.streams.app import App


def discover_handlers() -> None:
    """Imports every module in stages/, as Faust's autodiscovery would. Until then a stage's topic cannot be decoded."""
    for module in pkgutil.walk_packages(stages.__path__, f"{stages.__name__}."):
        import_module(module.name)


def build(app: App, setup: Setup) -> Tables:
    """Gives `app` a table for each declared one, and an agent for each stage."""
    discover_handlers()
    processor = app.processor
    task = Task(processor, Tables(app, setup.policy.timing), setup)
    for stage in topology.STAGES:
        stage.add_to(app, task)

    processor.on_retried = partial(parked.conclude_redrive, task)
    processor.on_parked = partial(floods.alert_about_parked, task)
    processor.on_tampering = lambda text: task.alert("changelog_tampered", f"In the changelog, {text}.")
    return task.tables
