"""The one table of operations. An entry gives a kind's name, its operations with their parameters, how axes carry
over, how one cell is computed, what it costs, and which axes it runs over. To support an operation, add it here.

The parameters are those that the recipe accounts for; a call with any other argument is left unexplained. `|` separates
overloads, of which the first that fits is taken. `*_` stands for arguments that only give the result's shape or type.
"""

from . import elementwise as each
from . import indexing, movement, products
from . import statistics as stats
from .kinds import Kind


def _ops(names: str, parameters: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), parameters)


_REDUCE = "input, dim=None, keepdim=False"
_LOSS = "input, target, *, weight=None, size_average=None, reduce=None, reduction='mean'"
_TYPED = "*_, dtype=None"


def _running(flag: str, default: bool) -> str:
    """`torch.batch_norm` takes the weight before the running statistics, and `F.batch_norm` after them."""
    return (
        f"input, weight, bias, running_mean, running_var, {flag}, momentum, eps, cudnn_enabled"
        f"|input, running_mean=None, running_var=None, weight=None, bias=None, {flag}={default}, momentum=0.1, eps=1e-5"
    )


UNKNOWN = Kind("unknown", {})
CAST = Kind(
    "elementwise",
    _ops(
        "to type type_as float double half bfloat16 long int short bool as_tensor",
        f"input, {_TYPED}, other=None, copy=False",
    ),
    each.same,
    each.cast,
)
COPY = Kind(
    "movement",
    _ops("contiguous clone detach data requires_grad cpu cuda positive pos", "input, *_")
    | _ops("expand expand_as broadcast_to", "input, *_, other=None, implicit=False"),
    each.same,
    movement.copied,
)
ASSIGN = Kind("movement", {"setitem": "input, index, value"}, indexing.assigned, indexing.assigned_cell)
ARITHMETIC = Kind("elementwise", {op: entry[0] for op, entry in each.FORMULAS.items()}, each.broadcast, each.arithmetic)

