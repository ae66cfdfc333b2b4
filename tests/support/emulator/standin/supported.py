"""The NumPy names that device arrays support. CuPy has every one of them.

matmul, dot and asfortranarray are left out: they load cuBLAS, which gpustump does not install.
"""

UFUNCS = frozenset({
    "abs", "absolute", "add", "bitwise_and", "bitwise_or", "bitwise_xor", "ceil", "divide", "equal",
    "exp", "expm1", "floor", "floor_divide", "fmax", "fmin", "greater", "greater_equal", "invert",
    "isfinite", "isinf", "isnan", "ldexp", "left_shift", "less", "less_equal", "log", "log1p",
    "logaddexp", "logical_and", "logical_not", "logical_or", "maximum", "minimum",
    "multiply", "negative", "nextafter", "not_equal", "power", "reciprocal", "remainder",
    "right_shift", "rint", "sign", "signbit", "sqrt", "square", "subtract", "tanh", "trunc",
})  # fmt: skip

SYNCHRONISING = frozenset({"bincount", "flatnonzero", "nonzero", "unique"})
"""Functions that wait for the device, because the size of their result depends on the data."""

FUNCTIONS = SYNCHRONISING | {
    "all", "allclose", "amax", "amin", "any", "argmax", "argmin", "argsort", "array_equal",
    "ascontiguousarray", "average", "broadcast_to", "clip", "column_stack",
    "concatenate", "copy", "count_nonzero", "cumsum", "diff", "expand_dims", "full_like",
    "hstack", "isin", "max", "mean", "min", "moveaxis", "nanmax", "nanmin", "ones_like",
    "partition", "ravel", "reshape", "searchsorted", "sort", "split", "squeeze", "stack", "sum",
    "take", "take_along_axis", "transpose", "vstack", "where", "zeros_like",
}  # fmt: skip

METHODS = frozenset({
    "all", "any", "argmax", "argmin", "argsort", "astype", "clip", "copy", "cumsum", "flatten",
    "max", "mean", "min", "ravel", "reshape", "round", "squeeze", "sum", "transpose", "view",
})  # fmt: skip

TWO_ARRAYS = frozenset({"array_equal", "isin", "searchsorted", "take_along_axis"})
"""Functions whose second argument must be on the device, as the first always must."""

NUMPY_ONLY_OPTIONS = frozenset({"initial", "mode", "where"})

CONSTANTS = frozenset({
    "bool_", "float16", "float32", "float64", "inf", "int8", "int16", "int32", "int64", "intp",
    "nan", "uint8", "uint16", "uint32", "uint64",
})  # fmt: skip
