"""Loading a node."""

from hopmap import loading
from hopmap.model.node import Node


def load(source: loading.Input = None) -> Node:
    """Map a machine.

    `source` is a snapshot, a folder or tar archive that holds sys/, hwloc or NCCL XML, or `example:NAME`;
    its content tells which. Without it, the variable HOPMAP_INPUT names one, or else the live machine is
    read. Raises InputError.
    """
    return loading.load(source, evidence=True)
