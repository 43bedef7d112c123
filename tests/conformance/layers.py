"""Adapters for products, softmax, norms and losses."""

from tests.conformance.kernels import NotOffered


def gemm(k, a, b, c=None, *, alpha=1.0, beta=1.0, transA=0, transB=0):
    x, weight = a.swapaxes(-1, -2) if transA else a, b if transB else b.T
    residual = c if c is None or beta == 1 else k.scale(c, beta)
    return k.linear(x if alpha == 1 else k.scale(x, alpha), weight, residual=residual)


def integer_matmul(k, a, b, *zero_points):
    if any(each.any() for each in zero_points):
        raise NotOffered("zero points in a product")
    return k.matmul(a, b, dtype="i32")


def rows(x, axis):
    """ONNX normalises over every dimension from `axis` on."""
    return x.reshape(*x.shape[:axis], -1)


def layer_norm(k, x, weight, bias, *, axis=-1, epsilon=1e-5):
    flat, kept = rows(x, axis), x.shape[:axis] + (1,) * len(x.shape[axis:])
    y = k.layer_norm(flat, weight.ravel(), bias.ravel(), eps=epsilon)
    mean, variance = k.mean(flat, -1), k.var(flat, -1, correction=0)
    return y.reshape(x.shape), mean.reshape(kept), k.rsqrt(k.add(variance.reshape(kept), epsilon))


def rms_norm(k, x, weight, *, axis=-1, epsilon=1e-5):
    return k.rms_norm(rows(x, axis), weight.ravel(), eps=epsilon).reshape(x.shape)


def batch_norm(k, x, weight, bias, mean, variance, *, epsilon=1e-5, training_mode=0):
    if training_mode:
        raise NotOffered("batch norm in training")
    return k.batch_norm(x, mean, variance, weight, bias, epsilon)


def group_norm(k, x, weight, bias, *, num_groups=None, epsilon=1e-5):
    return k.group_norm(x, num_groups or x.shape[1], weight, bias, eps=epsilon)


def cross_entropy(k, x, target, weight=None, **settings):
    yield k.cross_entropy(x, target, weight, **settings)
    yield k.log_softmax(x, 1)  # which few cases ask for


OPERATORS = {
    "BatchNormalization": batch_norm,
    "Gemm": gemm,
    "GroupNormalization": group_norm,
    "InstanceNormalization": group_norm,
    "LayerNormalization": layer_norm,
    "LogSoftmax": lambda k, x, axis=-1: k.log_softmax(x, axis),
    "MatMul": lambda k, a, b: k.matmul(a, b),
    "MatMulInteger": integer_matmul,
    "RMSNormalization": rms_norm,
    "Softmax": lambda k, x, axis=-1: k.softmax(x, axis),
    "SoftmaxCrossEntropyLoss": cross_entropy,
}
