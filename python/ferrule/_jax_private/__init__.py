"""All of Ferrule's use of JAX's private names.

JAX offers several features only to platforms that it knows by name. Each `enable_` function opens one to
Ferrule and leaves other platforms as they were. Each imports what it needs itself, and changes JAX only
once it has found all of that, so that a change in JAX costs one feature and no more.
"""

from typing import Any

PLATFORM = "ferrule"
GPU_PLATFORM = "ferrule_gpu"
# What a GPU lacks runs on the processor, so JAX lowers alike for both.
PLATFORMS = (PLATFORM, GPU_PLATFORM)


class Disguised:
    """Stands for an object, but for the attributes given."""

    def __init__(self, original: Any, **attributes: Any) -> None:
        self.__dict__.update(attributes, _original=original)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)
