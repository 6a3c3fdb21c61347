"""A model in the form that kernels take."""

import numpy as np
import scipy.sparse as sp

from parsimon.data.block import scale_entries
from parsimon.numerics.operator import COUPLED, DENSE, GRAM, SPARSE, Operator, add_gradient_changes, move_all
from parsimon.numerics.sparse import SparseRows
from parsimon.quadratic.model import Model
from parsimon.runtime.types import Array

_LARGEST_GRAM = 2500


class Hessian:
    """Reads the Gram matrix or the columns, whichever is smaller."""

    def __init__(self, model: Model, gram_preference: float = 1) -> None:
        self._signs: Array | None = None  # with columns, a step's `step'H step` is `signs @ image**2`
        block, curvature = model.block, model.curvature
        self._everywhere = np.ones(len(model.norms if block is None else block.column_of))
        if block is not None and curvature is not None and model.known_gram is None:
            width = block.columns.shape[0] if model.can_share else len(block.column_of)
            reads = block.entries / max(1, len(block.column_of)) * (1 if curvature.coupling is None else 8)
            if width > min(_LARGEST_GRAM, gram_preference * reads):
                self._read_columns(model)
                return
        if model.can_share and model.known_gram is None:
            gram, row_of, output_of = model.shared
        else:
            gram, row_of = model.gram, np.arange(len(model.gram))
            output_of = np.zeros(len(gram), dtype=np.int64)
        self.operator = Operator(GRAM, gram, row_of, output_of * len(gram), np.argsort(output_of, kind="stable"))
        self._places = row_of + self.operator.offset_of
        self.image_size, self.entries = len(gram) * (output_of.max(initial=0) + 1), len(row_of) * len(gram) // 2

    def _read_columns(self, model: Model) -> None:
        block, curvature = model.block, model.curvature
        assert block is not None and curvature is not None
        outputs, n = curvature.diagonal.shape
        root, self._signs = np.sqrt(curvature.diagonal), np.ones(outputs * n)
        if curvature.coupling is not None:
            self._signs = np.concatenate([self._signs, -np.ones(n)])
        self.image_size, self.entries = len(self._signs), block.entries
        places = block.column_of, block.output_of * n, np.argsort(block.output_of, kind="stable")
        if not block.is_sparse and curvature.is_shared():
            self.operator = Operator(DENSE, block.columns * root[0], *places)
            return
        if not block.is_sparse and curvature.coupling is not None:
            rows = np.ascontiguousarray(block.columns)
            self.operator = Operator(COUPLED, rows, *places, curvature.coupling.ravel(), root.ravel())
            self.entries *= 3
            return
        columns = sp.csr_array(block.columns if outputs == 1 else block.columns[block.column_of])
        write = scale_entries(columns, root, block.output_of if outputs > 1 else None)
        if outputs > 1:
            indices = write.indices + np.repeat(block.output_of * n, np.diff(write.indptr))
            write = sp.csr_array((write.data, indices, write.indptr), shape=(write.shape[0], outputs * n))
        if curvature.coupling is not None:
            write = sp.hstack([write, scale_entries(columns, curvature.coupling, block.output_of)], format="csr")
        data, indices, starts = SparseRows.of(write)
        read = data if curvature.coupling is None else data * self._signs[indices]
        self.operator = Operator(SPARSE, read=read, write=data, indices=indices, starts=starts)
        self.entries = 5 * len(data)  # a sparse entry costs several dense ones

    def image(self, step: Array) -> Array:
        image = np.zeros(self.image_size)
        move_all(self.operator, step, image)
        return image

    def add_to(self, gradient: Array, image: Array) -> Array:
        """Add the Hessian times the step behind `image`, in place."""
        add_gradient_changes(self.operator, image, self._everywhere, gradient)
        return gradient

    def times(self, step: Array) -> Array:
        return self.add_to(np.zeros(len(step)), self.image(np.ascontiguousarray(step)))

    def rise(self, step: Array, before: Array, after: Array) -> float:
        """How much `step` adds to `x'Hx / 2`, given the images of `x` before and after it. Nothing cancels."""
        total = before + after
        if self._signs is None:
            return float(step @ total[self._places]) / 2
        return float((after - before) @ (self._signs * total)) / 2
