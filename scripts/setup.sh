# shellcheck shell=bash
# How `./run` gets its tools and libraries: from apt, from conda-forge and from PyPI.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build

say() { echo "run: $*" >&2; }
fail() {
  printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
  exit 2
}

require_programs() {
  local program missing=()
  for program; do command -v "$program" >/dev/null || missing+=("$program"); done
  ((${#missing[@]} == 0)) ||
    fail "missing programs: ${missing[*]}" "install them; docs/dev/building.md lists all that is needed"
}

on_debian_12() { grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release; }

# glibc's version tells a system's age, whichever descendant of Debian it is. Debian 12 has 2.36.
apt_is_new_enough() {
  command -v apt-get >/dev/null && dpkg --compare-versions "$(getconf GNU_LIBC_VERSION | cut -d ' ' -f 2)" ge 2.36
}

# A shell that has been set up for one of these has it as a function, and its path in a variable.
conda=$(command -v micromamba mamba conda "${MAMBA_EXE-}" "${CONDA_EXE-}" | head -n 1) || true
get_conda="install micromamba, mamba or conda, so that ./run can take its packages from conda-forge"

# Where the compiler and the libraries come from: apt, conda, or system for those that are there.
if [[ -n ${EMBSIM_PACKAGES-} ]]; then
  packages=$EMBSIM_PACKAGES
  [[ $packages =~ ^(apt|conda|system)$ ]] ||
    fail "EMBSIM_PACKAGES: \"$packages\" is not known" "choose from apt, conda and system"
elif [[ -f $build/conda-env/specs ]]; then
  packages=conda
elif apt_is_new_enough; then
  packages=apt
elif [[ -n $conda ]]; then
  packages=conda
else
  packages=system
fi

# apt_install PACKAGES...: installs those that are missing, if packages come from apt.
apt_install() {
  [[ $packages == apt ]] || return 0
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  say "installing ${missing[*]}"
  if ((EUID != 0)); then
    as_root=(sudo)
    sudo true || fail "packages are missing, and sudo is not available" \
      "set EMBSIM_PACKAGES=conda, which needs no root; or, as root: apt-get install ${missing[*]}"
  fi
  "${as_root[@]}" apt-get -qq update >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -y --no-install-recommends install "${missing[@]}" >&2
}

# conda_environment FOLDER SPECS...: makes FOLDER from conda-forge, unless it was made from these specs.
conda_environment() {
  local folder=$1
  shift
  [[ $(cat "$folder/specs" 2>/dev/null) != "$*" ]] || return 0
  [[ -n $conda ]] || fail "$folder needs packages from conda-forge" "$get_conda"
  say "installing $* into $folder"
  rm -rf "$folder"
  "$conda" create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge "$@" >&2
  echo "$*" >"$folder/specs"
}

# conda_toolchain FOLDER [SPECS...]: makes FOLDER from environment.yml and SPECS, and builds with it
# from then on.
conda_toolchain() {
  local folder=$1 specs
  mapfile -t specs < <(sed -n 's/^  - //p' "$root/environment.yml")
  conda_environment "$folder" "${specs[@]}" "${@:2}"
  [[ $PATH == "$folder/bin:"* ]] || PATH=$folder/bin:$PATH
  export CC=$folder/bin/gcc CXX=$folder/bin/g++ CUDAHOSTCXX=$folder/bin/g++ CMAKE_PREFIX_PATH=$folder
}

# Installs the compiler, CMake, Python and the libraries.
install_toolchain() {
  local names
  mapfile -t names <"$root/scripts/apt-packages.txt"
  apt_install "${names[@]}"
  [[ $packages != conda ]] || conda_toolchain "$build/conda-env"
}

# pip_install FOLDER ARGUMENTS...: installs into the environment in FOLDER.
pip_install() {
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore "${@:2}" >&2
}

# python_environment FOLDER REQUIREMENTS [CONDA SPECS...]: makes FOLDER, unless it is up to date.
python_environment() {
  local folder=$1 requirements=$2
  shift 2
  cmp -s "$requirements" "$folder/requirements.txt" && return
  rm -rf "$folder"
  if (($# > 0)) && [[ -n $conda ]]; then
    conda_environment "$folder" pip "$@"
  else
    apt_install python3-venv
    require_programs python3
    python3 -m venv "$folder" >&2
  fi
  say "installing $(grep -v '^#' "$requirements" | paste -sd ' ') into $folder"
  pip_install "$folder" -r "$requirements"
  cp "$requirements" "$folder/requirements.txt"
}

package_environment() {
  install_toolchain
  apt_install python3-dev
  python_environment "$build/python-env" "$root/requirements-dev.txt"
}

peers_environment() {
  local folder=$build/peers-env requirements=$root/experiments/benchmarks/peers/requirements.txt
  # From conda-forge, torch is its CPU build, which is gigabytes smaller.
  python_environment "$folder" "$requirements" \
    python=3.13 numpy "pytorch-cpu=$(sed -n 's/^torch==//p' "$requirements")"
  pip_install "$folder" --no-deps torchrec==1.9.2
  # The last torchdata with DataLoader2 has no wheel for newer Pythons. Only its S3 client is compiled.
  [[ -d $folder/torchdata ]] || pip_install "$folder" --no-deps --python-version 3.12 \
    --only-binary=:all: --target "$folder/torchdata" torchdata==0.9.0
  rm -f "$folder/torchdata/torchdata/_torchdata.so"
}

# The linters' findings depend on their versions, which are those of Debian 12.
install_linters() {
  if on_debian_12; then apt_install clang-format clang-tidy-22 git libomp-22-dev shellcheck; fi
  require_programs clang-format git run-clang-tidy-22 shellcheck
}

# Debian has no actionlint, so without conda it is left to the user.
install_actionlint() {
  if [[ -n $conda ]]; then
    conda_environment "$build/actionlint-env" actionlint=1.7
    PATH=$build/actionlint-env/bin:$PATH
  fi
}
