"""Eager's roundings, pixels and strides, on every route from PyTorch."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import ferrule
import ferrule.torch
from torch_support import Function, assert_ran_compiled, fallbacks, through_dynamo, through_export

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*", "ignore:::torch", "ignore:::copyreg")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


def results_of(compiled, reports, arguments):
    results = compiled(*arguments)
    assert_ran_compiled(reports())
    return results


def by_dynamo(function, *arguments):
    return results_of(*through_dynamo(function), arguments)


def by_autograd(function, *arguments):
    """The forward graph of training."""
    torch.compiler.reset()
    compiled = torch.compile(function, backend="ferrule", options={"min_block_size": 1})
    return results_of(compiled, ferrule.torch.reports, with_gradients(arguments))


def by_export(function, *arguments):
    return results_of(*through_export(function, *arguments), arguments)


def by_script(function, *arguments):
    traced = torch.jit.trace(Function(function), arguments, check_trace=False)
    compiled = ferrule.torch.compile(traced, min_block_size=1)
    return results_of(compiled, lambda: [compiled.report()], arguments)


def by_file(function, *arguments):
    torch.export.save(torch.export.export(Function(function), arguments), "model.pt2")
    model = ferrule.load("model.pt2")
    assert not model.needs_libtorch
    return tuple(map(torch.tensor, model(*(argument.numpy() for argument in arguments))))


def with_gradients(tensors):
    return [tensor.detach().requires_grad_(tensor.is_floating_point()) for tensor in tensors]


def gradients(function, *arguments):
    """Ferrule's and eager's. Each result gets a random gradient."""
    torch.compiler.reset()
    found = []
    for f in torch.compile(function, backend="ferrule", options={"min_block_size": 1}), function:
        leaves = with_gradients(arguments)
        results = f(*leaves)
        torch.manual_seed(1)
        seeds = [torch.randn(result.shape, dtype=result.dtype) for result in results]
        found.append(torch.autograd.grad(results, leaves, seeds))
    assert_ran_compiled(ferrule.torch.reports())
    return found


def assert_same(found, expected):
    assert_close(found, expected, rtol=0, atol=0, equal_nan=True)


# Files give NumPy's arrays, in row-major order.
ROUTES_WITH_STRIDES = [by_dynamo, by_autograd, by_export, by_script]
on_every_route = pytest.mark.parametrize("route", [*ROUTES_WITH_STRIDES, by_file])


@on_every_route
def test_each_operator_is_rounded(route):
    def function(x, y, t):
        return (x * x - y * y).sqrt(), (x * t - y * t).sign(), x * t + y, x / 49, (-0.0 * x + 0).signbit()

    x, t = torch.rand(2, 1000) + 1
    assert_same(route(function, x, x.clone(), t), function(x, x.clone(), t))


@on_every_route
def test_operators_that_fuse_in_eager_round_once(route):
    def function(x, y, z):
        return x.add(y, alpha=1.75), x.sub(y, alpha=1.75), x.addcmul(y, z), x.lerp(x, 0.3), x.lerp(y, 1.0)

    x, y, z = (torch.rand(1000) + 1 for _ in range(3))
    exact = [x.double() + product for product in (1.75 * y.double(), -1.75 * y.double(), y.double() * z)]
    assert_same(route(function, x, y, z), (*(result.float() for result in exact), x, y))


@on_every_route
def test_denormals_are_kept(route):
    def function(p, tiny):
        guarded = p * (p + 1e-38).log(), p / (p.sum() + 1e-40), p.clamp(min=1e-45).log()
        return (
            *guarded,
            (p - 88).sigmoid().log(),
            tiny * 3,
            tiny.sqrt(),
            tiny > 0,
            tiny.sum(),
            tiny.pow(0.375),
        )

    arguments = torch.zeros(100), torch.full((100,), 1e-42)
    assert_close(route(function, *arguments), function(*arguments), rtol=1e-6, atol=0)


@on_every_route
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_scalars_are_rounded_where_eager_rounds_them(route, dtype):
    def function(wide, scale, count, step):
        x = wide.to(dtype)
        kept = x * scale, x / count, x * 1e-8, x * 1.7, x / 1.7, x.div(step, rounding_mode="trunc")
        rounded = scale * x, step / x, x + 1.7, 1.7 - x, x - step, x % 0.3, x > 1.7, x.maximum(step)
        floors = x.detach() // 0.3, x.detach() // x.detach().flip(0)
        return tuple(result.float() for result in (*kept, *rounded, *floors, x**1.7, 1.7**x))

    wide = torch.cat([torch.tensor([0.25, 1.7, 1000, 0.3]), torch.rand(252) * 9])
    arguments = wide, torch.tensor(65536.0), torch.tensor(70000), torch.tensor(0.3, dtype=torch.float64)
    assert_same(route(function, *arguments), function(*arguments))


@on_every_route
def test_integers_are_divided_as_floats(route):
    def function(x, weight):
        return x / 300, x.div(300, rounding_mode=None), x * weight, x * 0.5

    arguments = torch.arange(-8, 8, dtype=torch.int8), torch.tensor(0.1, dtype=torch.float64)
    assert_same(route(function, *arguments), function(*arguments))


def test_a_hinge_has_eagers_gradient():
    x = torch.full((64,), 1.7, dtype=torch.bfloat16)
    assert_same(*gradients(lambda x: [(1.7 - x).clamp(min=0)], x))


def norms(x):
    return (
        F.layer_norm(x, x.shape[2:], eps=1e-12),
        F.group_norm(x, 2),
        F.instance_norm(x),
        F.batch_norm(x, None, None, training=True),
        x.var((2, 3)),
        x.std(),
    )


@on_every_route
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_norms_of_constant_data_are_zero(route, dtype):
    def function(*tensors):
        return tuple(result for x in tensors for result in norms(x))

    arguments = [torch.full((2, 4, 33, 35), value, dtype=dtype) for value in (2.2489, 3e37)]
    assert not any(result.any() for result in route(function, *arguments))


def test_norms_of_constant_data_have_no_gradient():
    x = torch.full((2, 4, 33, 35), 1000.1, requires_grad=True)
    weight = torch.ones(33, 35, requires_grad=True)

    def loss(x, weight):
        return sum(result.mean() for result in (*norms(x)[1:4], F.layer_norm(x, (33, 35), weight)))

    torch.compiler.reset()
    torch.compile(loss, backend="ferrule")(x, weight).backward()
    assert_ran_compiled(ferrule.torch.reports())
    assert not x.grad.any() and not weight.grad.any()


def test_an_outlier_costs_a_norm_no_precision():
    x = torch.randn(8, 4096)
    x[torch.arange(8), torch.arange(8) * 512] = 1e6
    found = by_export(lambda x: F.layer_norm(x, (4096,)), x)
    assert_close(found, F.layer_norm(x.double(), (4096,)).float(), rtol=2e-6, atol=0)


# PyTorch picks its kernel by the rank, the size of the result and the layout.
IMAGES = [(2, 2, 7), (1, 2, 7, 7), (1, 1, 7, 130), (1, 4, 7, 130), (1, 1, 2, 3, 7), (1, 4, 2, 3, 7)]
LINEAR = {3: "linear", 4: "bilinear", 5: "trilinear"}


def images():
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return [
        torch.randn(shape).contiguous(memory_format=formats[len(shape)])
        if shape[1] == 4
        else torch.randn(shape)
        for shape in IMAGES
    ]


def resizer(mode, *factors):
    def resize(x, factor):
        if mode == "bicubic" and x.dim() != 4:
            return x * 2
        return F.interpolate(x, scale_factor=factor, mode=LINEAR[x.dim()] if mode == "linear" else mode)

    return lambda *tensors: tuple(resize(x, factor) for x in tensors for factor in factors)


MODES = ["nearest", "nearest-exact", "linear", "bicubic"]


@on_every_route
@pytest.mark.parametrize("mode", MODES)
def test_interpolation_reads_eagers_pixels(route, mode):
    # These leave an axis of 7 as it is, and double it.
    function = resizer(mode, 1.13, 2.1)
    arguments = [x.contiguous() for x in images()] if route is by_file else images()
    assert_close(route(function, *arguments), function(*arguments))


@pytest.mark.parametrize("mode", MODES)
def test_interpolation_has_eagers_gradients(mode):
    assert_close(*gradients(resizer(mode, 1.13, 2.1), *images()), rtol=1e-5, atol=1e-4)
    assert not fallbacks(ferrule.torch.reports())


def test_interpolation_trains_at_any_size():
    function = resizer("linear", 1.05)
    torch.compiler.reset()
    compiled = torch.compile(function, backend="ferrule", dynamic=True)
    for size in 16, 30:
        x = torch.randn(2, 3, size, size + 1, requires_grad=True)
        [found], [expected] = compiled(x), function(x)
        assert_close(found, expected)
        assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (found, expected)))
    assert len(ferrule.torch.reports()) == 2


@pytest.mark.parametrize("route", ROUTES_WITH_STRIDES)
def test_results_have_eagers_strides(route):
    def function(turned, plain, image, row, cropped):
        quotient = turned.detach() // plain.detach()
        pooled = F.adaptive_avg_pool2d(image, 1)
        return (
            quotient,
            image.roll(1, 0),
            row + turned,
            cropped * 2,
            pooled,
            F.softshrink(turned) * plain,
            turned.sinc(),
        )

    image = torch.rand(2, 5, 3, 4).contiguous(memory_format=torch.channels_last)
    row = torch.rand(7).expand(5, 7)
    arguments = torch.rand(7, 5).t(), torch.rand(5, 7) + 1, image, row, image[:, :, 1:]
    found, expected = route(function, *arguments), function(*arguments)
    assert_close(found, expected)
    assert [result.stride() for result in found] == [result.stride() for result in expected]


@pytest.mark.parametrize("route", ROUTES_WITH_STRIDES)
def test_as_strided_reads_eagers_memory(route):
    def function(x):
        return x.roll(1, 0).as_strided((6, 7), (5, 1)) + 0, (x * 2)[1:].as_strided((3, 4), (7, 2)) + 0

    image = torch.arange(120.0).reshape(2, 5, 3, 4).contiguous(memory_format=torch.channels_last)
    assert_same(route(function, image), function(image))


def test_as_strided_has_eagers_gradient():
    def function(x):
        y = x.roll(1, 0) * 2
        return y.as_strided((6, 7), (5, 1)) + 0, y[1:].as_strided((3, 4), (7, 2)) + 0

    image = torch.rand(2, 5, 3, 4).contiguous(memory_format=torch.channels_last)
    assert_close(*gradients(function, image))


@pytest.mark.parametrize("route", [by_dynamo, by_autograd])
def test_mispredicted_strides_break_neither_reshape_nor_contiguous(route):
    def function(x):
        return x.roll(1, 0).reshape(2, -1) * 2, x.roll(1, 1).contiguous(), x.roll(1, 2).flatten().lgamma()

    image = (torch.rand(2, 5, 3, 4) + 1).contiguous(memory_format=torch.channels_last)
    assert_close(route(function, image), function(image), check_stride=True)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_running_product_stays_zero(dtype):
    x = torch.full((1 << 20,), 1024, dtype=dtype)
    x[3] = 0
    assert_same(by_export(lambda x: (x.cumprod(0),), x), (x.cumprod(0),))


def test_positions_among_several_nans():
    def function(x):
        pooled = F.max_pool2d(x[None], (7, 40), return_indices=True)
        return x.argmax(), x.argmin(1), *x.max(0), *x.cummax(1), *x.flatten().cummin(0), *pooled

    x = torch.randn(70, 1200).masked_fill(torch.rand(70, 1200) < 0.03, torch.nan)
    assert_same(by_export(function, x), function(x))
