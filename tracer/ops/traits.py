"""What other folders may ask about an operation, so that none of them needs its name."""

from enum import Flag, auto


class Trait(Flag):
    # Arithmetic
    ADDS = auto()
    SUBTRACTS = auto()
    MULTIPLIES = auto()
    DIVIDES = auto()
    INVERTS = auto()  # it divides 1 by something
    POWER = auto()  # its exponent is an argument
    SQUARES = auto()
    ROOT = auto()  # it takes a square root, perhaps of a sum
    EXPONENTIAL = auto()
    LOGARITHM = auto()
    CLAMPS = auto()
    REPLACES_NAN = auto()
    TESTS_EQUALITY = auto()
    COMPARES = auto()
    CASTS = auto()
    PAIRS_UP = auto()  # between complex numbers and pairs of real ones
    BROADCAST_PRODUCT = auto()  # a matrix product whose leading axes are batches
    # Along some axes
    SUMS = auto()
    AVERAGES = auto()
    DEVIATION = auto()  # a variance or a standard deviation
    LENGTH = auto()  # of a vector
    LOG_SUM_EXP = auto()
    PICKS = auto()  # it gives the indices of the cells that it chooses
    COUNTS = auto()  # it may give 0, 1, 2…
    PER_CHANNEL = auto()  # its input is (batch, channel, …)
    PER_TOKEN = auto()  # a norm over the last axes
    UNCENTRED = auto()  # a norm that subtracts no mean
    RUNNING_STATISTICS = auto()  # a norm over the batch
    # Moving cells about
    RESHAPES = auto()
    CONCATENATES = auto()
    STACKS = auto()
    PADS = auto()
    TILES = auto()  # a b a b
    INTERLEAVES = auto()  # a a b b
    INDEXES = auto()  # its first operand may be a table whose rows it looks up
    ASSIGNS = auto()
    FILLS_MASKED = auto()
    ONE_HOT = auto()
    # Where values come from
    LITERAL = auto()  # made from Python's numbers
    UNINITIALISED = auto()
    DETACHES = auto()  # no gradient flows through it
    READS_NO_VALUES = auto()
    READS_FIRST_ONLY = auto()
    # Steps that are no function of torch's
    SEES_WRITE = auto()  # a tensor after a write through another view of its memory
    RAISES = auto()  # a line of plain Python that raised


_OPERATIONS = {
    Trait.ADDS: "add",
    Trait.SUBTRACTS: "sub subtract",
    Trait.MULTIPLIES: "mul multiply",
    Trait.DIVIDES: "div divide true_divide",
    Trait.INVERTS: "reciprocal rsqrt",
    Trait.POWER: "pow",
    Trait.SQUARES: "square",
    Trait.ROOT: "sqrt rsqrt std std_mean norm linalg_vector_norm",
    Trait.EXPONENTIAL: "exp exp2",
    Trait.LOGARITHM: "log log2 log10 log1p log_softmax",
    Trait.CLAMPS: "clamp clip clamp_min clamp_max",
    Trait.REPLACES_NAN: "nan_to_num",
    Trait.TESTS_EQUALITY: "eq ne",
    Trait.COMPARES: "eq ne lt le gt ge",
    Trait.CASTS: "to type type_as float double half bfloat16 long int short bool as_tensor",
    Trait.PAIRS_UP: "view_as_complex view_as_real",
    Trait.BROADCAST_PRODUCT: "matmul bmm",
    Trait.SUMS: "sum",
    Trait.AVERAGES: "mean",
    Trait.DEVIATION: "var std var_mean std_mean",
    Trait.LENGTH: "norm linalg_vector_norm normalize",
    Trait.LOG_SUM_EXP: "logsumexp",
    Trait.PICKS: "argmax argmin nonzero topk sort argsort",
    Trait.COUNTS: "arange cumsum",
    Trait.PER_CHANNEL: "batch_norm instance_norm group_norm",
    Trait.PER_TOKEN: "layer_norm rms_norm",
    Trait.UNCENTRED: "rms_norm normalize",
    Trait.RUNNING_STATISTICS: "batch_norm",
    Trait.RESHAPES: "view reshape view_as reshape_as flatten unflatten",
    Trait.CONCATENATES: "cat concat concatenate",
    Trait.STACKS: "stack",
    Trait.PADS: "pad",
    Trait.TILES: "repeat tile",
    Trait.INTERLEAVES: "repeat_interleave",
    Trait.INDEXES: "getitem index_select",
    Trait.ASSIGNS: "setitem",
    Trait.FILLS_MASKED: "masked_fill",
    Trait.ONE_HOT: "one_hot",
    Trait.LITERAL: "tensor new_tensor",
    Trait.UNINITIALISED: "empty empty_like new_empty",
    Trait.DETACHES: "detach data",
    Trait.READS_NO_VALUES: "zeros ones eye full new_zeros new_ones new_full new_empty empty_like zeros_like ones_like "
    "full_like zero rand_like randn_like randint_like uniform exponential",
    Trait.READS_FIRST_ONLY: "to type_as view_as reshape_as expand_as",
    Trait.SEES_WRITE: "update",
    Trait.RAISES: "raise",
}
TRAITS: dict[str, int] = {}
for trait, names in _OPERATIONS.items():
    for name in names.split():
        TRAITS[name] = TRAITS.get(name, 0) | trait.value
