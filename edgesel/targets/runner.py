"""Times ONNX models where it runs: imported on the host, piped to a board, or copied into a bundle.

One file, for Python 3.6 with numpy and onnxruntime 1.10 or later. Both are imported late, so that a
missing or crashing runtime is reported instead of taking the runner with it.
"""

import argparse
import contextlib
import glob
import hashlib
import io
import json
import math
import os
import platform
import re
import select
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import types
import zipfile
import zlib
from typing import IO, Any, Callable, Dict, Iterator, List, Optional, Sequence, Tuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

Json = Dict[str, Any]
Message = Tuple[Json, List[bytes]]

ROOT = "/"  # where /proc, /sys and /etc are read
GREETING = b"edgesel runner ready\n"
RESULTS_VERSION = 1
PROVIDERS = {
    "tensorrt": "TensorrtExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "cpu": "CPUExecutionProvider",
}
# The newest opset that each onnxruntime is sure to load.
OPSETS = {(1, 10): 15, (1, 11): 16, (1, 12): 17, (1, 14): 18, (1, 15): 19, (1, 17): 20, (1, 18): 21}
FEATURES = ("avx2", "avx512f", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "asimdhp", "i8mm")
ARM_CORES = {"d03": "A53", "d07": "A57", "d08": "A72", "d0b": "A76", "d42": "A78AE"}
PI_FLAGS = ("undervoltage", "frequency capped", "throttled", "soft temperature limit")
POSIX = hasattr(os, "fork")  # Windows cannot fork, nor wait on a pipe
# Of a Jetson's sensors. AGX Orin's VDDQ_VDD2_1V8AO is left out, since VIN_SYS_5V0 includes it.
RAILS = r"\b((?:VDD|VIN|POM)_\w+|GPU|CPU|SOC|CV|VDDRQ|SYS5V) (\d+)(?:mW)?/"
SET_UP = "deploy/raspberry-pi/setup.sh and deploy/jetson/setup.sh install a working one."


class Failure(Exception):
    """Names a cause and a cure. `model` is the position of the model at fault, if one is."""

    def __init__(self, message: str, model: Optional[int] = None) -> None:
        super().__init__(message)
        self.model = model


# The machine


def read(path: str) -> str:
    try:
        with open(os.path.join(ROOT, path), "rb") as file:
            return file.read().decode("utf-8", "replace").strip("\0 \n")
    except OSError:
        return ""


def ask(*command: str) -> str:
    """What a board's tool prints in its first two seconds; nothing if it is absent."""
    try:
        tool = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        return ""
    deadline = threading.Timer(2, tool.kill)
    deadline.start()
    with tool:
        assert tool.stdout
        text = tool.stdout.readline() if command[0] == "tegrastats" else tool.stdout.read()  # it never ends
        deadline.cancel()
        tool.kill()
    return text.decode("utf-8", "replace")


def find(pattern: str, text: str) -> str:
    match = re.search(pattern, text, re.MULTILINE)
    return match.group(1).strip() if match else ""


def board() -> str:
    return read("proc/device-tree/model") or read("sys/firmware/devicetree/base/model")


def is_jetson() -> bool:
    return bool(read("etc/nv_tegra_release") or re.search("Jetson|Tegra", board()))


def power_mode() -> str:
    return find(r"Power Mode: *(.+)", ask("nvpmodel", "-q")) if is_jetson() else ""


