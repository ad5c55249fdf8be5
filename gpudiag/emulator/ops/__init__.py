"""What each instruction does. A family's module maps mnemonics to functions that build an operation."""

from collections.abc import Callable

from gpudiag.emulator.instruction import Instruction
from gpudiag.emulator.waves import Operation

Builder = Callable[[Instruction], Operation]
