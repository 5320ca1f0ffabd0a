"""The least model for each known bug of ExecuTorch's. Each test fails while its bug lives."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.support.small_models import Calling

pytestmark = pytest.mark.full
in_float = pytest.mark.flows("float")
in_int8 = pytest.mark.flows("int8")
in_cmsis_nn = pytest.mark.flows("cmsis-nn")
in_neutron = pytest.mark.flows("neutron")


def channels_last(*shape):
    return torch.randn(shape).to(memory_format=torch.channels_last)


@in_float
def test_mixed_dim_orders(check_model, flow):
    check_model(
        Calling(torch.maximum), (channels_last(1, 2, 2, 2), torch.randn(1, 2, 2, 2)), flow=flow
    )


@in_float
def test_odd_dim_order(check_model, flow):
    check_model(nn.Conv2d(2, 1, 1), channels_last(1, 2, 1, 2), flow=flow)


@in_float
def test_portable_refuses_channels_last(check_model, flow):
    check_model(nn.BatchNorm2d(2).eval(), channels_last(1, 2, 2, 2), flow=flow)


@in_float
def test_portable_ignores_dim_order(check_model, flow):
    check_model(Calling(lambda x: torch.cat([x, x], 1)), channels_last(1, 2, 2, 2), flow=flow)


@in_float
def test_broadcast_ignores_dim_order(check_model, flow):
    inputs = channels_last(1, 2, 2, 2), channels_last(1, 2, 2, 1)
    check_model(Calling(torch.mul), inputs, flow=flow)


@in_float
def test_view_of_channels_last(check_model, flow):
    check_model(Calling(lambda x: x.relu().flatten(2).neg()), channels_last(1, 2, 2, 2), flow=flow)


@in_cmsis_nn
def test_view_of_channels_last_is_not_put_down_to_the_rounding_of_a_pool(check_model, flow):
    model = Calling(lambda x, y: functional.avg_pool2d(x, 2) @ y)
    check_model(model, (channels_last(1, 2, 12, 12), channels_last(1, 2, 6, 2)), flow=flow)


@in_int8
def test_quantize_infinity(check_model, flow):
    x, y = torch.tensor([1.0, -1.0, 2.0, -2.0]), torch.tensor([0.001, 0.001, 3.0, -3.0])
    check_model(Calling(torch.div), (x, y), flow=flow)


@in_float
def test_sums_in_half_precision(check_model, flow):
    check_model(nn.AvgPool2d(32), torch.rand(1, 2, 32, 32).bfloat16(), flow=flow)


@in_float
def test_variance_cancels(check_model, flow):
    check_model(nn.LayerNorm(2), torch.tensor([[3.0, 3.01], [-1.0, 2.0]]), flow=flow)


@in_float
def test_negative_pad(check_model, flow):
    check_model(Calling(lambda x: functional.pad(x, (-1, 1))), torch.randn(4), flow=flow)


@in_float
def test_convolution_3d(check_model, flow):
    check_model(nn.Conv3d(1, 1, 1), torch.randn(1, 1, 2, 2, 2), flow=flow)


class WithFirstResult(nn.Sequential):
    def forward(self, x):
        y = self[0](x)
        return y, self[1](y)


@in_int8
def test_batch_norm_with_second_reader(check_model, flow):
    model = WithFirstResult(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2, eps=1.0)).eval()
    check_model(model, torch.randn(1, 2, 2, 2), flow=flow)


@in_int8
def test_batch_norm_without_affine(check_model, flow):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2, affine=False)).eval()
    check_model(model, torch.randn(2, 2), flow=flow)


@in_int8
def test_batch_norm_of_other_channels(check_model, flow):
    model = nn.Sequential(nn.ConvTranspose2d(4, 4, 1, groups=2), nn.BatchNorm2d(4)).eval()
    check_model(model, torch.randn(1, 4, 2, 2), flow=flow)


@in_cmsis_nn
def test_write_through_view(check_model, flow):
    def change_a_column(x, y):
        larger = torch.maximum(x, y)
        return larger, functional.silu(larger.select(-1, 0), inplace=True)

    check_model(Calling(change_a_column), (torch.randn(4, 2), torch.randn(4, 2)), flow=flow)


@in_float
def test_dimension_of_scalar(check_model, flow):
    check_model(Calling(lambda x: x.cumsum(0)), torch.tensor(2.0), flow=flow)


@in_float
def test_no_elements(check_model, flow):
    check_model(Calling(lambda x: x.amin(0)), torch.randn(2, 0, 2), flow=flow)


@in_float
def test_argument_not_taken(check_model, flow):
    inputs = torch.randn(4), torch.tensor([2, 0], dtype=torch.int32)
    check_model(Calling(lambda x, index: x.gather(0, index)), inputs, flow=flow)


@in_float
def test_masked_select_broadcast(check_model, flow):
    inputs = torch.randn(10), torch.ones(10, 10, dtype=torch.bool)
    check_model(Calling(torch.masked_select), inputs, flow=flow)


@in_float
def test_narrow_negative_dim(check_model, flow):
    check_model(Calling(lambda x: x.narrow_copy(-1, 1, 2)), torch.randn(2, 4), flow=flow)


@in_float
def test_pool_gradient_not_cleared(check_model, flow):
    def gradient(x):
        y, indices = functional.max_pool2d(x, 2, return_indices=True)
        window = [2, 2], [2, 2], [0, 0], [1, 1], False
        return torch.ops.aten.max_pool2d_with_indices_backward(y, x, *window, indices)

    check_model(Calling(gradient), torch.randn(1, 1, 4, 4), flow=flow)


@in_cmsis_nn
def test_cortex_m_ignores_dim_order(check_model, flow):
    check_model(nn.Linear(3, 2), channels_last(1, 2, 2, 3), flow=flow)


@in_cmsis_nn
def test_transpose_identity(check_model, flow):
    check_model(Calling(lambda x: x.permute(0, 1)), torch.randn(2, 3), flow=flow)


@in_cmsis_nn
def test_transpose_rank_5(check_model, flow):
    check_model(Calling(lambda x: x.permute(4, 3, 2, 1, 0)), torch.randn(2, 2, 2, 2, 2), flow=flow)


@in_cmsis_nn
def test_transposed_convolution_stride(check_model, flow):
    check_model(nn.ConvTranspose2d(2, 2, 4, 2, 1), torch.randn(1, 2, 3, 3), flow=flow)


@in_cmsis_nn
def test_minimum_rank_5(check_model, flow):
    check_model(Calling(torch.minimum), tuple(torch.randn(2, 2, 2, 2, 2, 2)), flow=flow)


@in_cmsis_nn
def test_minimum_per_plane(check_model, flow):
    inputs = torch.linspace(-1, 1, 24).view(2, 4, 3), torch.tensor([-0.5, 0.5]).view(2, 1, 1)
    check_model(Calling(torch.minimum), inputs, flow=flow)


@in_cmsis_nn
def test_unfused_hard_activation(check_model, flow):
    check_model(nn.Hardswish(), torch.randn(8), flow=flow)


@in_cmsis_nn
def test_pool_without_batch(check_model, flow):
    check_model(nn.AvgPool2d(2), torch.randn(2, 4, 4), flow=flow)


class TimesParameter(nn.Linear):
    def forward(self, x):
        return x @ self.weight


@in_cmsis_nn
def test_matmul_of_parameter(check_model, flow):
    check_model(TimesParameter(2, 2), torch.randn(2, 2, 2), flow=flow)


@in_cmsis_nn
def test_pad_rank_5(check_model, flow):
    check_model(Calling(lambda x: functional.pad(x, (1, 0))), torch.randn(1, 1, 1, 2, 2), flow=flow)


@in_cmsis_nn
def test_in_place_with_number(check_model, flow):
    check_model(Calling(lambda x: x.neg().add_(2.0)), torch.randn(4), flow=flow)


@in_cmsis_nn
def test_broadcast_after_permute(check_model, flow):
    inputs = torch.randn(1, 2, 2, 2), torch.randn(1, 2, 1, 1)
    check_model(Calling(lambda x, y: x.permute(1, 3, 2, 0) + y), inputs, flow=flow)


@in_cmsis_nn
def test_clamp_not_fused(check_model, flow):
    model = Calling(lambda x, y: functional.hardtanh(x + y, 0.3, 1.0))
    check_model(model, (torch.randn(8), torch.randn(8)), flow=flow)


@in_cmsis_nn
def test_function_taken_for_float(check_model, flow):
    model = Calling(lambda x, y: (x / y).relu())
    check_model(model, (torch.randn(8), torch.rand(8) + 0.5), flow=flow)


@in_cmsis_nn
def test_function_taken_for_float_after_a_split(check_model, flow):
    check_model(Calling(lambda x: x.chunk(2)[0].tanh().relu()), torch.randn(16), flow=flow)


@in_cmsis_nn
def test_function_taken_for_float_by_a_clamp_that_clips_nothing(check_model, flow):
    model = nn.Sequential(Calling(lambda x: x.rsqrt().clamp(0, 6)), nn.Linear(4, 2))
    check_model(model, torch.rand(4) + 0.5, flow=flow)


class AlsoReturned(nn.Linear):
    def forward(self, x):
        y = super().forward(x)
        return y.relu(), y


@in_cmsis_nn
def test_linear_taken_for_int32_where_it_forks(check_model, flow):
    check_model(AlsoReturned(4, 8), torch.randn(2, 4), flow=flow)


@in_cmsis_nn
def test_floats_among_integers(check_model, flow):
    model = nn.Conv1d(2, 2, 3, padding=1, padding_mode="circular")
    check_model(model, torch.randn(1, 2, 4), flow=flow)


class WidenedAndClamped(nn.BatchNorm1d):
    def __init__(self):
        super().__init__(4)
        self.more = nn.Parameter(torch.randn(1, 2))

    def forward(self, x):
        return functional.hardtanh_(super().forward(torch.cat([x, self.more], 1)), -1.0, 2.5)


@in_cmsis_nn
def test_in_place_clamp_of_floats(check_model, flow):
    check_model(WidenedAndClamped().eval(), torch.randn(1, 2), flow=flow)


class ScaledAndPooled(nn.AvgPool2d):
    def __init__(self):
        super().__init__(2)
        self.gain = nn.Parameter(torch.randn(1, 2, 2, 2))

    def forward(self, x):
        return super().forward(x), x * self.gain


@in_cmsis_nn
def test_operands_in_two_layouts(check_model, flow):
    check_model(ScaledAndPooled(), channels_last(1, 2, 2, 2), flow=flow)


@in_cmsis_nn
def test_ceil_mode_with_padding(check_model, flow):
    check_model(nn.AvgPool2d(2, padding=1, ceil_mode=True), torch.randn(1, 2, 3, 3), flow=flow)


@in_cmsis_nn
def test_pool_after_float(check_model, flow):
    model = nn.Sequential(nn.Softmax(0), nn.MaxPool2d(2), nn.ReLU6())
    check_model(model, torch.randn(2, 2, 2), flow=flow)


@in_cmsis_nn
def test_hardtanh_default_bound(check_model, flow):
    check_model(nn.Sequential(nn.Linear(2, 2), nn.Hardtanh(0, 1)), torch.randn(4, 2), flow=flow)


@in_cmsis_nn
def test_softmax_over_channels(check_model, flow):
    model = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Softmax(1))
    check_model(model, torch.randn(1, 3, 2, 2), flow=flow)


@in_cmsis_nn
def test_pool_after_softmax(check_model, flow):
    model = nn.Sequential(nn.Softmax(-1), nn.MaxPool2d(2), nn.ReLU())
    check_model(model, torch.randn(1, 4, 4), flow=flow)


@in_cmsis_nn
def test_hardswish_rounds_three(check_model, flow):
    model = nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), nn.Hardswish())
    nn.init.ones_(model[0].weight)
    check_model(model, torch.linspace(-3, 20.5, 64).view(1, 1, 8, 8), flow=flow)


@in_cmsis_nn
def test_comparison_with_number(check_model, flow):
    model = Calling(lambda x, y: torch.where(x > 0.1, x, y))
    check_model(model, (torch.linspace(-1, 7, 32), -torch.ones(32)), flow=flow)


@in_cmsis_nn
def test_comparison_with_number_beside_operators_that_are_right_on_integers(check_model, flow):
    def chosen_among_others(x, y, image):
        pooled = functional.max_pool2d(image, 2, dilation=2)
        return torch.stack([x, y]), pooled, torch.where(x > 0.1, x, y), x + y

    sample = torch.linspace(-1, 7, 32), -torch.rand(32), torch.randn(1, 2, 16, 16)
    check_model(Calling(chosen_among_others), sample, flow=flow)


@in_cmsis_nn
def test_comparison_with_number_before_an_operator_that_is_lowered(check_model, flow):
    def chosen_and_turned(x, y):
        turned = torch.where(x > 0.1, x, y).permute(1, 0)
        return turned, turned.contiguous()

    check_model(Calling(chosen_and_turned), (torch.randn(2, 8) - 1, torch.randn(2, 8)), flow=flow)


@in_cmsis_nn
def test_window_of_contiguous(check_model, flow):
    model = nn.Sequential(nn.Linear(1, 1), nn.Conv2d(2, 1, 1))
    check_model(model, channels_last(1, 2, 2, 1), flow=flow)


@in_cmsis_nn
def test_transposed_convolution_overrun(check_model, flow):
    model = nn.ConvTranspose2d(1, 5, 1, padding=1)
    check_model(model, torch.randn(1, 1, 4, 8), flow=flow)


@in_cmsis_nn
def test_transposed_convolution_wide(check_model, flow):
    model = nn.ConvTranspose2d(17, 1, (3, 1), padding=1)
    check_model(model, torch.randn(1, 17, 1, 4), flow=flow)


@in_cmsis_nn
def test_linear_taken_for_int32(check_model, flow):
    model = nn.Sequential(nn.Linear(4, 4), nn.Flatten(0), nn.ReLU())
    check_model(model, torch.randn(3, 4), flow=flow)


@in_cmsis_nn
def test_depthwise_padding_overrun(check_model, flow, board, monkeypatch):
    monkeypatch.setattr(board, "sanitize", True)
    model = nn.Conv2d(4, 4, (1, 3), groups=4, padding=2)
    check_model(model, torch.randn(1, 4, 2, 2), flow=flow)


@in_neutron
def test_clipped_before_sigmoid(check_model, flow):
    model = nn.Sequential(nn.Conv2d(8, 8, 1), nn.Sigmoid())
    check_model(model, 3 * torch.randn(1, 8, 4, 4), flow=flow)


@in_neutron
def test_fixed_grid_not_shared(check_model, flow):
    check_model(nn.Sequential(nn.Sigmoid(), nn.MaxPool2d(2)), torch.randn(1, 8, 4, 4), flow=flow)


@in_neutron
def test_layer_used_twice(check_model, flow):
    check_model(nn.Sequential(*[nn.Linear(8, 8)] * 2), torch.randn(1, 8), flow=flow)


@in_neutron
def test_clone_between_grids(check_model, flow):
    check_model(Calling(lambda x: x * x.clone()), torch.randn(8), flow=flow)


@in_neutron
def test_delegated_without_pattern(check_model, flow):
    check_model(Calling(lambda x: (x / 2).mul_(x).relu()), torch.randn(8), flow=flow)


@in_neutron
def test_linear_plus_number(check_model, flow):
    model = nn.Sequential(nn.Linear(8, 8, bias=False), Calling(lambda x: x + 3))
    check_model(model, torch.randn(1, 8), flow=flow)


@in_neutron
def test_sigmoid_in_place(check_model, flow):
    model = nn.Sequential(nn.Conv2d(8, 8, 1), Calling(torch.sigmoid_))
    check_model(model, torch.randn(1, 8, 2, 2), flow=flow)


@in_neutron
def test_negative_pad_in_litert(check_model, flow):
    model = Calling(lambda x: functional.pad(x, (-1, 1)))
    check_model(model, torch.randn(8), flow=flow, accelerated=False)


@in_neutron
def test_pool_1d_without_batch(check_model, flow):
    check_model(nn.Sequential(nn.MaxPool1d(2)), torch.randn(1, 4), flow=flow, accelerated=False)


@in_neutron
def test_groups_with_same_padding(check_model, flow):
    check_model(nn.Conv2d(2, 6, 1, groups=2, padding="same"), torch.randn(1, 2, 2, 2), flow=flow)


@in_neutron
def test_permute_overwrites_format(check_model, flow):
    model = Calling(lambda x: (functional.max_pool2d(x, 2), x.transpose(0, 2)))
    check_model(model, torch.randn(1, 8, 2, 6), flow=flow)


@in_neutron
def test_fused_pool_with_second_reader(check_model, flow):
    model = WithFirstResult(nn.MaxPool2d(2), nn.Hardtanh())
    check_model(model, torch.randn(1, 1, 2, 2), flow=flow, accelerated=False)