def windows_cores() -> int:
    import ctypes

    records, size = (ctypes.c_uint64 * 2**14)(), ctypes.c_uint32(2**17)
    ctypes.windll.kernel32.GetLogicalProcessorInformation(records, ctypes.byref(size))  # type: ignore[attr-defined]
    # Four words a record: the processors that it covers, then its kind, which is 0 for a core.
    return sum(1 for at in range(0, size.value // 8, 4) if records[at] and not records[at + 1] & 0xFFFFFFFF)


def cores() -> int:
    """Physical cores that this process may use, within a container's quota."""
    if platform.system() in ("Darwin", "Windows"):
        mac = platform.system() == "Darwin"
        count = int(ask("/usr/sbin/sysctl", "-n", "hw.physicalcpu") or 0) if mac else windows_cores()
        return count or os.cpu_count() or 1
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    count = len({read(f"sys/devices/system/cpu/cpu{n}/topology/thread_siblings_list") or n for n in allowed})
    quota = re.fullmatch(r"(\d+) (\d+)", read("sys/fs/cgroup/cpu.max"))
    return max(1, min(count, int(quota[1]) // int(quota[2]))) if quota else count


def release(version: str) -> Tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])


def runtime() -> Any:
    if sys.maxsize < 2**32:
        raise Failure("This Python is 32-bit, and onnxruntime needs 64. Install the 64-bit operating system.")
    if sys.version_info < (3, 7) and platform.machine() == "aarch64":
        os.environ.setdefault("OPENBLAS_CORETYPE", "ARMV8")  # numpy 1.19.5 dies on a Jetson without it
    try:
        import numpy  # noqa: F401
        import onnxruntime
    except ImportError as error:
        raise Failure(f"{sys.executable} cannot import the runtime ({error}). {SET_UP}") from error
    if release(onnxruntime.__version__) < min(OPSETS):
        raise Failure(f"onnxruntime {onnxruntime.__version__} is older than 1.10. {SET_UP}")
    return onnxruntime


def tensorrt_release() -> int:
    """The major version that onnxruntime was built for, which its provider's library names; 0 if unknown."""
    folder = glob.escape(os.path.dirname(runtime().__file__))
    for path in glob.glob(os.path.join(folder, "capi", "*onnxruntime_providers_tensorrt.*")):
        with open(path, "rb") as file:
            return int(find(r"nvinfer(?:\.so\.|_)(\d+)", file.read().decode("latin-1")) or 0)
    return 0


def describe(provider: str, threads: Optional[int]) -> Json:
    """The device. `auto` means the GPU on a Jetson whose runtime can use it, and the CPU elsewhere."""
    ort, cpuinfo = runtime(), read("proc/cpuinfo")
    available = [name for name in PROVIDERS if PROVIDERS[name] in ort.get_available_providers()]
    if provider == "auto":
        provider = available[0] if is_jetson() else "cpu"
    if provider not in available:
        raise Failure(
            f"onnxruntime {ort.__version__} has no {provider} provider, only {', '.join(available)}. "
            "Install an onnxruntime-gpu that has it in its place, or time on the CPU."
        )
    core = ARM_CORES.get(find(r"CPU part\s*: 0x(\w+)", cpuinfo))
    processor = f"Cortex-{core}" if core else find(r"^model name\s*:(.+)", cpuinfo) or platform.machine()
    gpu = "" if provider == "cpu" else find(r"GPU 0: ([^(]+)", ask("nvidia-smi", "-L"))
    precisions = {"cpu": ["fp32", "int8"], "cuda": ["fp32"], "tensorrt": ["fp32", "int8", "fp16"]}[provider]
    if provider == "tensorrt" and core == "A57":  # the GPUs of the Nano, TX1 and TX2 have no fast INT8
        precisions.remove("int8")
    if (
        provider == "tensorrt" and tensorrt_release() >= 11
    ):  # it has no fp16 flag, and keeps the graph's types
        precisions.remove("fp16")
    return {
        "name": board() or gpu or processor,
        "architecture": platform.machine(),
        "processor": processor,
        "features": [flag for flag in FEATURES if flag in cpuinfo.split()],
        "system": read("etc/nv_tegra_release").split(", GCID")[0].strip("# "),
        "power_mode": power_mode(),
        "onnxruntime": ort.__version__,
        "provider": provider,
        "threads": threads or cores(),
        "cores": cores(),
        "max_opset": max(opset for since, opset in OPSETS.items() if since <= release(ort.__version__)),
        "precisions": precisions,
        "symmetric_int8": provider == "tensorrt",
    }


# Its sensors


def pi_sensors() -> Json:
    found: Json = {}
    flags = find(r"throttled=(0x\w+)", ask("vcgencmd", "get_throttled"))
    if flags:
        bits = int(flags, 16)
        found["throttling"] = [name for bit, name in enumerate(PI_FLAGS) if bits >> bit & 1]
        found["since_boot"] = {name: bits >> (16 + bit) & 1 for bit, name in enumerate(PI_FLAGS)}
    adc = ask("vcgencmd", "pmic_read_adc") if re.search(r"Pi (Compute Module )?5", board()) else ""
    amps, volts = (dict(re.findall(rf"(\w+)_{unit} \w+\(\d+\)=([\d.]+)", adc)) for unit in "AV")
    if amps:
        found["watts"] = sum(float(amps[rail]) * float(volts[rail]) for rail in amps if rail in volts)
    return found


def parse_tegrastats(line: str) -> Json:
    rails = {name: int(mw) / 1000 for name, mw in re.findall(RAILS, line)}
    totals = [rails[name] for name in ("VDD_IN", "POM_5V_IN") if name in rails]
    heat = [float(value) for name, value in re.findall(r"(\w+)@([\d.]+)C", line) if name.upper() != "PMIC"]
    load = find(r"GR3D_FREQ (\d+)%", line)
    return {
        "watts": totals[0] if totals else sum(rails.values()) or None,
        "temperature_c": max(heat, default=None),
        "gpu_load": int(load) if load else None,
    }


def jetson_sensors() -> Json:
    found = parse_tegrastats(ask("tegrastats", "--interval", "100"))
    coolers = glob.glob(os.path.join(ROOT, "sys/class/thermal/cooling_device*"))
    active = [read(path + "/type") for path in coolers if read(path + "/cur_state") not in ("", "0")]
    if coolers:
        found["throttling"] = ["throttled"] if re.search("freq|balanced|throttl", " ".join(active)) else []
    counters = glob.glob(os.path.join(ROOT, "sys/class/hwmon/hwmon*/oc*_event_cnt"))
    if counters:
        found["since_boot"] = {"overcurrent": sum(int(read(path) or 0) for path in counters)}
    return found


def sensors() -> Json:
    """`throttling` lists what holds the board back now; `since_boot` also catches short spells."""
    heat = read("sys/class/thermal/thermal_zone0/temp")
    found: Json = {"temperature_c": int(heat) / 1000} if heat.isdigit() else {}
    own = pi_sensors() if "Raspberry Pi" in board() else jetson_sensors() if is_jetson() else {}
    found.update((name, value) for name, value in own.items() if value is not None)
    return found


def state() -> Json:
    modes = {
        "power_mode": power_mode(),
        "governor": read("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor"),
    }
    return dict(sensors(), **{name: value for name, value in modes.items() if value})


@contextlib.contextmanager
def watching() -> Iterator[List[Json]]:
    """Readings from before, during and after the block."""
    readings, done = [sensors()], threading.Event()

    def watch() -> None:
        while readings[0] and not done.wait(0.4):
            readings.append(sensors())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield readings
    finally:
        done.set()
        watcher.join()
    readings.append(sensors())


def throttling(readings: Sequence[Json]) -> List[str]:
    before, after = (readings[end].get("since_boot", {}) for end in (0, -1))
    seen = {name for reading in readings for name in reading.get("throttling", [])}
    seen.update(name for name in after if after[name] > before.get(name, after[name]))
    cures = {"undervoltage": "Use a stronger power supply", "overcurrent": "Choose a lower power mode"}
    problems = [
        f"The board reported: {name}. {cures.get(name, 'Cool it')} and rerun." for name in sorted(seen)
    ]
    if "Raspberry Pi" in board() and not after:
        problems.append("Throttling is unknown: vcgencmd did not answer. Add the user to the video group.")
    return problems


# Models


def fields(message: Any) -> Iterator[Tuple[int, Any, Any]]:
    """The number, value and whole encoding of each field of a protobuf message; boards have no onnx."""
    view, at = memoryview(message), 0

    def varint() -> int:
        nonlocal at
        value = 0
        for shift in range(0, 70, 7):
            value |= (view[at] & 127) << shift
            at += 1
            if view[at - 1] < 128:
                break
        return value

    while at < len(view):
        start = at
        number, kind = divmod(varint(), 8)
        size = varint() if kind == 2 else {0: 0, 1: 8, 5: 4}[kind]
        value = view[at : at + size] if kind else varint()
        at += size
        if at > len(view):
            raise IndexError("the file ends early")
        yield number, value, view[start:at]


def pairs(message: Any, field: int) -> Dict[str, str]:
    """A repeated field of keys and values."""
    entries = (value for number, value, _ in fields(message) if number == field)
    texts = ({number: bytes(text).decode() for number, text, _ in fields(entry)} for entry in entries)
    return {entry.get(1, ""): entry.get(2, "") for entry in texts}


def card(model: bytes) -> Json:
    """The file's `edgesel` metadata, or for other files what their operators tell."""
    text = pairs(model, 14).get("edgesel")
    return json.loads(text) if text else {"precision": "int8" if b"QuantizeLinear" in model else "fp32"}


def is_symmetric(model: bytes) -> bool:
    """Whether it is INT8 in TensorRT's form, which alone has zero points that are int8 scalars."""
    parts = (part for number, graph, _ in fields(model) if number == 7 for part in fields(graph))
    tensors = ({key: value for key, value, _ in fields(tensor)} for number, tensor, _ in parts if number == 5)
    return any(tensor.get(2) == 3 and 1 not in tensor for tensor in tensors)  # its type, and its dimensions


@contextlib.contextmanager
def blaming(index: int, device: Json) -> Iterator[None]:
    try:
        yield
    except (OSError, MemoryError):
        raise
    except Failure as error:
        raise Failure(str(error), index) from error
    except Exception as error:  # onnxruntime's errors share no base class
        reason = " ".join(str(error).split())[-300:]
        too_new = re.search("IR version|till opset", str(error))
        cure = (
            f"Export it with opset {device['max_opset']} or lower and IR 8" if too_new else "Check the file"
        )
        raise Failure(
            f"onnxruntime {device['onnxruntime']} cannot run it: {reason} {cure}.", index
        ) from error


class Loaded:
    """A session, and what went wrong with it. `device` is `describe`'s, plus `scratch` and `cache`."""

    def __init__(self, model: bytes, device: Json, spin: bool = True, scoring: bool = False) -> None:
        ort, self.card, self.provider = runtime(), card(model), device["provider"]
        precision = self.card.get("precision", "fp32")
        options = ort.SessionOptions()
        options.intra_op_num_threads = device["threads"]
        options.log_severity_level = 4
        if not spin:
            options.add_session_config_entry("session.force_spinning_stop", "1")
        if scoring and self.provider == "cpu" and is_symmetric(model):
            # In integers it saturates on x86 without VNNI, as on no GPU.
            options.add_session_config_entry("session.disable_quant_qdq", "1")
        providers: List[Any] = [PROVIDERS[self.provider]]
        if self.provider != "cpu":
            getattr(ort, "preload_dlls", lambda: None)()  # finds CUDA's libraries where pip put them
            os.makedirs(device["scratch"], mode=0o700, exist_ok=True)
            options.enable_profiling = True
            options.profile_file_prefix = os.path.join(device["scratch"], "profile")
        if self.provider == "tensorrt":
            providers = [(providers[0], tensorrt_options(model, precision, device)), PROVIDERS["cuda"]]
            if precision == "int8":  # or its weights are folded into int8, which TensorRT 8.2 refuses
                options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        began = time.perf_counter()
        self.session = ort.InferenceSession(model, options, providers=providers)
        self.load_ms = (time.perf_counter() - began) * 1000
        self.session.disable_fallback()
        self.problems: List[str] = []
        if precision == "fp16" and "fp16" not in device["precisions"]:
            self.problems.append("It ran in fp32: only TensorRT 10 and older run this file in fp16.")

    def warm_up(self, size: Optional[Sequence[int]]) -> None:
        """Makes up inputs, runs once, and checks which provider did the work."""
        size = size or (self.card.get("preprocessing") or {}).get("size")
        self.feed = {entry.name: noise(entry, size) for entry in self.session.get_inputs()}
        self.session.run(None, self.feed)
        if self.provider != "cpu":
            with open(self.session.end_profiling()) as file:  # profiling is off from here on
                self.problems += fallbacks(json.load(file), self.provider)

    def turn(self, until: float) -> List[float]:
        """Milliseconds per run. The first run only refills the caches."""
        run, feed, clock = self.session.run, self.feed, time.perf_counter
        run(None, feed)
        times: List[float] = []
        while len(times) < 2 or clock() < until:
            began = clock()
            run(None, feed)
            times.append((clock() - began) * 1000)
        return times


def tensorrt_options(model: bytes, precision: str, device: Json) -> Json:
    # An engine is valid for one model on one GPU and runtime, and TensorRT does not check.
    owner = "|".join(device[name] for name in ("name", "system", "onnxruntime")).encode()

    def folder(key: bytes) -> str:
        home = os.path.expanduser(device.get("cache") or device["scratch"])
        path = os.path.join(home, hashlib.sha256(key).hexdigest()[:24])
        os.makedirs(path, exist_ok=True)
        return path

    options = {"trt_engine_cache_enable": True, "trt_engine_cache_path": folder(owner + model)}
    if release(device["onnxruntime"]) >= (1, 17):  # older ones refuse the path, and fall back
        # Kernels' timings hold for every model, so later builds skip the layers that earlier ones had.
        options.update(trt_timing_cache_enable=True, trt_timing_cache_path=folder(owner))
    if precision != "fp32":  # an INT8 file's float layers run in fp16 too
        options.update({"trt_fp16_enable": True, f"trt_{precision}_enable": True})
    return options


def fallbacks(profile: Sequence[Json], provider: str) -> List[str]:
    nodes = [event["args"] for event in profile if event["name"].endswith("_kernel_time")]
    strays = [
        node for node in nodes if node["provider"] != PROVIDERS[provider] and "Memcpy" not in node["op_name"]
    ]
    if not strays:
        return []
    where, what = (", ".join(sorted({node[key] for node in strays})) for key in ("provider", "op_name"))
    return [
        f"It fell back from {provider} to {where} for {what}. Check the GPU's libraries and these operators."
    ]


def noise(entry: Any, size: Optional[Sequence[int]]) -> Any:
    import numpy as np

    guesses = [1, None, *size] if size and len(entry.shape) == 4 else [1] + [None] * len(entry.shape)
    if size and len(entry.shape) == 4 and entry.shape[3] in (1, 3, 4):
        guesses = [1, *size, None]  # channels last
    shape: List[Any] = [
        dim if isinstance(dim, int) and dim > 0 else guess for dim, guess in zip(entry.shape, guesses)
    ]
    if None in shape:
        raise Failure(
            f"input {entry.name} has the open shape {entry.shape}. Pass --size, or export a fixed one."
        )
    kind = find(r"^tensor\((\w+)\)", entry.type)
    dtype = np.dtype("float32" if kind == "float" else kind)
    values = np.random.RandomState(0).standard_normal(shape) if dtype.kind == "f" else np.zeros(shape)
    return values.astype(dtype)  # zeros are valid whatever an integer input indexes


def settle() -> None:
    """Waits for the last session's threads to stop spinning; they would slow the next one."""
    for _ in range(40):
        used = time.process_time()
        time.sleep(0.004)
        if time.process_time() - used < 0.002:
            return


def time_models(models: Sequence[bytes], device: Json, seconds: float, size: Any = None) -> List[Json]:
    """Times the models in turns, so that whatever disturbs one disturbs all."""
    import numpy as np

    share = seconds / max(1, len(models))
    crowded = device["threads"] > 1 and len(models) > 1
    rounds = min(30, max(3, int(share / (0.15 if crowded else 0.04))))
    loaded = []
    for index, model in enumerate(models):
        with blaming(index, device):
            # Spinning is onnxruntime's default, but a short run has no time to wait for it at each turn.
            loaded.append(Loaded(model, device, spin=not crowded or share >= 1))
            loaded[-1].warm_up(size)
    turns: List[List[Any]] = [[] for _ in loaded]
    runs = [0] * len(loaded)
    with watching() as readings:
        began = time.perf_counter()
        for done in range(rounds):
            if done >= 3 and time.perf_counter() - began > seconds:
                break
            for index, each in enumerate(loaded):
                if crowded:
                    settle()
                times = each.turn(time.perf_counter() + share / rounds)
                runs[index] += len(times)
                turns[index].append(np.array(times[:: 1 + len(times) // 20000]))  # bounds a long run's memory
        elapsed = time.perf_counter() - began
    problems = throttling(readings)
    heat = max((reading["temperature_c"] for reading in readings if "temperature_c" in reading), default=None)
    # Power sensors are too slow to tell interleaved models apart. The outer readings are of an idle board.
    power = [reading["watts"] for reading in readings[1:-2] if "watts" in reading and len(loaded) == 1]
    watts = statistics.mean(power) if power else None
    timings = []
    for each, own, count in zip(loaded, turns, runs):
        timing: dict = dict(
            zip(("median_ms", "p90_ms", "p99_ms"), np.percentile(np.hstack(own), (50, 90, 99)).tolist())
        )
        timing.update(load_ms=each.load_ms, rounds_ms=[float(np.median(turn)) for turn in own], runs=count)
        timing.update(problems=each.problems + problems, temperature_c=heat, watts=watts)
        timing.update(energy_mj=watts and watts * 1000 * elapsed / (count + len(own)))
        timings.append(timing)
    return timings


def time_alone(model: bytes, device: Json, seconds: float, size: Any = None) -> Json:
    """Adds the memory that the model takes, which is only right in a fresh process."""
    runtime()
    seconds = max(seconds, 3) if "watts" in sensors() else seconds  # long enough to read the power
    if not POSIX:
        return dict(time_models([model], device, seconds, size)[0], peak_memory_mb=None)
    import resource

    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    timing = time_models([model], device, seconds, size)[0]
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return dict(timing, peak_memory_mb=growth * (1 if sys.platform == "darwin" else 1024) / 1e6)


def time_frames(models: Sequence[bytes], frame: Any, device: Json, seconds: float, source: str) -> List[Json]:
    """Times each step from a camera's frame to an answer. `source` is that of deploy/infer.py."""
    import numpy as np

    runtime()
    infer: Any = types.ModuleType("infer")
    try:
        exec(source, vars(infer))
    except ImportError as error:
        raise Failure(f"--frame needs Pillow on the target ({error}). Install it, and OpenCV too.") from error
    if infer.opencv():
        infer.opencv().setNumThreads(device["threads"])
    timings, clock = [], time.perf_counter
    for index, model in enumerate(models):
        with blaming(index, device):
            loaded = Loaded(model, device)
            loaded.warm_up(None)
            program = infer.Model(loaded.session)
            marks: List[Any] = []
            until = clock() + seconds / len(models)
            while len(marks) < 4 or clock() < until:
                began = clock()
                batch, place = program.prepare(frame)
                prepared = clock()
                output = program.run(batch)
                ran = clock()
                program.decode(output, place)
                marks.append((began, prepared, ran, clock()))
        steps = np.diff(marks[1:]) * 1000
        timing = dict(zip(("prepare_ms", "model_ms", "decode_ms"), np.median(steps, 0).tolist()))
        timings.append(dict(timing, total_ms=float(np.median(steps.sum(1))), opencv=bool(infer.opencv())))
        del loaded, program  # its threads would spin during the next
    return timings


def run_model(model: bytes, device: Json, inputs: Sequence[Sequence[Any]]) -> List[List[Any]]:
    with blaming(0, device):
        session = Loaded(model, device, scoring=True).session
        if session.get_providers()[0] != PROVIDERS[device["provider"]]:
            raise Failure(
                f"it fell back from {device['provider']} to another provider. Check the GPU's libraries."
            )
        names = [entry.name for entry in session.get_inputs()]
        return [session.run(None, dict(zip(names, arrays))) for arrays in inputs]


def speedup(baseline: Json, timing: Json) -> Tuple[float, float]:
    """The ratio of the medians and the half-width of its 95% interval, from the rounds taken in pairs."""
    ratio = baseline["median_ms"] / timing["median_ms"]
    logs = [math.log(old / new) for old, new in zip(baseline["rounds_ms"], timing["rounds_ms"])]
    freedom = len(logs) - 1
    student = 1.96 + 2.4 / freedom + 4.4 / freedom**2
    # Two sessions of one file differ a little too, which no number of rounds averages out.
    return ratio, ratio * max(0.02, student * statistics.stdev(logs) / math.sqrt(len(logs)))


def verdict(ratio: float, error: float) -> str:
    if abs(math.log(ratio)) <= error / ratio:
        return "no measurable difference"
    times, error, word = (ratio, error, "faster") if ratio > 1 else (1 / ratio, error / ratio**2, "slower")
    digits = (error < 1) + (error < 10)
    return f"{times:.{digits}f} \u00b1 {error:.{digits}f}x {word}"


# Serving a host


def send(stream: IO[bytes], header: Json, blobs: Sequence[bytes] = (), level: int = 6) -> None:
    packed = [zlib.compress(blob, level) for blob in blobs]
    stream.write(json.dumps([header, [len(blob) for blob in packed]]).encode() + b"\n")
    stream.writelines(packed)
    stream.flush()


def receive(stream: IO[bytes]) -> Message:
    line = b"\n"
    while line == b"\n":  # a heartbeat
        line = stream.readline()
    try:
        header, sizes = json.loads(line.decode())
        return header, [zlib.decompress(stream.read(size)) for size in sizes]
    except (ValueError, zlib.error) as error:
        raise EOFError from error


def pack(arrays: Sequence[Any]) -> bytes:
    import numpy as np

    buffer = io.BytesIO()
    np.savez(buffer, *arrays)
    return buffer.getvalue()


def unpack(blob: bytes) -> List[Any]:
    import numpy as np

    with np.load(io.BytesIO(blob), allow_pickle=False) as arrays:
        return [arrays[name] for name in arrays.files]


def answer(request: Json, models: Sequence[bytes], blobs: Sequence[bytes]) -> Message:
    verb, options = request["verb"], request["options"]
    if verb == "run":
        outputs = run_model(models[0], options["device"], [unpack(blob) for blob in blobs])
        return {"result": None}, [pack(arrays) for arrays in outputs]
    verbs: Dict[str, Callable[[], Any]] = {
        "describe": lambda: describe(**options),
        "state": state,
        "time": lambda: time_models(models, **options),
        "time_frames": lambda: time_frames(models, unpack(blobs[0])[0], **options),
        "time_alone": lambda: time_alone(models[0], **options),
    }
    return {"result": verbs[verb]()}, []


def guarded(request: Json, models: Sequence[bytes], blobs: Sequence[bytes]) -> Message:
    try:
        return answer(request, models, blobs)
    except Exception as error:
        return explain(error), []


def explain(error: Exception) -> Json:
    if isinstance(error, Failure):
        return {"error": str(error), "model": error.model}
    if isinstance(error, MemoryError):
        return {"error": "The target ran out of memory. Time fewer or smaller models, or add swap."}
    if isinstance(error, OSError) and error.errno == 28:
        return {"error": "The target's disk is full. Free some space on it."}
    return {"error": f"The runner failed on the target: {type(error).__name__}: {error}"}


def crash(number: int) -> str:
    causes: Dict[int, str] = {
        signal.SIGILL: "The runtime needs a newer processor. Install another; 1.21.0 fails on a Pi 4.",
        signal.SIGKILL: "It probably ran out of memory. Time fewer or smaller models, or add swap.",
    }
    cure = causes.get(number, "Check its power supply, and try another version of onnxruntime.")
    return f"The runtime crashed on the target ({signal.Signals(number).name}). {cure}"


def isolated(
    request: Json, models: Sequence[bytes] = (), blobs: Sequence[bytes] = (), host: Any = None
) -> Message:
    """Answers in a child process, so that a crash is survived and memory is counted afresh.

    A `host` says nothing while it waits, so anything on that stream means that it has gone.
    """
    if not POSIX:
        return guarded(request, models, blobs)
    with contextlib.suppress(ImportError, AttributeError):
        import ctypes

        ctypes.CDLL(None).malloc_trim(0)  # or the child would reuse freed memory, and not count it
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            send(os.fdopen(writing, "wb"), *guarded(request, models, blobs), level=0)
        finally:
            os._exit(0)  # onnxruntime can crash in its own clean-up
    os.close(writing)
    try:
        with os.fdopen(reading, "rb") as pipe:
            if pipe not in select.select([pipe, host] if host else [pipe], [], [])[0]:
                raise BrokenPipeError
            with contextlib.suppress(EOFError):
                return receive(pipe)
    finally:
        os.kill(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
    return {"error": crash(os.WTERMSIG(status) or signal.SIGKILL)}, []


@contextlib.contextmanager
def scratch_folder() -> Iterator[str]:
    """A name only: the CPU needs no disk, so a full or read-only one does not stop it."""
    home = (os.environ.get("TMPDIR") or "/tmp") if POSIX else tempfile.gettempdir()
    folder = os.path.join(home, "edgesel-" + os.urandom(8).hex())
    for number in (signal.SIGHUP, signal.SIGTERM) if POSIX else ():
        signal.signal(number, lambda *_: sys.exit(1))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def serve() -> None:
    """Answers requests on stdin until the host goes away."""
    host, replies = sys.stdin.buffer, os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print, and must not reach the replies
    held: Dict[str, bytes] = {}
    with scratch_folder() as scratch, contextlib.suppress(EOFError, BrokenPipeError):
        os.write(replies.fileno(), b"\n" + GREETING)
        while True:
            while POSIX and not select.select([host], [], [], 10)[0]:
                os.write(replies.fileno(), b"\n")  # only traffic reveals a dead link
            request, blobs = receive(host)
            if request["sent"]:
                held = {name: held[name] for name in request["models"] if name in held}
                held.update(zip(request["sent"], blobs))
            request["options"].get("device", {})["scratch"] = scratch
            models = [held[name] for name in request["models"]]
            reply = isolated(request, models, blobs[len(request["sent"]) :], host)
            send(replies, *reply, level=1)
            if "error" not in reply[0]:
                runtime()  # known to be safe now, and later children start with it


# Running a bundle


def call(verb: str, names: Sequence[str] = (), models: Sequence[bytes] = (), **options: Any) -> Any:
    reply = isolated({"verb": verb, "options": options}, models)[0]
    if "error" in reply:
        raise Failure(
            reply["error"] if reply.get("model") is None else f"{names[reply['model']]}: {reply['error']}"
        )
    return reply["result"]


def time_bundle(bundle: Json, archive: zipfile.ZipFile, device: Json, seconds: float) -> Json:
    timings: Json = {}
    for names in bundle["groups"]:
        print(
            f"Timing {len(timings) + 1}-{len(timings) + len(names)} of {len(archive.namelist())}",
            file=sys.stderr,
        )
        models = [archive.read(str(len(timings) + index)) for index in range(len(names))]
        options = {"device": device, "size": bundle["size"]}
        timings.update(zip(names, call("time", names, models, seconds=seconds * len(names), **options)))
        for name, model in zip(names, models) if bundle["attachment"] is None else ():
            timings[name] = with_footprint(
                timings[name], call("time_alone", [name], [model], seconds=0, **options)
            )
    return timings


def with_footprint(timing: Json, alone: Json) -> Json:
    merged = dict(timing, **{key: alone[key] for key in ("peak_memory_mb", "watts", "energy_mj")})
    return dict(merged, problems=list(dict.fromkeys(timing["problems"] + alone["problems"])))


def summary(timings: Json) -> Iterator[str]:
    first = next(iter(timings.values()))
    for name, timing in timings.items():
        line = "{}: median {median_ms:.3f} ms, p90 {p90_ms:.3f}, p99 {p99_ms:.3f}"
        line += "" if timing["peak_memory_mb"] is None else ", {peak_memory_mb:.0f} MB"
        line += ", {energy_mj:.3g} mJ" if timing["energy_mj"] else ""
        line += "" if timing is first else ", " + verdict(*speedup(first, timing))
        yield line.format(name, **timing).replace("\u00b1", "+/-")


def run_bundle(folder: str) -> None:
    with open(os.path.join(folder, "bundle.json")) as file:
        bundle = json.load(file)
    probing = bundle["attachment"] is not None
    parser = argparse.ArgumentParser(description="Time the models in this folder.")
    parser.add_argument("--threads", type=int, default=bundle["threads"], help="default: every core")
    parser.add_argument("--seconds", type=float, default=0.6 if probing else 3, help="for each model")
    parser.add_argument("--provider", choices=["auto", *PROVIDERS], default="auto")
    parser.add_argument("--cache", help="a folder that keeps TensorRT's engines between runs")
    parser.add_argument("-o", "--output", default=os.path.join(folder, bundle["output"]))
    options = parser.parse_args()
    if not 0 < options.seconds < math.inf or (options.threads is not None and options.threads < 1):
        parser.error("--threads and --seconds must be above 0")
    device = call("describe", provider=options.provider, threads=options.threads)
    print("{name}, onnxruntime {onnxruntime}, {provider}, threads: {threads}".format(**device))
    runtime()
    # The file is opened first, so that a place that cannot be written shows before the wait.
    place = os.path.dirname(os.path.abspath(options.output))
    with scratch_folder() as scratch, tempfile.TemporaryDirectory(dir=place) as partial:
        with zipfile.ZipFile(os.path.join(folder, "models.zip")) as archive:
            timings = time_bundle(
                bundle, archive, dict(device, scratch=scratch, cache=options.cache), options.seconds
            )
        results = {"version": RESULTS_VERSION, "device": device, "state": state(), "timings": timings}
        with open(os.path.join(partial, "results"), "w") as file:
            json.dump(dict(results, attachment=bundle["attachment"]), file)
        os.replace(file.name, options.output)
    lines = [] if probing else list(summary(timings))
    lines += sorted(
        {"Not clean: " + problem for timing in timings.values() for problem in timing["problems"]}
    )
    for line in [*lines, "Wrote " + options.output]:
        print(line.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


if __name__ == "__main__":
    if sys.argv[1:] == ["serve"]:
        serve()
        sys.exit()
    try:
        run_bundle(os.path.dirname(os.path.abspath(__file__)))
    except (Failure, OSError, zipfile.BadZipFile) as failure:
        sys.exit("Error: " + explain(failure)["error"])
    except KeyboardInterrupt:
        sys.exit(130)
