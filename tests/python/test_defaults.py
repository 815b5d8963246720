"""What a call does with arguments that are left out, and with memory that is not its own."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from quantized_support import activations, exact_linear, quantized
from torch_support import assert_equal, by_groups, expert_layer, indices, integers

import gemmloom

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    return request.param


def run_python(text):
    done = subprocess.run([sys.executable, "-c", text], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_c_with_no_beta_is_added(device):
    a, b, c = (integers(*shape, device=device) for shape in ((5, 8), (8, 4), (5, 4)))
    assert_equal(gemmloom.matmul(a, b, c=c), a @ b + c)
    assert_equal(gemmloom.matmul(a, b, c=c, activation="relu"), (a @ b + c).relu())
    assert_equal(gemmloom.einsum("ik,kj->ij", a, b, c=c), a @ b + c)
    dw = c[None].clone()
    gemmloom.grouped_weight_grad(a.T, b, indices(8, device=device), out=dw, c=dw)
    assert_equal(dw[0], a @ b + c)


@pytest.fixture
def dirty(monkeypatch):
    """New results come with every bit set, as freed memory might."""
    make = torch.Tensor.new_empty

    def new_empty(*arguments, **options):
        made = make(*arguments, **options)
        made.view(-1).view(torch.uint8).fill_(255)
        return made

    monkeypatch.setattr(torch.Tensor, "new_empty", new_empty)


@pytest.mark.usefixtures("dirty")
@pytest.mark.parametrize("n", [16, 13])
def test_rows_in_no_group_are_zeros(n, device):
    x, weights = integers(40, 16, device=device), integers(3, n, 16, device=device)
    for ends in ((3, 9, 17), (20, 2, 5), (0, 0, 0), (1, 2, 40)):
        offsets = indices(*ends, device=device)
        assert_equal(
            gemmloom.grouped_linear(x, weights, offsets=offsets),
            by_groups(x, weights, offsets=offsets).float(),
        )
    assert_equal(gemmloom.grouped_linear(x, weights[:0], offsets=offsets[:0]), x.new_zeros(40, n))
    x, counts = integers(3, 20, 16, device=device).half(), indices(20, -1, 7, device=device)
    assert_equal(
        gemmloom.grouped_linear(x, weights.half(), counts=counts),
        by_groups(x, weights, counts=counts).half(),
    )


@pytest.mark.usefixtures("dirty")
@pytest.mark.parametrize("format", ["mxfp8", "fp8_e4m3"])
def test_quantised_rows_in_no_group_are_zeros(format, device):
    x, weights = activations(24, 32).to(device), activations(2, 320, 32).to(device)
    found = gemmloom.grouped_linear(
        x, weights, offsets=indices(4, 9, device=device), out_format=format
    ).dequantize()
    assert found[:9].abs().sum() > 0
    assert_equal(found[9:], torch.zeros(15, 320, device=device))


def test_offsets_that_fall_mean_the_same_to_the_weights_gradient(device):
    x, offsets = integers(16, 8, device=device), indices(8, 2, 16, device=device)
    dy, weights = integers(16, 8, device=device), integers(3, 8, 8, device=device, grad=True)
    by_groups(x, weights, offsets=offsets).backward(dy.double())
    assert_equal(gemmloom.grouped_weight_grad(dy, x, offsets), weights.grad)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_an_f16_expert_is_weighed_before_it_is_rounded(dtype, device):
    x = torch.ones(3, 16, dtype=torch.float16, device=device)
    up, down = x.new_ones(2, 16, 16), x.new_full((2, 16, 16), 512)
    ids = torch.tensor([[0, -1], [1, 0], [-1, 1]], device=device)
    shares = torch.tensor(
        [[1 / 8, torch.nan], [1 / 16, 1 / 4], [1, 1 / 32]], dtype=dtype, device=device
    )
    found = gemmloom.moe(x, up, down, ids, shares, gate=None, activation=None)
    assert found[:, 0].tolist() == [16384, 40960, 4096]


def test_a_preshuffled_weight_owns_what_it_reads_and_can_be_refreshed():
    weight, values = quantized("int4", (64, 256), (1, 128), zero_point=True)
    newer, new_values = quantized("int4", (64, 256), (1, 128), zero_point=True)
    copy, x = gemmloom.preshuffle(weight), activations(3, 256)
    assert copy is not weight
    for part in ("data", "scale", "zero_point"):
        getattr(weight, part).copy_(getattr(newer, part))
    assert_equal(exact_linear(x, copy), x.float() @ values.T)

    places = copy._coding.data.data_ptr(), copy.scale.data_ptr(), copy.zero_point.data_ptr()
    assert gemmloom.preshuffle(weight, out=copy) is copy
    assert places == (
        copy._coding.data.data_ptr(),
        copy.scale.data_ptr(),
        copy.zero_point.data_ptr(),
    )
    assert_equal(exact_linear(x, copy), x.float() @ new_values.T)
    for other, use in (
        (weight, {"gate": "halves"}),
        (quantized("int4", (64, 256), (1, 128))[0], {}),
    ):
        with pytest.raises(ValueError, match="another kind of weight|for another use"):
            gemmloom.preshuffle(other, out=copy, **use)


def test_a_weight_that_was_left_alone_is_refreshed_too():
    (weight, _), (newer, values) = (quantized("fp8_e4m3", (16, 128), (1, None)) for _ in range(2))
    copy = gemmloom.preshuffle(weight, input_format="fp8_e4m3")
    assert copy is weight
    gemmloom.preshuffle(newer, input_format="fp8_e4m3", out=copy)
    assert_equal(copy.dequantize(), values)


@pytest.mark.parametrize(("format", "block"), [("mxfp4", (1, 32)), ("int4", (1, None))])
def test_what_preshuffle_gives_for_fp8_tokens_serves_them(format, block):
    (gate_up, first), (down, second) = (
        quantized(format, (2, *shape), block) for shape in ((512, 256), (256, 256))
    )
    x, ids, shares = activations(2, 256), indices(0, 1)[:, None], torch.ones(2, 1)
    fp8 = {"input_format": "fp8_e4m3"}
    shuffled = gemmloom.preshuffle(gate_up, gate="halves", **fp8), gemmloom.preshuffle(down, **fp8)
    found, wanted = (
        gemmloom.moe(x, *shuffled, ids, shares, **fp8),
        expert_layer(x, first, second, ids, shares),
    )
    assert (found - wanted).norm() < 0.06 * wanted.norm()
    assert_equal(
        exact_linear(x, gemmloom.preshuffle(down[0], **fp8), **fp8), exact_linear(x, down[0], **fp8)
    )


@pytest.mark.parametrize("bytes_left", [0, 4096 * 4 + 8])
def test_a_storage_that_was_freed_is_refused(bytes_left, device):
    flat, x = torch.ones(8192, device=device), integers(3, 16, device=device)
    weight = flat[4096:4352].view(16, 16)
    gemmloom.linear(x, weight)
    flat.untyped_storage().resize_(bytes_left)
    for call in (
        lambda: gemmloom.linear(x, weight),
        lambda: gemmloom.linear(x, x, weight[0, :3], activation="relu"),
        lambda: gemmloom.matmul(x.T, x, out=weight),
        lambda: gemmloom.matmul(x, weight[:1].expand(16, 16)),
        lambda: gemmloom.einsum("ik,kj", x, weight.T),
        lambda: gemmloom.quantize(weight, "int8", block=(1, None)),
        lambda: gemmloom.linear(x.clone().requires_grad_(), weight),
    ):
        with pytest.raises((ValueError, RuntimeError), match="storage"):
            call()


def test_plain_int8_gives_exact_int32(device):
    a = torch.randint(100, 128, (2, 20, 2048), dtype=torch.int8, device=device)
    b = torch.randint(-128, -100, (2048, 24), dtype=torch.int8, device=device)
    wanted = (a.double() @ b.double()).int()
    assert_equal(gemmloom.matmul(a, b), wanted)
    assert_equal(
        gemmloom.linear(a, b.T, out=torch.empty_like(wanted), out_dtype=torch.int32), wanted
    )
    np.testing.assert_array_equal(
        gemmloom.matmul(a[0].cpu().numpy(), b.cpu().numpy()), wanted[0].cpu().numpy(), strict=True
    )
    with pytest.raises(TypeError, match="plain int8 meets only int8"):
        gemmloom.matmul(a.half(), b)
    with pytest.raises(ValueError, match="takes no scales, alpha or epilogue"):
        gemmloom.matmul(a, b, alpha=2)
    with pytest.raises(ValueError, match="could overflow"):
        gemmloom.matmul(a.new_ones(2**17), a.new_ones(2**17))


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("padding", "dilation"), [("same", 1), ("same", 3), ("valid", 1)])
def test_padding_by_name_is_pytorchs(padding, dilation):
    x, weight = integers(2, 4, 7, 6, grad=True), integers(4, 4, 3, 2, grad=True)
    results = []
    for conv in (gemmloom.conv, torch.nn.functional.conv2d):
        y = conv(x, weight, padding=padding, dilation=dilation)
        results.append([y, *torch.autograd.grad(y, (x, weight), y.detach())])
    assert_equal(*results)


@pytest.mark.parametrize("imports", ["gemmloom, torch", "torch, gemmloom"])
def test_torch_loads_a_quantized_with_its_defaults(imports, tmp_path):
    weight, values = quantized("int4", (4, 64), (1, 32), zero_point=True)
    torch.save({"weight": weight, "values": values}, tmp_path / "saved.pt")
    run_python(
        f"import {imports}; saved = torch.load({str(tmp_path / 'saved.pt')!r});"
        "assert saved['weight'].dequantize().equal(saved['values'])"
    )


@pytest.mark.parametrize(
    "use", ["import gemmloom.torch", "gemmloom.matmul(torch.ones(1), torch.ones(1))"]
)
def test_an_old_pytorch_is_refused_at_once(use):
    text = f"import torch\ntorch.__version__ = '2.9.1+cu128'\nimport gemmloom\ntry: {use}\n"
    assert "2.10 or later" in run_python(text + "except ImportError as error: print(error)")


TWO_COPIES = """
import ctypes, gemmloom, numpy as np

