#!/bin/sh
# Prepares a 64-bit Raspberry Pi OS for edgesel:  ssh pi@raspberrypi sh < setup.sh
# Everything goes into ~/.edgesel/venv, where `--target ssh://...` looks first.
set -eu
venv="$HOME/.edgesel/venv"
fail() { echo "Error: $1" >&2; exit 1; }

# uname says aarch64 on a 32-bit system too.
python3 -c 'import sys; sys.exit(sys.maxsize < 2**32)' ||
    fail "onnxruntime needs a 64-bit Python 3. Install the 64-bit Raspberry Pi OS."
python3 -m venv "$venv" || fail "Python cannot make environments. Run: sudo apt-get install python3-venv"
"$venv/bin/python" -m pip install --quiet --upgrade pip
# 1.21.0 uses instructions that a Pi 4 lacks.
"$venv/bin/python" -m pip install --quiet --only-binary=:all: 'onnxruntime>=1.10,!=1.21.0' Pillow
"$venv/bin/python" -m pip install --quiet --only-binary=:all: opencv-python-headless ||
    echo "OpenCV could not be installed. Frames will be resized more slowly, by Pillow." >&2

if command -v vcgencmd >/dev/null && ! vcgencmd get_throttled >/dev/null 2>&1; then
    echo "To let edgesel see throttling, run: sudo usermod -aG video $(id -un)" >&2
fi
ORT_DISABLE_TELEMETRY=1 "$venv/bin/python" -c 'import onnxruntime as o; print("Ready: onnxruntime", o.__version__)'
