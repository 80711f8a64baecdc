# shellcheck shell=bash

maturin_version=1.16.0
mypy_version=2.5.0
kubernetes_validate_version=1.37.0

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
tools=$target/python-tools-$maturin_version-$mypy_version-$kubernetes_validate_version

install_python_tools() {
    install_missing python3:python3 pip3:python3-pip
    [ -x "$tools/bin/maturin" ] || pip3 install --quiet --no-compile --target "$tools" "maturin==$maturin_version" \
        "mypy==$mypy_version" "kubernetes-validate==$kubernetes_validate_version"
}

tool() {
    PYTHONPATH=$tools "$tools/bin/$1" "${@:2}"
}

# Installs the one wheel in the directory $1 there, and tests it away from the checkout.
try_wheel() (
    cp python/tests/*.py "$1"
    python3 -m venv --without-pip "$1/venv"
    pip3 --python "$1/venv/bin/python" install --quiet --no-index "$1"/*.whl
    cd "$1" || exit
    venv/bin/ringfence --version
    venv/bin/python -W error -m unittest --quiet test_ringfence
    tool mypy --strict --cache-dir "$target/mypy" --python-executable venv/bin/python usage.py
)
