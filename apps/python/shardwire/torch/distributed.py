"""Importing this module lets `torch.distributed.init_process_group` take "shardwire".

`shardwire.torch` does not import it, because PyTorch sets up some Gloo groups differently once any
other back end is registered.
"""

import torch.distributed

from ._process_group import ProcessGroup

__all__: list[str] = []

torch.distributed.Backend.register_backend("shardwire", ProcessGroup, devices=["cpu"])
