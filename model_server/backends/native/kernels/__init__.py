"""The kernels, in Numba. Only the process that compiles them imports this package, for one instruction set."""

import os

from model_server.backends.native.instruction_sets import INSTRUCTION_SETS

TARGET = INSTRUCTION_SETS[os.environ["ANAUME_KERNEL_TARGET"]]
