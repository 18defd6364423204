# Shared by the scripts beside it. Messages go to standard error, so that `scripts/run --json` works.
# shellcheck shell=bash

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/trainmark

say() {
    echo "$*" >&2
}

# Installs those of the Debian packages that are missing, or else says which they are.
need_packages() {
    if ! command -v dpkg-query >/dev/null; then
        say "This is not Debian or Ubuntu. Install the equivalents of: $*"
        return
    fi
    local package missing=() as_root=()
    for package in "$@"; do
        if [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) != installed* ]]; then
            missing+=("$package")
        fi
    done
    ((${#missing[@]})) || return 0

    ((EUID == 0)) || as_root=(sudo)
    if ((EUID == 0)) || command -v sudo >/dev/null; then
        say "Installing ${as_root[*]:+with sudo }these packages: ${missing[*]}"
        # One unreachable source fails the update, though the packages may come from another.
        "${as_root[@]}" apt-get -qq update >&2 || true
        if "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get -qq install --no-install-recommends "${missing[@]}" >&2; then
            return
        fi
    fi
    say "Install these packages, then run this again:"
    say "  apt-get install ${missing[*]}"
    return 1
}

# shellcheck disable=SC2034  # used by the scripts that source this one
BUILD_PACKAGES=(gcc libc6-dev cmake ninja-build pkg-config libdnnl-dev libevent-dev libexpat1-dev
    libhwloc-dev libjansson-dev libjpeg-dev libkissfft-dev libpng-dev libsndfile1-dev libyajl-dev
    libyaml-dev zlib1g-dev dataset-fashion-mnist)

# One rank runs without MPI, so the build goes on if it cannot be had. A site's own MPI is left alone.
want_mpi() {
    command -v mpicc >/dev/null || need_packages libopenmpi-dev openmpi-bin ||
        say "Going on without MPI: only one rank will run."
}

# build_in FOLDER [CMAKE FLAGS]
build_in() {
    cmake -S "$ROOT" -B "$1" -G Ninja "${@:2}" >/dev/null
    cmake --build "$1" >&2
}

# Three workers keep two cores busy, since many tests wait for a timeout. Each run of the program
# takes all cores, so a larger machine gains little from more.
# run_pytest PYTHON [PYTEST FLAGS]
run_pytest() {
    "$1" -m pytest -q -rs -n 3 --dist loadgroup "${@:2}"
}

# Prints the folder of an environment that holds exactly these packages, making it if need be.
# environment NAME INSTALLER PACKAGE...
environment() {
    local folder
    folder=$CACHE/$1-$(echo "$@" | cksum | cut -d' ' -f1)
    if [[ ! -e $folder/.complete ]]; then
        say "Installing into $folder: ${*:3}"
        mkdir -p "$CACHE" && rm -rf "$folder" && "$2" "$folder" "${@:3}" >&2 || return 1
        touch "$folder/.complete"
    fi
    echo "$folder"
}

with_pip() {
    need_packages python3-venv && /usr/bin/python3 -m venv "$1" && "$1/bin/pip" install -q "${@:2}"
}

# Packages after a "--" come from PyPI.
with_conda() {
    local folder=$1 packages=()
    while shift && (($#)) && [[ $1 != -- ]]; do
        packages+=("$1")
    done
    micromamba create -q -y -p "$folder" -c conda-forge --override-channels "${packages[@]}" || return 1
    (($# == 0)) || "$folder/bin/pip" install -q "${@:2}"
}

# Prints an interpreter that has PyTorch. conda-forge has a build for the CPU alone; PyPI's runs the
# same CPU code, but brings 3 GB of CUDA libraries and 300 MB more resident memory.
pytorch_python() {
    local folder
    local helpers=(safetensors pytest pytest-xdist jsonschema huggingface_hub)
    local from_pypi=(webdataset==1.0.2 tfrecord==1.14.6 transformers==5.27.1 sacrebleu==2.5.1
        soundfile==0.13.1 mmeval==0.2.1 'tritonclient[http]==2.75.0' prometheus-client==0.27.0)
    if command -v micromamba >/dev/null; then
        folder=$(environment pytorch with_conda python=3.11 'pytorch=2.13.*=cpu*' \
            'torchvision=0.28.*=cpu*' pip "${helpers[@]}" -- "${from_pypi[@]}") || return 1
    else
        folder=$(environment pytorch with_pip torch==2.13.0 torchvision==0.28.0 "${helpers[@]}" \
            "${from_pypi[@]}") || return 1
    fi
    echo "$folder/bin/python"
}

# Horovod's last release is built for this Python and this PyTorch at the newest.
horovod_python() {
    local folder
    folder=$(environment horovod with_conda python=3.9 'horovod=0.28.1=cpu_mpi_mpich*' \
        'pytorch=2.1.*=cpu*' 'torchvision=*=cpu*' 'numpy<2' pip -- transformers==4.44.2) || return 1
    echo "$folder/bin/python"
}

# keras_python NAME PACKAGE
keras_python() {
    local folder
    folder=$(environment "$1" with_pip keras==3.16.0 "$2") || return 1
    echo "$folder/bin/python"
}

# Exports the interpreters of the frameworks besides PyTorch, each from an environment of its own.
export_other_pythons() {
    TENSORFLOW_PYTHON=$(keras_python tensorflow tensorflow-cpu==2.22.1)
    JAX_PYTHON=$(keras_python jax jax==0.10.2)
    export TENSORFLOW_PYTHON JAX_PYTHON
    if command -v micromamba >/dev/null; then
        HOROVOD_PYTHON=$(horovod_python)
        export HOROVOD_PYTHON
    fi
}

# Prints the path of each library that these programs load.
linked_libraries() {
    ldd "$@" | sed -n 's|^.* => \(/.*\) (0x[0-9a-f]*)$|\1|p' | sort -u
}

# cmake/nvidia.cmake looks in the same folders.
SYSTEM_HEADERS=(/usr/include /usr/include/*-linux-gnu)
has_cuda_header() {
    local folder
    for folder in "$CACHE/cuda-headers" "${CUDA_HOME:-/usr/local/cuda}/include" \
        "${SYSTEM_HEADERS[@]}"; do
        [[ ! -e $folder/$1 ]] || return 0
    done
    return 1
}

fetch_cuda_headers() {
    local pair wheels=() work
    for pair in cuda.h:nvidia-cuda-runtime==13.0.96 crt/host_config.h:nvidia-cuda-crt==13.0.88 \
        nvrtc.h:nvidia-cuda-nvrtc==13.0.88 cublasLt.h:nvidia-cublas==13.1.0.3 \
        cudnn_graph.h:nvidia-cudnn-cu13==9.19.0.56 nccl.h:nvidia-nccl-cu13==2.28.9 \
        nvml.h:nvidia-nvml-dev==13.0.87 cupti.h:nvidia-cuda-cupti==13.0.85; do
        has_cuda_header "${pair%%:*}" || wheels+=("${pair#*:}")
    done
    ((${#wheels[@]})) || return 0
    say "Fetching NVIDIA's headers into $CACHE/cuda-headers: ${wheels[*]}"
    mkdir -p "$CACHE/cuda-headers"
    work=$(mktemp -d "$CACHE/wheels-XXXXXX")
    local status=0
    with_pip "$work" --no-deps --target "$work/wheels" "${wheels[@]}" >&2 &&
        cp -r "$work"/wheels/nvidia/*/include/. "$CACHE/cuda-headers" || status=1
    rm -rf "$work"
    return "$status"
}

# Where there is neither a GPU nor a toolkit, nobody is made to wait for that download.
want_cuda() {
    if [[ -e /dev/nvidiactl ]] || has_cuda_header cuda.h; then
        fetch_cuda_headers || say "Going on without NVIDIA's headers."
    fi
}
