"""A board's sensors and GPU, played by files and scripts that answer in the documented formats."""

import ctypes
import os
import platform
from types import SimpleNamespace

import onnxruntime
import pytest

from edgesel.core.preprocessing import ModelCard
from edgesel.targets import runner
from edgesel.targets.connect import open_target
from tests.standins import script, write_files
from tests.targets.graphs import images, network

NANO = "RAM 330/3964MB GR3D_FREQ 7% CPU@23C PMIC@100C GPU@22.5C POM_5V_IN 933/900 POM_5V_CPU 84/84"
AGX = "04-11-2025 10:36:27 GR3D_FREQ 0%@[0,0] CPU@44.5C GPU@-256C "
AGX += "VDD_GPU_SOC 2340mW/1mW VIN_SYS_5V0 4025mW/1mW NC 9mW/9mW"
XAVIER = "RAM 9/15MB GPU@36C CPU [0%@1190] GPU 463/1 CPU 1236/1 SOC 2318/1 CV 0/0 VDDRQ 154/1 SYS5V 2934/1"
PMIC = "VDD_CORE_A current(7)=2.0A\n3V3_SYS_A current(1)=0.1A\n"
PMIC += "3V3_SYS_V volt(9)=3.0V\nVDD_CORE_V volt(15)=0.75V\n"


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "ROOT", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    write_files(tmp_path, {"sys/class/thermal/thermal_zone0/temp": "61500\n"})
    return tmp_path


def make_pi(root, *flags):
    """`get_throttled` gives each of the flags in turn, then stays at the last."""
    answers = "".join(f"throttled={bits:#x}\n" for bits in flags)
    write_files(
        root, {"proc/device-tree/model": "Raspberry Pi 5 Model B\0", "flags": answers, "pmic_read_adc": PMIC}
    )
    script(
        root / "bin/vcgencmd",
        f'cd {root}; [ "$1" = get_throttled ] || exec cat "$1"\n'
        'head -1 flags; rest=$(tail -n +2 flags); [ -z "$rest" ] || echo "$rest" > flags',
    )


@pytest.fixture
def jetson(root):
    files = {
        "proc/device-tree/model": "NVIDIA Jetson Nano Developer Kit\0",
        "proc/cpuinfo": "CPU part\t: 0xd07",
        "etc/nv_tegra_release": "# R32 (release), REVISION: 7.1, GCID: 1",
    }
    for number, (kind, level) in enumerate({"pwm-fan": "2", "gpu-balanced": "0"}.items()):
        folder = f"sys/class/thermal/cooling_device{number}"
        files |= {f"{folder}/type": kind, f"{folder}/cur_state": level}
    write_files(root, files)
    script(root / "bin/nvpmodel", "echo 'NV Power Mode: MAXN'; echo 0")
    script(root / "bin/tegrastats", f"echo '{NANO}'; exec sleep 60")
    return root


def time_one(seconds=0.0):
    with open_target("cpu", 1) as target:
        return target.time([network()], seconds)[0]


@pytest.mark.parametrize(
    ("flags", "seconds", "cause"),
    [
        ((0x50000,), 0, None),  # long before this run
        ((0, 0x10000), 0, "undervoltage"),
        ((0x40000, 0x40004, 0x40000), 1, "throttled"),
        ((0x80008,), 0, "soft temperature limit"),
    ],
)
def test_a_pi_that_throttles_is_not_clean(root, flags, seconds, cause):
    make_pi(root, *flags)
    timing = time_one(seconds)
    assert [cause in problem for problem in timing.problems] == ([True] if cause else [])
    assert timing.temperature_c == 61.5


def test_a_pi_that_cannot_tell_is_not_clean(root):
    make_pi(root, 0)
    script(root / "bin/vcgencmd", "echo 'Cannot open /dev/vcio'; exit 255")
    assert "video group" in time_one().problems[0]


def test_a_pi_5_pairs_its_rails_by_name(root):
    make_pi(root, 0)
    timing = time_one(1.5)
    assert timing.watts == pytest.approx(1.8)
    assert timing.energy_mj > timing.watts * timing.median_ms / 2


@pytest.mark.parametrize(
    ("line", "watts", "heat", "load"),
    [
        (NANO, 0.933, 23, 7),
        (AGX + " VDDQ_VDD2_1V8AO 1091mW/1mW", 6.365, 44.5, 0),
        (XAVIER, 7.105, 36, None),
        ("CPU [0%@729,off] cpu@43.1C/50C VDD_IN 5000mW/1mW/2mW VDD_SOC 1000mW/1mW/2mW", 5, 43.1, None),
        ("RAM 4722/7844MB GR3D_FREQ @[1000,1000,1000]", None, None, None),
    ],
)
def test_tegrastats(line, watts, heat, load):
    assert runner.parse_tegrastats(line) == pytest.approx(
        {"watts": watts, "temperature_c": heat, "gpu_load": load}
    )


