"""Pictures of a task as RGB arrays, drawn with NumPy alone so that recording stays quick."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cellgym.env.task import Task
from cellgym.landscape.grid import MOVES
from cellgym.landscape.projection import unit_range

RENDER_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 10}
WIDTH = 600  # pixels along the longer side, roughly

BACKGROUND = (255, 255, 255)
BOUNDARY = (232, 232, 232)
EARLY, LATE = np.array([198, 219, 239]), np.array([66, 110, 170])
ROOT = (130, 200, 140)
GOAL = np.array([250, 160, 40])
BRIDGE = (150, 90, 190)
TRAIL = (200, 30, 40)
AGENT = (20, 20, 20)
VALUE_RAMP = np.array([(255, 250, 205), (250, 160, 40), (200, 40, 80), (60, 10, 100)])
VALUE_POWER = 0.5  # keeps small values visible


def draw(task: Task, path: Sequence[int]) -> np.ndarray:
    """Show pseudotime in blue, the root in green, reward in orange and the path in red."""
    canvas = _map_of(task)
    trail = canvas.centres[list(path)]
    canvas.lines(trail[:-1], trail[1:], TRAIL, canvas.scale // 8)
    canvas.lines(trail[-1:], trail[-1:], AGENT, max(1, canvas.scale // 3))
    return canvas.pixels


def draw_policy(task: Task, actions: np.ndarray) -> np.ndarray:
    """Show each node's move as a stroke from its centre."""
    canvas = _map_of(task)
    inside = ~task.landscape.terminal
    centres = canvas.centres[inside]
    heading = MOVES[actions[inside], ::-1] * (-1, 1)
    canvas.lines(centres, centres + 0.6 * canvas.scale * heading, AGENT, 0)
    canvas.lines(centres, centres, AGENT, canvas.scale // 8)
    return canvas.pixels


def draw_values(task: Task, values: np.ndarray, limits: np.ndarray | None = None) -> np.ndarray:
    """Show values from pale to dark, between two limits or over their own range."""
    inside = ~task.landscape.terminal
    level = unit_range(np.where(inside, values, np.nan), limits).clip(0, 1) ** VALUE_POWER
    stops = np.linspace(0, 1, len(VALUE_RAMP))
    colours = np.column_stack([np.interp(level, stops, channel) for channel in VALUE_RAMP.T])
    colours[~inside] = BOUNDARY
    return Canvas(task.landscape.grid.position, colours).pixels


def _map_of(task: Task) -> "Canvas":
    land = task.landscape
    colours = EARLY + land.time[:, None] * (LATE - EARLY)
    colours[land.root] = ROOT
    colours += task.goal.gain[:, None] * (GOAL - colours)
    colours[land.terminal] = BOUNDARY
    canvas = Canvas(land.grid.position, colours)
    for bridge in land.bridges:
        canvas.lines(canvas.centres[[bridge.mainland]], canvas.centres[[bridge.island]], BRIDGE, 0)
    return canvas


class Canvas:
    """One coloured square for each node, with y pointing up."""

    def __init__(self, position: np.ndarray, colours: np.ndarray) -> None:
        x, y = (position - position.min(axis=0) + 1).T
        squares = np.column_stack([y.max() + 1 - y, x])
        shape = squares.max(axis=0) + 2
        self.scale = 2 * max(1, int(WIDTH / shape.max() / 2))  # video codecs need even sizes
        small = np.full((*shape, 3), BACKGROUND, dtype=np.uint8)
        small[tuple(squares.T)] = colours
        self.pixels = small.repeat(self.scale, axis=0).repeat(self.scale, axis=1)
        self.centres = (squares + 0.5) * self.scale

    def lines(self, begin: np.ndarray, end: np.ndarray, colour: tuple, radius: int) -> None:
        fractions = np.linspace(0, 1, int(np.abs(end - begin).max(initial=0)) + 2)
        rows, columns = (begin + fractions[:, None, None] * (end - begin)).astype(int).T
        for down, right in np.ndindex(2 * radius + 1, 2 * radius + 1):
            self.pixels[rows + down - radius, columns + right - radius] = colour
