"""Changes the libraries of the wheel's environment, so that the wheel is small and runs on RHEL 8.

Usage: slim_libraries.py ENVIRONMENT OLD_LIBSTDCXX

conda links each file into all the environments that have it, so a file is replaced, never edited.
"""

import itertools
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path


def run(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def patch(library: Path, *options: str | Path) -> None:
    library = library.resolve()
    patched = library.with_suffix(".patched")
    run("patchelf", *options, "--output", patched, library)
    patched.replace(library)


def link_instead(library: Path, inputs: str) -> None:
    """Puts a linker script in the place of the name that the linker looks for."""
    library.unlink()
    library.write_text(f"INPUT({inputs})\n")


def link_statically(lib: Path, old_libstdcxx: Path) -> None:
    # The process has one libstdc++, which is the system's. As with Red Hat's newer compilers, the
    # module takes from it what the oldest system has, and holds its own copy of the rest.
    link_instead(lib / "libstdc++.so", f"{old_libstdcxx} -l:libstdc++.a -l:libgcc.a")
    # The shared builds of these two would bring jemalloc, libxml2 and much unused code.
    link_instead(lib / "librocksdb.so", "librocksdb.a -lbz2 -llz4 -lsnappy -lz -lzstd")
    link_instead(lib / "libarchive.so", "libarchive.a -lbz2 -lcrypto -llzma -lz -lzstd")


def give_highway_its_own_libgcc(lib: Path) -> None:
    """Highway converts 16-bit floats with functions that the libgcc of older systems lacks."""
    own = lib / "libgcc_for_hwy.so.1"
    shutil.copy(lib / "libgcc_s.so.1", own)
    patch(own, "--set-soname", own.name)
    highway = (lib / "libhwy.so").resolve()
    patch(highway, "--replace-needed", "libgcc_s.so.1", own.name)
    # auditwheel takes a symbol version that starts with GCC for one that the system must have.
    for copy in (own, highway):
        copy.write_bytes(re.sub(rb"GCC(_1\d\.0\.0\0)", rb"HWY\1", copy.read_bytes()))


def take_curl_from_hdf5(lib: Path, work: Path) -> None:
    """Only HDF5's driver for S3 calls curl, which brings TLS, SSH and Kerberos. embsim has no use
    for that driver, so its calls go to `abort`."""
    hdf5 = lib / "libhdf5.so"
    calls = run("nm", "--dynamic", "--undefined-only", "--just-symbols", hdf5).split()
    renames = work / "renames"
    renames.write_text("".join(f"{name} abort\n" for name in calls if name.startswith("curl_")))
    patch(hdf5, "--remove-needed", "libcurl.so.4")
    patch(hdf5, "--rename-dynamic-symbols", renames)


def only_converters(package: bytes) -> bytes:
    """Filters a package of ICU's data. That has a header which starts with its own size, a count,
    the offsets of each item's name and bytes from that count, and then the names and the items."""
    (header,) = struct.unpack_from("<H", package)
    body = package[header:]
    (count,) = struct.unpack_from("<I", body)
    offsets = struct.iter_unpack("<II", body[4 : 4 + 8 * count])
    items = {}
    for (name_at, start), (_, end) in itertools.pairwise([*offsets, (0, len(body))]):
        name = body[name_at : body.index(0, name_at) + 1]
        if name.endswith((b".cnv\0", b"/cnvalias.icu\0")):
            items[name] = body[start:end]

    kept = bytearray(struct.pack("<I", len(items)) + bytes(8 * len(items)))
    for number, (name, item) in enumerate(items.items()):
        name_at = len(kept)
        kept += name
        kept += bytes(-len(kept) % 16)
        struct.pack_into("<II", kept, 4 + 8 * number, name_at, len(kept))
        kept += item
    return package[:header] + kept


def take_locales_from_icu(lib: Path, work: Path) -> None:
    """embsim only converts between encodings, which needs a fifth of ICU's data."""
    library = (lib / "libicudata.so").resolve()
    version = library.name.split(".")[2]
    data, source = work / "icu.dat", work / "icu.s"
    run("objcopy", "--output-target=binary", "--only-section=.rodata", library, data)
    data.write_bytes(only_converters(data.read_bytes()))
    symbol = f"icudt{version}_dat"
    source.write_text(
        f'.section .rodata\n.balign 16\n.globl {symbol}\n{symbol}: .incbin "{data}"\n'
    )
    library.unlink()
    soname = f"-Wl,-z,noexecstack,-soname,libicudata.so.{version}"
    run("gcc", "-shared", "-nostartfiles", soname, source, "-o", library)


def main() -> None:
    lib = Path(sys.argv[1], "lib")
    with tempfile.TemporaryDirectory() as work:
        take_curl_from_hdf5(lib, Path(work))
        take_locales_from_icu(lib, Path(work))
    give_highway_its_own_libgcc(lib)
    link_statically(lib, Path(sys.argv[2]))


if __name__ == "__main__":
    main()
