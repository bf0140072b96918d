"""A second device without a GPU. Its tensors lie on the host, and follow CUDA's rules on where data may meet."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

CARD = torch.device("meta")
HOST = torch.device("cpu")
PRODUCTS = ("matmul", "__matmul__", "addmm", "addmm_")


class OnCard(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl


def on_card(value):
    return value.as_subclass(OnCard) if type(value) is Tensor else value


def check_places(name, arguments):
    tensors = [value for value in arguments if isinstance(value, Tensor)]
    on_host = [tensor for tensor in tensors if not isinstance(tensor, OnCard) and tensor.ndim]
    if name in ("__getitem__", "__setitem__") and isinstance(tensors[0], OnCard):  # its indices may be the host's
        on_host = [tensor for tensor in on_host if tensor.is_floating_point()]
    if on_host and any(isinstance(tensor, OnCard) for tensor in tensors):
        raise RuntimeError(f"{name}: expected all tensors to be on the same device")


class PretendGpu(TorchFunctionMode):
    """Within it, `CARD` is a device. It counts the operations of the matrix products in either place."""

    def __init__(self):
        self.operations = {CARD: 0, HOST: 0}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        arguments = tree_leaves((args, kwargs))
        place = CARD if any(isinstance(value, OnCard) for value in arguments) else HOST
        if function == Tensor.device.__get__:
            return place
        if name in ("numpy", "__array__") and place == CARD:
            raise TypeError("Cannot convert a tensor on the card to NumPy")

        named = [value for value in arguments if isinstance(value, torch.device)]
        if name == "cpu" or named:
            place = named[0] if named else HOST
        elif name != "to":
            check_places(name, arguments)
        args, kwargs = tree_map(lambda value: HOST if isinstance(value, torch.device) else value, (args, kwargs or {}))
        result = function(*args, **kwargs)
        if name in PRODUCTS:
            self.operations[place] += result.numel() * args[-1].shape[-min(args[-1].ndim, 2)]
        if place == CARD:
            return tree_map(on_card, result)
        return result.as_subclass(Tensor) if isinstance(result, OnCard) else result
