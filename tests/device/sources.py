"""Hashes of the source that each kernel file's results depend on."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
COMPILER_SETTINGS = ("cmake/Cuda.cmake", "cmake/Toolchain.cmake", "gpu/CMakeLists.txt")
# The files that implement a header without having its name.
IMPLEMENTED_IN = {"stream.h": ("capture.cu", "device_wide.cu", "events.cu")}


def direct_dependencies(root: Path, file: Path) -> Iterator[Path]:
    """The project's headers that a file includes, and for a header, the file that implements it."""
    candidates = [file.with_suffix(".cpp"), file.with_suffix(".cu")]
    candidates += [file.with_name(name) for name in IMPLEMENTED_IN.get(file.name, ())]
    for name in INCLUDE.findall(file.read_text()):
        if name.startswith("embsim/"):
            candidates += [
                root / "core/include" / name,
                root / "core/ops" / f"{Path(name).stem}.cpp",
            ]
        elif not name.startswith("gpu/emulator/"):
            candidates.append(root / name)
    return filter(Path.is_file, candidates)


def dependencies(root: Path, file: Path) -> set[Path]:
    """The file itself, all that it depends on directly or not, and the compiler's settings."""
    found, unread = {file}, [file]
    while unread:
        new = set(direct_dependencies(root, unread.pop())) - found
        found |= new
        unread += new
    return found | {root / name for name in COMPILER_SETTINGS}


def kernel_hashes(root: Path) -> dict[str, str]:
    """Maps the name of each file in gpu/kernels/ to a hash of its dependencies."""
    hashes = {}
    for file in sorted((root / "gpu/kernels").glob("[!.]*.*")):
        digest = hashlib.sha256()
        for dependency in sorted(dependencies(root, file)):
            digest.update(f"{dependency.relative_to(root)}\0".encode() + dependency.read_bytes())
        hashes[file.name] = digest.hexdigest()[:16]
    return hashes
