"""This process's NUMA memory policy, which exec keeps. Failures raise OSError."""

import ctypes

from hopmap.syscalls.memory import BIND, GET_MEMPOLICY, SET_MEMPOLICY, WORD_BITS, call, node_mask

_MAX_NODES = 4096  # the kernel wants room for every possible node; it supports 1,024


def bind_process(nodes: set[int]) -> None:
    """Make all pages that this thread touches from now on come from these nodes."""
    call(SET_MEMPOLICY, BIND, *node_mask(list(nodes)))


def bound_nodes() -> set[int]:
    """Return the nodes that this thread is bound to: none under any other policy."""
    mode, words = (ctypes.c_int * 1)(), (ctypes.c_ulong * (_MAX_NODES // WORD_BITS))()
    call(GET_MEMPOLICY, mode, words, _MAX_NODES, 0, 0)
    if mode[0] != BIND:
        return set()
    return {
        n * WORD_BITS + bit
        for n, word in enumerate(words)
        for bit in range(word.bit_length())
        if word >> bit & 1
    }