KINDS = (
    # Sums of products
    Kind(
        "product",
        {"matmul": "input, other", "mv": "input, vec", "dot": "input, tensor"}
        | _ops("mm bmm", "input, mat2")
        | {"addmm": "input, mat1, mat2, *, beta=1, alpha=1", "baddbmm": "input, batch1, batch2, *, beta=1, alpha=1"},
        products.matmul,
        products.product,
        products.cost,
    ),
    Kind("product", {"einsum": "equation, *operands"}, products.einsum, products.product, products.cost),
    Kind("product", {"outer": "input, vec2"}, products.outer, products.product, products.cost),
    Kind("linear", {"linear": "input, weight, bias=None"}, products.linear, products.product, products.cost),
    Kind(
        "convolution",
        _ops("conv1d conv2d conv3d", "input, weight, bias=None, stride=1, padding=0, dilation=1, groups=1"),
        products.convolution,
        products.convolution_cell,
        products.cost,
    ),
    Kind(
        "attention",
        _ops(
            "scaled_dot_product_attention",
            "query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, scale=None, enable_gqa=False",
        ),
        products.fused,
        products.fused_cell,
        products.fused_cost,
    ),
    # Cell by cell
    ARITHMETIC,
    CAST,
    Kind(
        "elementwise",
        _ops("real imag conj", "input") | {"polar": "abs, angle", "complex": "real, imag"},
        each.broadcast,
    ),
    Kind("elementwise", _ops("view_as_complex view_as_real", "input"), movement.paired),
    Kind("elementwise", {"one_hot": "tensor, num_classes=-1"}, each.one_hot, each.one_hot_cell),
    Kind("mask", {"masked_fill": "input, mask, value"}, each.broadcast, each.masked_fill),
    Kind("mask", {"where": "condition, input, other"}, each.broadcast, each.where),
    Kind("mask", _ops("tril triu", "input, diagonal=0"), each.same, each.triangle),
    Kind("dropout", _ops("dropout dropout1d dropout2d", "input, p=0.5, training=True"), each.same, each.dropout),
    Kind(
        "creation",
        _ops("zeros ones new_zeros new_ones", _TYPED)
        | _ops("zeros_like ones_like zero", f"input, {_TYPED}")
        | {"eye": f"{_TYPED}, n=None, m=None", "fill": "input, value", "full_like": f"input, fill_value, {_TYPED}"}
        | {"full": f"size, fill_value, {_TYPED}", "new_full": f"input, size, fill_value, {_TYPED}"},
        each.like,
        each.filled,
    ),
    Kind(
        "creation",
        {"arange": "start=None, end=None, step=1, *, dtype=None", "linspace": "start, end, steps, *, dtype=None"},
        None,
        each.counted,
    ),
    Kind("creation", _ops("tensor new_tensor empty new_empty", "") | {"empty_like": "input"}, each.like),
    Kind(
        "random",
        _ops("rand randn randint randperm multinomial", "") | _ops("rand_like randn_like randint_like", "input"),
        each.like,
    ),
    Kind("random", _ops("bernoulli uniform exponential", "input"), each.same),
    # Along some axes
    Kind(
        "softmax",
        _ops("softmax log_softmax", "input, dim=None, dtype=None"),
        each.same,
        stats.softmax,
        over=stats.softmax_dim,
    ),
    Kind(
        "norm",
        {"layer_norm": "input, normalized_shape, weight=None, bias=None, eps=1e-5, cudnn_enable=None"},
        each.broadcast,
        stats.standardise,
        over=stats.trailing,
    ),
    Kind(
        "norm",
        {"batch_norm": _running("training", False), "instance_norm": _running("use_input_stats", True)}
        | {"group_norm": "input, num_groups, weight=None, bias=None, eps=1e-5, cudnn_enabled=None"},
        stats.per_channel,
        stats.standardise,
        over=stats.of_channels,
    ),
    Kind(
        "norm",
        {"rms_norm": "input, normalized_shape, weight=None, eps=None"},
        each.broadcast,
        stats.rms,
        over=stats.trailing,
    ),
    Kind("norm", {"normalize": "input, p=2.0, dim=1, eps=1e-12"}, each.same, stats.normalize, over=stats.dims),
    Kind(
        "reduction",
        _ops("max min amax amin argmax argmin any all logsumexp count_nonzero", _REDUCE)
        | _ops("sum mean prod", f"{_REDUCE}, *, dtype=None")
        | {"norm": "input, p=2, dim=None, keepdim=False, *, dtype=None"}
        | {"linalg_vector_norm": "input, ord=2, dim=None, keepdim=False, *, dtype=None"},
        stats.reduced,
        stats.reduction,
        over=stats.dims,
    ),
    Kind(
        "reduction",
        _ops("var std var_mean std_mean", "input, dim=None, unbiased=True, keepdim=False, *, correction=None"),
        stats.reduced,
        stats.deviation,
        over=stats.dims,
    ),
    Kind("reduction", _ops("cumsum cumprod", "input, dim, *, dtype=None"), each.same, stats.running, over=stats.dims),
    Kind(
        "selection",
        {"topk": "input, k, dim=-1, largest=True, sorted=True"}
        | _ops("sort argsort", "input, dim=-1, descending=False, *, stable=None"),
        stats.ranked,
        stats.ranking,
        over=stats.dims,
    ),
    Kind(
        "loss",
        {
            "cross_entropy": f"{_LOSS}, ignore_index=-100, label_smoothing=0.0",
            "nll_loss": f"{_LOSS}, ignore_index=-100",
        },
        stats.classified,
        stats.cross_entropy,
        over=stats.classes,
    ),
    Kind("loss", _ops("mse_loss l1_loss", _LOSS), stats.compared, stats.distance),
    # Moving cells about
    Kind(
        "embedding",
        {
            "embedding": "input, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse"  # F.embedding
            "|weight, input, padding_idx=None, scale_grad_by_freq=None, sparse=None"
        },
        indexing.embedding,
        indexing.embedding_cell,
    ),
    COPY,
    ASSIGN,
    Kind("movement", {"fused_kernel": "input"}, each.same, products.kernel_cell),  # our name: see capture/kernels.py
    Kind("movement", {"copy": "input, src, non_blocking=None"}, movement.overwritten, movement.copied),
    Kind(
        "movement",
        _ops("view reshape view_as reshape_as ravel", f"input, {_TYPED}, other=None")
        | {"flatten": "input, start_dim=0, end_dim=-1", "unflatten": "input, dim, sizes"},
        movement.reshaped,
        movement.copied,
    ),
    Kind(
        "movement",
        _ops("transpose swapaxes swapdims", "input, dim0, dim1")
        | _ops("movedim moveaxis", "input, source, destination")
        | _ops("t T mT", "input")
        | {"permute": "input, *dims"},
        movement.permuted,
        movement.copied,
    ),
    Kind("movement", {"unsqueeze": "input, dim"}, movement.unsqueezed, movement.copied),
    Kind("movement", {"squeeze": "input, *dim"}, movement.squeezed, movement.copied),
    Kind("movement", {"select": "input, dim, index", "unbind": "input, dim=0"}, movement.selected, movement.copied),
    Kind(
        "movement",
        _ops("split split_with_sizes tensor_split", "input, sizes, dim=0")
        | {"chunk": "input, chunks, dim=0", "narrow": "input, dim, start, length"},
        movement.split,
        movement.copied,
    ),
    Kind("movement", {"flip": "input, *dims"}, movement.flipped, movement.copied),
    Kind("movement", {"roll": "input, shifts, dims=None"}, movement.rolled, movement.copied),
    Kind("movement", _ops("repeat tile", "input, *_, repeats=None, dims=None"), movement.tiled, movement.copied),
    Kind("movement", {"repeat_interleave": "input, repeats, dim=None"}, movement.stretched, movement.copied),
    Kind("movement", _ops("cat concat concatenate stack", "tensors, dim=0"), movement.joined, movement.joined_cell),
    Kind("movement", {"pad": "input, pad, mode='constant', value=None"}, movement.padded, movement.padded_cell),
    Kind("movement", {"getitem": "input, index"}, indexing.subscripted, movement.copied),
    Kind(
        "movement",
        _ops("gather index_select", "input, dim, index, *, sparse_grad=None"),
        indexing.gathered,
        movement.copied,
    ),
    # Of these we know only how the axes carry over
    Kind(
        "unknown",
        _ops("scatter scatter_add index_add index_copy index_fill index_put masked_scatter", "input")
        | _ops("prelu celu softsign sinh cosh asin acos atan alpha_dropout gumbel_softmax", "input"),
        each.same,
    ),
    Kind(
        "unknown",
        _ops(
            "avg_pool1d avg_pool2d max_pool1d max_pool2d adaptive_avg_pool1d adaptive_avg_pool2d interpolate", "input"
        ),
        each.channels,
    ),
)
BY_OP = {op: kind for kind in KINDS for op in kind.signatures}

# Where the name of the operation does not settle its kind.
MASKED_ASSIGN = ASSIGN._replace(name="mask")
EXTREMUM = ARITHMETIC._replace(signatures=_ops("max min", "input, other"))
PLAIN_CAST = CAST._replace(name="movement", cell=each.converted)