def test_a_jetsons_state_and_throttling(jetson):
    assert runner.state().items() >= {"power_mode": "MAXN", "watts": 0.933, "throttling": []}.items()
    write_files(jetson, {"sys/class/thermal/cooling_device1/cur_state": "3"})
    assert "throttled" in time_one().problems[0]


def test_a_jetson_whose_gpu_does_not_work(jetson, monkeypatch):
    """The runtime claims TensorRT but runs on the CPU, as one without its libraries does."""
    asked, preloaded, session = [], [], onnxruntime.InferenceSession

    def on_the_cpu(model, options, providers):
        asked.append(providers[0][1])
        return session(model, options, providers=["CPUExecutionProvider"])

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: list(runner.PROVIDERS.values()))
    monkeypatch.setattr(onnxruntime, "InferenceSession", on_the_cpu)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: preloaded.append(True))
    device = runner.describe("auto", 1) | {
        "scratch": str(jetson / "scratch"),
        "cache": str(jetson / "engines"),
    }
    assert (device["provider"], device["precisions"], device["symmetric_int8"]) == (
        "tensorrt",
        ["fp32", "fp16"],
        True,
    )

    models = [network(), network(card=ModelCard(precision="fp16")), network(int8=True)]
    for timing in runner.time_models(models, device, 0):
        assert "fell back from tensorrt to CPUExecutionProvider" in timing["problems"][0]
    switches = [("trt_fp16_enable" in options, "trt_int8_enable" in options) for options in asked]
    assert switches == [(False, False), (True, False), (True, True)]
    engines, timings = ({each[f"trt_{kind}_cache_path"] for each in asked} for kind in ("engine", "timing"))
    assert (len(engines), len(timings), len(preloaded)) == (3, 1, 3)
    assert engines | timings == set(map(str, (jetson / "engines").iterdir()))
    assert "timing" not in str(list(runner.tensorrt_options(b"", "fp32", device | {"onnxruntime": "1.16.3"})))
    with pytest.raises(runner.Failure, match="fell back"):
        runner.run_model(network(), device, images())


@pytest.mark.parametrize(
    ("library", "needs", "fp16"),
    [
        ("libonnxruntime_providers_tensorrt.so", "libnvinfer.so.10", True),
        ("libonnxruntime_providers_tensorrt.so", "libnvinfer.so.11", False),
        ("onnxruntime_providers_tensorrt.dll", "nvinfer_11.dll", False),
    ],
)
def test_fp16_is_offered_only_where_tensorrt_has_the_flag(root, monkeypatch, library, needs, fp16):
    write_files(root, {f"capi/{library}": f"\0libcudart.so.13\0{needs}\0"})
    monkeypatch.setattr(onnxruntime, "__file__", str(root / "__init__.py"))
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: list(runner.PROVIDERS.values()))
    assert ("fp16" in runner.describe("tensorrt", 1)["precisions"]) == fp16


def test_hyperthreads_are_not_cores_on_a_mac_or_windows(monkeypatch):
    def two_cores_and_a_cache(records, size):
        records[:12] = [0b0011, 0, 0, 0, 0b1100, 0, 0, 0, 0b1111, 2, 0, 0]
        size._obj.value = 96

    kernel = SimpleNamespace(GetLogicalProcessorInformation=two_cores_and_a_cache)
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel), raising=False)
    monkeypatch.setattr(runner, "ask", lambda *words: "6\n" * ("hw.physicalcpu" in words))
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    for system, cores in (("Darwin", 6), ("Windows", 2)):
        monkeypatch.setattr(platform, "system", lambda system=system: system)
        assert runner.cores() == cores


def test_copies_to_the_gpu_are_no_fallback():
    def event(operator, provider):
        return {
            "name": "node_kernel_time",
            "args": {"op_name": operator, "provider": runner.PROVIDERS[provider]},
        }

    profile = [{"name": "model_run"}, event("MemcpyFromHost", "cuda"), event("TRTKernel", "tensorrt")]
    assert runner.fallbacks(profile, "tensorrt") == []
    assert (
        "CUDAExecutionProvider for Erf" in runner.fallbacks([*profile, event("Erf", "cuda")], "tensorrt")[0]
    )
