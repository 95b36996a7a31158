"""The `torch_xla.plugins` entry point. Unless PJRT_DEVICE is FERRULE, nothing is loaded or changed."""

import os

from torch_xla.experimental.plugins import DevicePlugin

from ferrule._library import library_path

_DEVICE_COUNT = "FERRULE_NUM_DEVICES"


class FerrulePlugin(DevicePlugin):
    """All devices are in one process, where `torch_xla.launch` gives each a thread."""

    def library_path(self) -> str:
        # PyTorch/XLA asks only the plugin that it is about to use. It would otherwise send HLO.
        os.environ["XLA_STABLEHLO_COMPILE"] = "1"
        return str(library_path())

    def client_create_options(self) -> dict[str, int]:
        count = os.environ.get(_DEVICE_COUNT) or "1"
        if not count.isdecimal():
            raise ValueError(f"expected {_DEVICE_COUNT} to be a positive integer, found {count!r}")
        return {"device_count": int(count), "eager_numerics": 1}

    def configure_single_process(self) -> None:
        os.environ[_DEVICE_COUNT] = "1"
