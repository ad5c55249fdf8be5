"""What this machine is, for a bug report, and what on it may keep a program from being recorded."""

import os
import platform
import stat
from contextlib import suppress
from pathlib import Path

KFD = Path("/dev/kfd")
NVIDIA_CONTROL = Path("/dev/nvidiactl")
_WSL_GPU = Path("/dev/dxg")
_ONE_LINE_FILES = {
    "amdgpu driver": "/sys/module/amdgpu/version",
    "nvidia driver": "/sys/module/nvidia/version",
    "system ROCm": "/opt/rocm/.info/version",
}
_FIRMWARE = ("mec", "mes", "rlc", "sdma", "smc")


def describe_machine() -> dict[str, str]:
    facts = {"linux": f"{platform.release()} {platform.machine()}"}
    with suppress(OSError):
        facts["os"] = platform.freedesktop_os_release()["PRETTY_NAME"]
    facts |= {name: _first_line(Path(path)) for name, path in _ONE_LINE_FILES.items()}
    options = _first_line(Path("/proc/cmdline")).split()
    facts["boot options"] = " ".join(word for word in options if "amdgpu" in word or "iommu" in word)
    for card in sorted(Path("/sys/class/drm").glob("card*/device/fw_version")):
        versions = {name: _first_line(card / f"{name}_fw_version") for name in _FIRMWARE}
        facts[f"firmware of {card.parts[-3]}"] = " ".join(f"{name}={text}" for name, text in versions.items() if text)
    return {name: text for name, text in facts.items() if text}


def has_nvidia_gpu() -> bool:
    return NVIDIA_CONTROL.exists() or _WSL_GPU.exists()


def device_obstacles() -> list[str]:
    if KFD.exists() and not os.access(KFD, os.R_OK | os.W_OK):
        return [f"this user may not open {KFD}: join the group that owns it, usually render"]
    if KFD.exists() or has_nvidia_gpu():
        return []
    remedy = "use --virtual gfx90a to run without one"
    if Path("/.dockerenv").exists() or Path("/run/.containerenv").exists():
        remedy = f"start the container with --device {KFD} --device /dev/dri, or {remedy}"
    return [f"this machine shows no GPU ({KFD} is missing): {remedy}"]


def program_obstacles(program: Path) -> list[str]:
    if program.stat().st_mode & (stat.S_ISUID | stat.S_ISGID):
        return [f"{program.name} is set-user-id, so the loader ignores the probe: put gpudiag after it"]
    if program.name in ("docker", "podman", "ssh", "sbatch", "kubectl"):
        return [f"{program.name} does not run the program here, with these variables: put gpudiag after it"]
    return []


def _first_line(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace").partition("\n")[0].strip()
    return ""
