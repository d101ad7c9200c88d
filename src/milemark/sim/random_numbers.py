"""Random numbers for kernels. They come from a hash, so every device draws the same."""

from milemark.jit.compiler import device_function, f32
from milemark.sim.memory.tables import Actor

WORD = 0xFFFFFFFF


@device_function
def mixed(number: int) -> int:
    """Return a 32-bit hash of a number."""
    word = int(number) & WORD
    word = ((word ^ (word >> 16)) * 0x45D9F3B) & WORD
    word = ((word ^ (word >> 16)) * 0x45D9F3B) & WORD
    return word ^ (word >> 16)


@device_function
def draw(actor: Actor) -> float:
    """Return an actor's next random number, from 0 up to 1."""
    actor.random = (int(actor.random) + 0x9E3779B9) & WORD
    return f32(mixed(actor.random) >> 8) * f32(2**-24)
