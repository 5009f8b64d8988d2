"""Arrays of objects and masked arrays, which are read by column, since only some columns may be bad."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastfwd._inputs.arrays import non_number_in, real_array
from fastfwd._inputs.faults import Fault, row_faults
from fastfwd._inputs.table import Column, Roles, Table

# scikit-learn's estimator checks look for the words "argument must be", "string" and "number".
_CONVERT = "an array argument must be free of strings and other objects, so convert it to numbers"


class ObjectArray:
    """A 2-D array whose columns have not been read yet."""

    names = None
    index_labels = ()

    def __init__(self, array: NDArray[Any], argument: str) -> None:
        self.array = array
        self.argument = argument
        self.shape = (array.shape[0], array.shape[1])

    def numbers(self, position: int) -> Column:
        values = self.array[:, position]
        if np.ma.is_masked(values):
            rows = np.flatnonzero(np.ma.getmaskarray(values))
            return Column.placeholder(
                len(values), *row_faults(rows, "masked value", "", "drop or fill the masked rows")
            )
        if values.dtype.kind == "O" and (finding := non_number_in(values)):
            return Column.placeholder(len(values), Fault(finding, _CONVERT))
        return Column(real_array(values, self.argument), None, [])

    def table(self, roles: Roles | None) -> Table:
        unread = Column.placeholder(self.shape[0])
        columns = [unread if roles and j in roles.excluded else self.numbers(j) for j in range(self.shape[1])]
        table = Table([column.values for column in columns], self.shape, self.argument)
        if faults := {j: column.faults for j, column in enumerate(columns) if column.faults}:
            raise table.full_error(faults, roles)
        return table
