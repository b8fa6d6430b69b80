"""What a call does on an accelerator. The meta device stands in: it has no values to read, and no host."""

from collections import Counter

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import returnscan.torch as rt
from returnscan.backend import tensor_operator
from tensor_problems import arguments_for


class Operations(TorchDispatchMode):
    """Counts PyTorch's operations, views and those inside our own operator included."""

    def __init__(self):
        super().__init__()
        self.counts, self.devices = Counter(), set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function is tensor_operator.compute:
            with self:
                return tensor_operator.on_data(*arguments)
        self.counts[function.overloadpacket.__name__] += 1
        result = function(*arguments, **options or {})
        self.devices |= {result.device.type} if isinstance(result, torch.Tensor) else set()
        return result


def on_meta(arguments):
    return {key: x.to("meta") if isinstance(x, torch.Tensor) else x for key, x in arguments.items()}


@pytest.mark.parametrize("name", rt.__all__)
@pytest.mark.parametrize("options", [{}, {"masked": True, "packed": True, "per_step": True}])
def test_nothing_comes_from_the_host_or_goes_there(name, options):
    arguments = on_meta(arguments_for(name, (70, 3), **options))
    arguments = {key: x.float() if key in ("mask", "terminated") else x for key, x in arguments.items()}
    inputs = [x.requires_grad_() for x in arguments.values() if torch.is_tensor(x) and x.is_floating_point()]
    with Operations() as seen:
        results = getattr(rt, name)(**arguments)
        results = results if isinstance(results, tuple) else [results]
        if differentiable := [x.sum() for x in results if x.requires_grad]:
            torch.autograd.grad(differentiable, inputs, allow_unused=True)
    assert seen.devices == {"meta"} and {x.device.type for x in results} == {"meta"}
    assert "lift_fresh" not in seen.counts  # which is how a number from the host shows


def masked_gae(device, **options):
    rewards = torch.ones(16, 8192, device=device)
    values, mask = torch.ones_like(rewards, requires_grad=True), torch.ones_like(rewards, dtype=int)
    with torch.no_grad(), Operations() as seen:
        rt.gae(rewards, values, last_value=0, gamma=1, lam=0.95, mask=mask, axis=1, **options)
    return seen.counts


def test_masked_gae_takes_few_operations():
    assert 13 * 3 < masked_gae("meta").total() < 150  # 8,192 rows take 13 rounds


def test_nothing_is_cloned_without_gradients():
    assert not {"clone", "_to_copy", "copy_"} & {*masked_gae("cpu")}


def test_native_goes_through_the_host_where_the_device_has_no_kernel():
    with pytest.raises(NotImplementedError, match="copy out of meta"):
        masked_gae("meta", method="native")
