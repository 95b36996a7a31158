# Everything that Ferrule is built and tested with, from conda-forge and PyPI. ./dev and the build
# backend read this file line by line: keep one package a line, and the "# group:" comments.
name: ferrule
channels: [conda-forge, nodefaults]
dependencies:
  # group: build
  - clangxx=22.1.0
  - compiler-rt=22.1.0
  - lld=22.1.0
  - sysroot_linux-64=2.28
  - libstdcxx-devel_linux-64=15.3
  - libgcc-devel_linux-64=15.3
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - patchelf=0.19
  - llvmdev=22.1.0
  - zlib=1.3
  - zstd=1.5
  - openblas=0.3.34=*pthreads*
  - libhwy=1.4.0
  - nlohmann_json=3.12
  - cli11=2.7
  # group: python
  - python=3.12
  - pip
  # group: develop
  - clang-tools=22.1.0
  - gtest=1.18
  - shellcheck=0.11
  - openjdk=25
  - maven=3.9
  - mpich=5.0
  - qemu-execve-aarch64=10.2
  - pip:
      # group: jax
      - jax==0.12.1
      - jaxlib==0.12.1
      - numpy==2.5.5
      - scipy==1.18.1
      # group: pip
      - pytest==9.2.0
      - pytest-xdist==3.9.0
      - ruff==0.17.8
      - mypy==2.5.0
      - matplotlib==3.11.2
      - diffrax==0.7.2
      - numpyro==0.22.0
      - blackjax==1.7.1
      - mujoco-mjx==4.2.0
      - flax==0.12.12
      - optax==0.2.9
      - absl-py==2.5.1
      - hypothesis==6.177.3
      - flatbuffers==26.12.11
      - transformers==5.27.1
      - torchao==0.18.0
      - expecttest==0.3.0
      - xla-cpu-pjrt==0.0.1
      - nvidia-cuda-nvcc-cu12==12.9.86  # for its ptxas

# PyTorch needs the OpenMP build of OpenBLAS, and Ferrule needs the pthreads one, so ./dev
# installs it in a prefix of its own and puts that last on Python's path.
pytorch:
  # group: pytorch
  - python=3.12
  - pytorch=2.13.0=cpu_generic*
  - onednn=*=omp*

# What the runtime of a C library for AArch64 is built with, in a prefix for that platform.
aarch64:
  # group: aarch64
  - sysroot_linux-aarch64=2.28
  - libstdcxx-devel_linux-aarch64=15.2
  - libgcc-devel_linux-aarch64=15.2
  - openblas=0.3.30=*pthreads*

# ./dev bench-peers installs these in a folder of their own, without what they depend on.
peers:
  # group: peers
  - onnx==1.24.0
  - onnx_ir==1.2.0
  - onnxscript==0.7.2
  - onnxruntime==1.32.0
  - openvino==2026.5.1
  - gguf==0.19.0

# PyTorch/XLA needs the PyTorch of its own version. ./dev test-torch-xla installs both in a third prefix.
torch-xla:
  # group: torch-xla
  - python=3.12
  - libpython=3.12
  - pip
  - numpy=2.5
  - pytorch=2.9.1=cpu_generic*
  - pip:
      # group: torch-xla-pip
      - torch_xla==2.9.0
      - pytest==9.2.0