class View(ctypes.Structure):
    _fields_ = [(f"word{{i}}", ctypes.c_int64) for i in range(9)]

def view(x):
    return ctypes.byref(View(72, x.ctypes.data, 2, 8, 8, 8, 1))

a, d = np.eye(8, dtype="float32") * 3, np.zeros((8, 8), "float32")
options = (ctypes.c_int64 * 20)(160, 0, 0, 0, 0, 0, 0, 1 << 32)  # emulate
assert not gemmloom.matmul(a, -a, activation="relu").any()
assert ctypes.CDLL({library!r}).gemmloom_matmul(view(a), view(b := -a), view(d), options) == 0
assert (d == -a @ a).all(), d
"""


def test_the_module_and_the_library_each_emulate_their_own_kernels():
    library = Path(gemmloom.__file__).parents[2] / "libgemmloom.so"
    if not library.exists():
        pytest.skip("the package is not in a build folder")
    run_python(TWO_COPIES.format(library=str(library)))


@needs_gpu
def test_no_room_for_a_workspace_is_the_frameworks_own_error():
    a = torch.ones(2**14, 2**14 + 1, dtype=torch.bfloat16, device="cuda")  # it needs a padded copy
    b, out = a[0, :, None].clone(), a[:, :1].clone()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 2**27
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.OutOfMemoryError):
            gemmloom.matmul(a, b, out=out)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@needs_gpu
def test_a_cupy_graph_keeps_what_its_calls_made():
    cupy = pytest.importorskip("cupy")
    draw = np.random.default_rng(0)
    x, weight = (
        cupy.array(draw.integers(-2, 3, shape), "float16") for shape in ((64, 1001), (256, 1001))
    )
    sums = x.astype("float32") @ weight.astype("float32").T
    outs, ends = cupy.empty((3, 64, 256), "float32"), cupy.array([64])
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        stream.begin_capture()
        gemmloom.linear(x, weight, out=outs[0])
        gemmloom.linear(x[::-1], weight, out=outs[1], activation=gemmloom.Epilogue("acc * s", s=2))
        gemmloom.grouped_linear(x, weight[None], offsets=ends, out=outs[2])
        graph = stream.end_capture()
        others = [cupy.full(2**power, 7, "uint8") for power in range(8, 21) for _ in range(8)]
        graph.launch()
        assert all(bool((other == 7).all()) for other in others)
        assert bool((outs == cupy.stack([sums, 2 * sums[::-1], sums])).all())

    held = gemmloom._arrays.known.CupyArrays._held
    assert held
    del graph
    for _ in range(1000):  # the driver tells of a graph's end in its own time
        gemmloom.linear(x, weight).get()
    assert not held
