"""The stand-in's buffers are tensors already."""


def wrap_tensor(tensor):
    return tensor


def unwrap_tensor(tensor):
    return tensor
