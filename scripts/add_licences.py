"""Copies into an unpacked wheel the licences of the conda packages whose code it holds.

Usage: add_licences.py ENVIRONMENT UNPACKED_WHEEL
"""

import importlib.metadata
import json
import re
import shutil
import sys
from pathlib import Path

# The packages whose headers or static libraries are compiled into the module.
COMPILED_IN = {
    "cuda-cccl_linux-64",
    "cuda-cudart-static_linux-64",
    "eigen",
    "libabseil-static",
    "libarchive",
    "libgcc",
    "libstdcxx-devel_linux-64",
    "nlohmann_json",
    "rocksdb",
    "tomlplusplus",
}

# These packages lack the text of their licence, the GPL with an exception for GCC's programs.
GCC_RUNTIMES = {"libgcc", "libgomp", "libstdcxx-devel_linux-64"}


def main() -> None:
    environment, wheel = map(Path, sys.argv[1:])
    records = [json.loads(path.read_text()) for path in environment.glob("conda-meta/*.json")]
    packages = {record["name"]: record for record in records}
    owners = {file: record["name"] for record in records for file in record["files"]}
    owners["lib/libgcc_for_hwy.so.1"] = "libgcc"
    # auditwheel has put a hash in each library's name.
    names = [re.sub(r"-[0-9a-f]{8}\.so", ".so", path.name) for path in wheel.glob("embsim.libs/*")]
    bundled = {owners[f"lib/{name}"] for name in names}

    def licences_of(name: str) -> Path:
        return Path(packages[name]["extracted_package_dir"], "info/licenses")

    folder = next(wheel.glob("*.dist-info")) / "licenses/third-party"
    index = []
    for name in sorted(COMPILED_IN | bundled):
        index.append(f"{name} {packages[name]['version']}: {packages[name]['license']}")
        if name not in GCC_RUNTIMES:
            shutil.copytree(licences_of(name), folder / name)

    shutil.copytree(environment / "share/licenses/gcc", folder / "gcc")
    shutil.copy(licences_of("binutils") / "COPYING3", folder / "gcc")

    nanobind = importlib.metadata.distribution("nanobind")
    index.append(f"nanobind {nanobind.version}: BSD-3-Clause")
    (folder / "nanobind").mkdir()
    for file in nanobind.files or []:
        if file.name == "LICENSE" and file.parts[0].endswith(".dist-info"):
            shutil.copy(str(file.locate()), folder / "nanobind")

    head = "This wheel holds code of these packages. conda-forge and PyPI name their sources.\n\n"
    (folder / "README").write_text(head + "\n".join(index) + "\n")


if __name__ == "__main__":
    main()
