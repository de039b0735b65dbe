"""What a PyTorch worker's rounding depends on."""

import torch
from torch import nn

from pawl import _arithmetic, _errors


def describe(model: nn.Module) -> str:
    library = f"PyTorch {torch.__version__}"
    gpus = {tensor.device for tensor in model.parameters() if tensor.is_cuda}
    if not gpus:
        kernels = torch.backends.cpu.get_cpu_capability()
        return _arithmetic.of_cpu(f"{library}, {kernels} kernels", torch.get_num_threads())
    properties = map(torch.cuda.get_device_properties, gpus)
    cards = {f"{p.name} with {p.multi_processor_count} SMs" for p in properties}
    cudnn = torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    return ", ".join([library, *sorted(cards), f"CUDA {torch.version.cuda}", f"cuDNN {cudnn}"])


def warn_unless_deterministic(model: nn.Module) -> None:
    on_a_gpu = any(tensor.is_cuda for tensor in model.parameters())
    if on_a_gpu and not torch.are_deterministic_algorithms_enabled():
        _errors.warn(
            "some of PyTorch's GPU kernels give other bits each time, so a fault may change the "
            "result and audits cannot work; call torch.use_deterministic_algorithms(True) before "
            "join, with CUBLAS_WORKSPACE_CONFIG=:4096:8"
        )
