"""These tests need PyTorch/XLA's own environment: run them with `./dev test-torch-xla`."""

import os

os.environ["PJRT_DEVICE"] = "FERRULE"
os.environ["FERRULE_NUM_DEVICES"] = "4"
os.environ["FERRULE_VERIFY"] = "1"
# On a machine with a TPU, importing torch_xla would otherwise ask the cloud's metadata server about it.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
