"""Cubic interpolation of a local fit from a few vertices in each cell."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from npreg.arrays import Array
from npreg.caching import cached_property
from npreg.local.cells import Cells
from npreg.parallel import CHUNK_ROWS, compiled, run_chunks

# Chebyshev-Lobatto nodes, on a cell that runs from 0 to 1.
_NODES = (0.0, 0.25, 0.75, 1.0)
_NEAR_CORNERS = (0.08, 0.92)  # between the outer nodes, where a cubic errs most
_ENTRIES_AT_ONCE = 1_000_000  # bounds the memory of a table of powers


@cache
def unit_vertices(dimension: int) -> Array:
    return np.array(list(product(_NODES, repeat=dimension))).T


@cache
def unit_checkpoints(dimension: int) -> Array:
    """Where the error of the interpolant peaks: the centre, near the corners, and mid-face."""
    faces = [0.5 + side * axis for axis in np.eye(dimension) for side in (-0.5, 0.5)]
    inside = [(0.5,) * dimension, *product(_NEAR_CORNERS, repeat=dimension)]
    return np.array([*inside, *faces * (dimension > 1)]).T


def _powers(unit_points: Array) -> Array:
    powers = np.ones((unit_points.shape[1], 1))
    for axis in unit_points:
        powers = powers[:, :, None] * np.vander(axis, 4, increasing=True)[:, None, :]
        powers = powers.reshape(len(axis), powers.shape[1] * 4)
    return powers


@cache
def _values_to_coefficients(dimension: int) -> Array:
    return np.linalg.inv(_powers(unit_vertices(dimension))).T


def _coefficients(values: Array, dimension: int) -> Array:
    return np.einsum("...v,vk->...k", values, _values_to_coefficients(dimension))


def at_checkpoints(values: Array, dimension: int) -> Array:
    """Interpolate values [..., vertex] at the checkpoints."""
    powers = _powers(unit_checkpoints(dimension))
    return np.einsum("...k,ck->...c", _coefficients(values, dimension), powers)


def place(cells: Cells, chosen: Array, unit_points: Array) -> Array:
    """The unit points in each chosen cell, cell by cell."""
    lower, widths = cells.lower[chosen].T, cells.widths(chosen).T
    return (lower[:, :, None] + widths[:, :, None] * unit_points[:, None]).reshape(len(lower), -1)


@dataclass(frozen=True)
class Interpolation:
    """The leaves in `smooth` are interpolated. Points anywhere else are fitted directly."""

    cells: Cells
    smooth: Array

    @cached_property
    def vertices(self) -> Array:
        return place(self.cells, self.smooth, unit_vertices(len(self.cells.columns)))

    @cached_property
    def _slots(self) -> Array:
        """Each cell's place in `smooth`; one past its end for the others."""
        slots = np.full(len(self.cells.boxes), len(self.smooth), np.uint32)
        slots[self.smooth] = np.arange(len(self.smooth))
        return slots

    @cached_property
    def _frames(self) -> Array:
        widths = self.cells.widths(self.smooth)
        per_unit = np.divide(1, widths, out=np.zeros_like(widths), where=widths > 0)
        frames = np.stack([self.cells.lower[self.smooth], per_unit], axis=2)
        return np.concatenate([frames, np.zeros((1, *frames.shape[1:]))])

    @cached_property
    def _direct_rows(self) -> Array:
        if len(self.smooth) == len(self.cells.leaves):
            return np.empty(0, np.intp)
        return np.flatnonzero((self._slots == len(self.smooth))[self.cells.ids])

    def locate(self, points: Array | None) -> tuple[tuple[Array, ...], Array, Array]:
        """The coordinates and leaves of the points (or rows), and which are fitted directly."""
        if points is None:
            return self.cells.columns, self.cells.ids, self._direct_rows
        ids, inside = self.cells.locate(points)
        direct = np.flatnonzero(~inside | (self._slots[ids] == len(self.smooth)))
        return tuple(np.ascontiguousarray(axis) for axis in points), ids, direct

    def evaluate(self, values: Array, columns: tuple[Array, ...], ids: Array) -> Array:
        """Interpolate each row of `values`, which are given at the vertices."""
        dimension = len(columns)
        tables = np.zeros((len(values), len(self.smooth) + 1, 4**dimension))
        tables[:, :-1] = _coefficients(values.reshape(tables[:, :-1].shape), dimension)
        out = np.empty((len(values), len(ids)))

        def interpolate(rows: slice) -> None:
            part = tuple(column[rows] for column in columns)
            for table, destination in zip(tables, out):
                _horner(part, ids[rows], self._slots, self._frames, table, destination[rows])

        run_chunks(interpolate, len(ids), 2 * CHUNK_ROWS)
        return out

    def transposed(self, loads: Array, columns: tuple[Array, ...], ids: Array) -> Array:
        """The loads on the vertices that equal `loads` on interpolated points."""
        dimension, used = len(columns), np.flatnonzero(loads)
        totals = np.zeros((len(self.smooth) + 1, 4**dimension))
        for rows in np.array_split(used, 1 + len(used) * 4**dimension // _ENTRIES_AT_ONCE):
            slots = self._slots[ids[rows]]
            origin, per_unit = self._frames[slots].transpose(2, 1, 0)
            unit_points = (np.array([column[rows] for column in columns]) - origin) * per_unit
            np.add.at(totals, slots, loads[rows, None] * _powers(unit_points))
        return (totals[:-1] @ _values_to_coefficients(dimension).T).ravel()


@compiled
def _horner(
    columns: tuple[Array, ...], ids: Array, slots: Array, frames: Array, table: Array, out: Array
) -> None:
    last = len(columns) - 1
    partial = np.empty(4**last)
    for i in range(len(ids)):
        slot = slots[ids[i]]
        size = 1 << 2 * last
        t = (columns[last][i] - frames[slot, last, 0]) * frames[slot, last, 1]
        for j in range(size):
            high = table[slot, 4 * j + 2] + t * table[slot, 4 * j + 3]
            partial[j] = table[slot, 4 * j] + t * (table[slot, 4 * j + 1] + t * high)
        for axis in range(last - 1, -1, -1):
            size >>= 2
            t = (columns[axis][i] - frames[slot, axis, 0]) * frames[slot, axis, 1]
            for j in range(size):
                high = partial[4 * j + 2] + t * partial[4 * j + 3]
                partial[j] = partial[4 * j] + t * (partial[4 * j + 1] + t * high)
        out[i] = partial[0]
