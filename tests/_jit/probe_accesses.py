"""Try each kind of array access on both sides of its bounds."""

import numba
import numpy as np
import pytest

from lotustree._jit.array_struct import ArrayStruct
from lotustree._jit.decorators import jit_internal
from lotustree._jit.simd import (
    SIMD_WIDTH,
    add_reduced_sums,
    broadcast_scalar,
    gather_vector,
    load_vector,
    store_vector,
)
from lotustree.glm.solver import allocate_padded

ROW_COUNT, LENGTH = 3, 20
GET, SET, GET_FROM_ROW, NUMPY, LOAD, LOAD_UNPADDED, STORE, ADD, GATHER = range(9)
MAX_COLUMNS = {
    GET: LENGTH - 1,
    SET: LENGTH - 1,
    GET_FROM_ROW: LENGTH - 1,
    LOAD: LENGTH - 1,
    LOAD_UNPADDED: LENGTH - SIMD_WIDTH,
    STORE: LENGTH - SIMD_WIDTH,
    ADD: LENGTH - 4,
    GATHER: LENGTH - 1,
}


@jit_internal
def access_array(arrays, plain_array, kind, row, column):
    vector = broadcast_scalar(1.0)
    if kind == GET:
        return arrays.padded[row, column]
    if kind == GET_FROM_ROW:
        return arrays.padded[row][column]
    if kind == NUMPY:
        return plain_array[row, column]
    if kind == SET:
        arrays.padded[row, column] = 1.0
    elif kind == LOAD:
        load_vector(arrays.padded, row, column)
    elif kind == LOAD_UNPADDED:
        load_vector(arrays.unpadded, row, column)
    elif kind == STORE:
        store_vector(arrays.padded, row, column, vector)
    elif kind == ADD:
        add_reduced_sums(arrays.padded, row, column, (vector, vector, vector, vector))
    elif kind == GATHER:
        arrays.order[0, SIMD_WIDTH - 1] = column
        gather_vector(arrays.padded, row, arrays.order, 0, 0)
    return 0.0


@numba.njit
def call_access_array(arrays, plain_array, kind, row, column):
    return access_array(arrays, plain_array, kind, row, column)


def check_accesses():
    arrays = ArrayStruct(
        padded=allocate_padded(ROW_COUNT, LENGTH),
        unpadded=np.zeros((ROW_COUNT, LENGTH)),
        order=allocate_padded(1, SIMD_WIDTH, np.int32),
    )
    for kind, max_column in MAX_COLUMNS.items():
        for row, column in (0, 0), (ROW_COUNT - 1, max_column):
            call_access_array(arrays, arrays.unpadded, kind, row, column)
        for row, column in (-1, 0), (ROW_COUNT, 0), (1, -1), (0, max_column + 1):
            with pytest.raises(IndexError, match="out of bounds in access_array"):
                call_access_array(arrays, arrays.unpadded, kind, row, column)
    with pytest.raises(IndexError):
        call_access_array(arrays, arrays.unpadded, NUMPY, 0, LENGTH)


if __name__ == "__main__":
    check_accesses()
    print("passed")
