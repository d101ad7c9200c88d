"""Scoring small scenes in tests."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from milemark.geometry.bodies import moving_fields
from milemark.geometry.log_contacts import log_contacts
from milemark.metrics.closed_loop import drive_modes
from milemark.metrics.judging import Judge, against_baselines
from milemark.metrics.scores import Scoreboard
from milemark.scene.rollouts import EPISODE, NEVER, Rollouts


def score(worlds, drivers, config):
    """Return the rows by driver, mode and track, and the scores by driver and mode."""
    drives = drive_modes(worlds, drivers, config)
    judge = Judge([world.scene for world in worlds], next(iter(drives.values())), {})
    judged = {key: judge.judge(*key, rollouts) for key, rollouts in drives.items()}
    rows, boards = {}, defaultdict(lambda: Scoreboard(config.task))
    for (driver, mode), (table, motion) in judged.items():
        if config.task == "route":
            expert, blind = (judged[name, mode].rows for name in ("expert", "blind"))
            table = against_baselines(table, expert, blind)
        boards[driver].add(mode, table, motion)
        rows |= {(driver, mode, row["track"]): row for row in table.to_pylist()}
    return rows, {driver: board.by_mode() for driver, board in boards.items()}


def row_of_log(scene, excused=(), late=0):
    """Return the row of the first agent, as if its log had been driven.

    Its contacts with the agents `excused` are no collisions, as with the log's artefacts.
    Its collision is recorded `late` ticks after the log shows it.
    """
    episodes = np.zeros(1, EPISODE)
    number, valid = np.arange(len(scene.agents)), scene.agents.valid
    others = replace(scene.agents, valid=valid & ~np.isin(number, excused)[:, None])
    contacts = log_contacts(replace(scene, agents=others), number == 0)
    episodes["collision_step"] = contacts.collision_step[0] + late
    episodes["hit_agent"] = contacts.other_agent[0]
    for event in ("goal", "red_light", "off_route"):
        episodes[f"{event}_step"] = NEVER  # but road edges are looked for from step 0 on
    episodes["end_step"], episodes["last_step"] = NEVER, scene.steps - 1
    rollouts = Rollouts(
        task="goal",
        start=0,
        action_repeat=1,
        episodes=episodes,
        route_fits=(None,),
        actions=np.zeros((1, 0, 2), np.float32),
        tracks=np.zeros((1, 2), np.int32),
        states=moving_fields(scene)[None, :, :, 0].copy(),
        valid=np.ones((1, scene.steps), bool),
    )
    return Judge([scene], [rollouts], {}).judge("log", "log", [rollouts]).rows.to_pylist()[0]
