#!/bin/sh
# Usage, in the checkout: tools/install_cpu_torch.sh PYTHON
# Installs PyTorch's CPU build, which spares the 3 GB of CUDA libraries that PyPI's build brings on
# Linux. If there is none to be had it says so and succeeds, and pip later takes PyPI's.
set -eu
python=$1
index=${TORCH_CPU_INDEX:-https://download.pytorch.org/whl/cpu}
build="$(grep '^torch==' constraints.txt)+cpu"

if [ "$(uname -s)" != Linux ] || "$python" -m pip show --quiet torch 2>/dev/null; then
    exit 0
fi

# Without its dependencies, so that nothing else comes from that index.
install() { "$python" -m pip install --no-deps --retries 1 --timeout 15 "$@" "$build" 2>/dev/null; }

echo "Looking for the CPU build of PyTorch, $build"
install --quiet || # pip's own settings may name a mirror that has it
    install --index-url "$index" ||
    echo "It cannot be had. Taking the default build instead, with about 3 GB of CUDA libraries."
