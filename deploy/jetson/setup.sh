#!/bin/sh
# Prepares a Jetson for edgesel. On the board:  sh setup.sh [onnxruntime_gpu-...-linux_aarch64.whl]
# The wheel must be built for this JetPack; leave it out if the system's Python already has one.
# Everything goes into ~/.edgesel/venv, where `--target ssh://...` looks first.
set -eu
venv="$HOME/.edgesel/venv"
fail() { echo "Error: $1" >&2; exit 1; }
install() { "$venv/bin/python" -m pip install --quiet "$@"; }
export ORT_DISABLE_TELEMETRY=1

python3 -m venv --system-site-packages "$venv" ||
    fail "Python cannot make environments. Run: sudo apt-get install python3-venv"
install --upgrade pip
if [ $# -gt 0 ]; then
    # numpy 1.19.5 dies on a Jetson, and the wheels for JetPack 5 and 6 may be built against numpy 1.
    install -- 'numpy==1.19.4; python_version<"3.7"' 'numpy<2; python_version<"3.11"' "$1"
fi
install 'Pillow>=7' # the system's own may be too old for infer.py
[ -z "${SKIP_CHECK:-}" ] || exit 0 # for container builds, which have no GPU

# Plain onnxruntime has no GPU provider and would hide the board's own, so it is never installed here.
"$venv/bin/python" - <<'PYTHON' || fail "There is no onnxruntime with CUDA. Pass an onnxruntime-gpu wheel for this JetPack."
import onnxruntime
providers = onnxruntime.get_available_providers()
print("onnxruntime", onnxruntime.__version__, "with", ", ".join(providers))
raise SystemExit("CUDAExecutionProvider" not in providers)
PYTHON
