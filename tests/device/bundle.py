"""The folder for a GPU's host: the program, the tests, their libraries and this package."""

import json
import re
import shutil
import subprocess
import tarfile
from dataclasses import asdict, dataclass
from pathlib import Path

from . import Error
from .sources import kernel_hashes

MOST_PACKED_BYTES = 64 << 20
# These must match the host's own loader.
C_LIBRARY = re.compile(r"lib(c|dl|m|mvec|pthread|resolv|rt|util)\.so")
TESTS_A_GPU = re.compile(r"EACH_BACKEND|backend_names|\bcuda\b")
# The hidden tests are slow, the bundle has no mpirun, and a run sees one GPU.
USUAL_TESTS = "~[.]~[mpi]~[devices]"


@dataclass(frozen=True)
class Manifest:
    """What a bundle says of itself. Every archive carries a copy."""

    rehearsal: bool
    backend: str
    kernel_hashes: dict[str, str]
    test_files: list[str]  # The stems of the files whose tests reach a GPU.

    @staticmethod
    def read(bundle: Path) -> "Manifest":
        return Manifest(**json.loads((bundle / "manifest.json").read_text()))


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False).stdout


def libraries_of(program: Path) -> dict[str, Path]:
    """Maps the name of each shared library that a program loads, but for C's own, to its file."""
    found = re.findall(r"^\s*(\S+) => (/.+) \(0x", output_of("ldd", program), re.MULTILINE)
    return {name: Path(path) for name, path in found if not C_LIBRARY.match(name)}


def patch(*words: str | Path) -> None:
    subprocess.run(["patchelf", *words], check=True)


def copy_program(program: Path, copy: Path) -> None:
    """Copies a program, and its libraries into the folder `lib` beside it.

    The copy finds them by its RPATH. LD_LIBRARY_PATH would force them on the host's tools too.
    """
    folder = copy.parent / "lib"
    folder.mkdir(exist_ok=True)
    patch("--force-rpath", "--set-rpath", "$ORIGIN/lib", shutil.copy(program, copy))
    for name, path in libraries_of(program).items():
        if not (folder / name).exists():
            # A library with a search path of its own would ignore the program's.
            patch("--remove-rpath", shutil.copyfile(path, folder / name))
    for name, path in libraries_of(copy).items():
        if not path.parent.samefile(folder):
            raise Error(copy, f"still loads {name} from {path.parent}", "try a newer patchelf")


def gpu_test_files(root: Path, tests: Path) -> list[str]:
    tags = output_of(tests, "--filenames-as-tags", "--list-tags", USUAL_TESTS)
    built = re.findall(r"\[#(\w+)\]", tags)
    files = (root / "tests").rglob("*.cpp")
    return sorted({f.stem for f in files if f.stem in built and TESTS_A_GPU.search(f.read_text())})


def fill(
    bundle: Path, root: Path, program: Path, tests: Path, *, backend: str, rehearsal: bool
) -> None:
    """Makes the bundle anew, from two programs that were built from the source in `root`."""
    shutil.rmtree(bundle, ignore_errors=True)
    bundle.mkdir(parents=True)
    copy_program(program, bundle / "embsim")
    copy_program(tests, bundle / "embsim-tests")
    for folder in ("cases", "data", "peers/recorded"):
        shutil.copytree(root / "tests" / folder, bundle / "test-files" / folder)
    (bundle / "device").mkdir()
    for module in Path(__file__).parent.glob("*.py"):
        shutil.copy(module, bundle / "device")
    shutil.copy(Path(__file__).with_name("run"), bundle)
    manifest = Manifest(rehearsal, backend, kernel_hashes(root), gpu_test_files(root, tests))
    (bundle / "manifest.json").write_text(json.dumps(asdict(manifest), indent=1))


def pack(bundle: Path) -> Path:
    """Compresses the bundle into one file beside it, and returns that file."""
    packed = bundle.with_suffix(".tar.xz")
    with tarfile.open(packed, "w:xz", preset=1) as tar:
        tar.add(bundle, bundle.name)
    if packed.stat().st_size > MOST_PACKED_BYTES:
        raise Error(
            packed,
            f"has {packed.stat().st_size >> 20} MiB, and may have {MOST_PACKED_BYTES >> 20}",
            "build for fewer GPUs, with CMAKE_CUDA_ARCHITECTURES",
        )
    return packed
