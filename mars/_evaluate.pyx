"""Values, derivatives and least-squares parameters of an expression in postfix code.

Rows go through in blocks that stay in the first-level cache, each instruction as one vector
loop. Derivatives are accumulated backwards, so all of them cost about one more evaluation.
This file checks a program and its arguments; kernel/formulas/ holds the loops.
"""

cimport cython
from libc.string cimport memcpy, memset

import numpy as np

# Fusing would change the last bits, and with them seeded searches and ill-conditioned fits.
cdef extern from *:
    "#define FUSE_WITH_AVX2 0"

include "kernel/common.pxi"
include "kernel/formulas/elementary.pxi"
include "kernel/formulas/machine.pxi"
include "kernel/formulas/least_squares.pxi"


@cython.no_gc  # a search holds many, and none can be in a cycle
cdef class Program:
    """Checked postfix code: pairs of an index into `OPERATIONS` and an operand.

    The operand is the number of a "const" or a "fill", the index of a "param" or "column", and
    is otherwise ignored. Unless `project` is false, a fit solves the linear parameters exactly at
    each step. A program never changes, so threads may share it.
    """

    cdef Arena memory
    cdef Instruction* code
    cdef char* kinds
    cdef int length, n_columns
    cdef readonly int n_params

    def __cinit__(self, list code not None, int n_params, bint project=True):
        if len(code) % 2 or not 0 < len(code) <= 2_000_000 or not 0 <= n_params <= 30_000:
            raise ValueError("Malformed program: it has the wrong length.")
        self.length, self.n_params, self.memory = len(code) // 2, n_params, Arena()
        self.code = <Instruction*>self.memory.allocate(self.length * sizeof(Instruction))
        self.kinds = <char*>self.memory.allocate(n_params)
        cdef int* stack = <int*>self.memory.allocate(self.length * sizeof(int))
        self.read(tuple(code), stack)
        self.classify(stack, project)

    cdef void read(self, tuple code, int* stack) except *:
        cdef int at, arity, depth = 0
        cdef Instruction* step
        for at in range(self.length):
            step = self.code + at
            step.op = code[2 * at]
            step.number = code[2 * at + 1]
            step.left = step.index = 0
            arity = 0 if step.op < ADD else 2 if step.op < NEG else 1
            if not CONST <= step.op <= FILL or depth < arity:
                raise ValueError(f"Malformed program: instruction {at} cannot run.")
            if step.op == PARAM or step.op == COLUMN:
                if not 0 <= step.number < (self.n_params if step.op == PARAM else 1 << 30):
                    raise ValueError(f"Malformed program: instruction {at} has a bad index.")
                step.index = <int>step.number
            if step.op == COLUMN:
                self.n_columns = max(self.n_columns, step.index + 1)
            depth -= arity
            if arity == 2:
                step.left = stack[depth]
            stack[depth] = at
            depth += 1
        require(depth == 1, "Malformed program: it must leave one value.")

    cdef void classify(self, int* degrees, bint project) noexcept:
        """Mark parameters in which the program is jointly linear, greedily and in order."""
        cdef int at
        cdef Instruction* step
        memset(self.kinds, NONLINEAR, self.n_params)
        for at in range(self.n_params if project else 0):
            self.kinds[at] = LINEAR
            if not self.is_linear(degrees):
                self.kinds[at] = NONLINEAR
        for at in range(self.length):
            step = self.code + at
            if step.op < ADD:
                step.depends = self.kinds[step.index] if step.op == PARAM else 0
            else:
                step.depends = self.code[at - 1].depends
                if step.op < NEG:
                    step.depends |= self.code[step.left].depends

    cdef bint is_linear(self, int* degrees) noexcept:
        cdef int at
        cdef Instruction* step
        for at in range(self.length):
            step = self.code + at
            if step.op < ADD:
                degrees[at] = step.op == PARAM and self.kinds[step.index] == LINEAR
                continue
            left = degrees[step.left] if step.op < NEG else 0
            right = degrees[at - 1]
            degrees[at] = left | right
            if step.op == MUL:
                if left and right:
                    return False
            elif step.op == DIV:
                if right:
                    return False
            elif degrees[at] and step.op not in (ADD, SUB, NEG):
                return False
        return True

    @property
    def linear(self):
        """Whether each parameter is among those that a fit solves exactly."""
        return [self.kinds[i] == LINEAR for i in range(self.n_params)]

    cdef Arena start(self, Machine* machine, const double[:, :] matrix, Py_ssize_t n_params):
        """Check the input and set up the machine, which is valid while the result is held."""
        if matrix.shape[1] < self.n_columns or n_params != self.n_params:
            raise ValueError(
                f"The program needs {self.n_columns} columns and {self.n_params} parameters."
            )
        machine.code, machine.kinds = self.code, self.kinds
        machine.length, machine.n_params = self.length, self.n_params
        machine.matrix = Matrix(NULL, matrix.shape[0], matrix.strides[0], matrix.strides[1])
        if matrix.shape[0] and matrix.shape[1]:
            machine.matrix.data = <const char*>&matrix[0, 0]
        machine.loaded = -1
        cdef Arena scratch = Arena.__new__(Arena)
        machine.values = scratch.doubles(<size_t>BLOCK * (2 * self.length + self.n_params + 2))
        machine.adjoints = block_of(machine.values, self.length)
        machine.slopes = block_of(machine.adjoints, self.length)
        machine.spare = block_of(machine.slopes, self.n_params + 1)
        return scratch

    def evaluate(self, matrix, params):
        """Return the value on each row."""
        return self.run(np.asarray(matrix, float), np.ascontiguousarray(params, float), None)

    def linearise(self, matrix, params):
        """Return the values, and their derivatives with shape (rows, parameters)."""
        slopes = np.empty((self.n_params, len(matrix)))
        values = self.run(np.asarray(matrix, float), np.ascontiguousarray(params, float), slopes)
        return values, slopes.T

    cdef run(self, const double[:, :] matrix, const double[::1] params, double[:, ::1] slopes):
        cdef Machine machine
        cdef Py_ssize_t first = 0, n = matrix.shape[0]
        cdef int i, rows
        cdef bint differentiate = slopes is not None
        cdef double[::1] out = np.empty(n)
        _scratch = self.start(&machine, matrix, params.shape[0])
        with nogil:
            while first < n:
                rows = rows_from(&machine, first)
                forward(&machine, &params[0] if self.n_params else NULL, first, ANY)
                memcpy(&out[first], block_of(machine.values, self.length - 1), 8 * rows)
                if differentiate:
                    for i in range(BLOCK):
                        block_of(machine.adjoints, self.length - 1)[i] = 1
                    backward(&machine, padded(rows), ANY)
                    for i in range(self.n_params):
                        memcpy(&slopes[i, first], block_of(machine.slopes, i), 8 * rows)
                first += BLOCK
        return out.base

    def fit(
        self, const double[:, :] matrix not None, const double[::1] y not None,
        const double[::1] root_weights not None, double[::1] params not None,
        int iterations, double tolerance, double[:, ::1] gram=None,
    ):
        """Move `params` towards the least weighted RSS and return it; infinity if undefined.

        Stops when a step promises less than `tolerance` times the RSS. `gram` receives J'WJ.
        """
        cdef Machine machine
        cdef Normal best, trial
        cdef Py_ssize_t i, j, n = matrix.shape[0], k = self.n_params
        if n == 0 or y.shape[0] != n or root_weights.shape[0] != n or (
            gram is not None and (gram.shape[0] != k or gram.shape[1] != k)
        ):
            raise ValueError("The arrays have the wrong shape.")
        cdef Arena scratch = self.start(&machine, matrix, params.shape[0])
        cdef double* step = scratch.doubles(3 * k * k + 5 * k)
        best.params, best.gradient = step + k, step + 2 * k
        trial.params, trial.gradient = step + 3 * k, step + 4 * k
        best.gram = step + 5 * k
        trial.gram = best.gram + k * k
        cdef double* factor = trial.gram + k * k
        for i in range(k):
            best.params[i] = params[i]
        with nogil:
            minimise(
                &machine, &y[0], &root_weights[0], &best, &trial, iterations, tolerance, factor,
                step,
            )
        for i in range(k):
            params[i] = best.params[i]
            if gram is not None:
                for j in range(i + 1):
                    gram[i, j] = gram[j, i] = best.gram[i * k + j]
        return best.rss

    def has_pole(self, const double[:, :] matrix not None, const double[::1] params not None):
        """Say whether a divisor takes both signs over the rows, or a value is not finite."""
        cdef Machine machine
        cdef Arena scratch = self.start(&machine, matrix, params.shape[0])
        cdef char* signs = <char*>scratch.allocate(self.length)
        memset(signs, 0, self.length)
        with nogil:
            found = crosses_zero(&machine, &params[0] if self.n_params else NULL, signs)
        return found
