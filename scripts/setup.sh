# shellcheck shell=bash
# Functions that install what is missing from Debian's packages. They ask for sudo only if something is missing.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
qemu_folder=${XDG_CACHE_HOME:-$HOME/.cache}/tosac-qemu
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:$qemu_folder/bin

has() { command -v "$1" >/dev/null; }

apt_get() {
  local command=(env DEBIAN_FRONTEND=noninteractive apt-get --yes --quiet --no-install-recommends "$@")
  if ((EUID == 0)); then "${command[@]}"; else sudo "${command[@]}"; fi >&2
}

# Makes sure that packages can be installed. The arguments say what is needed, for the message if they cannot.
prepare_apt() {
  [[ -z ${apt_is_prepared:-} ]] || return 0
  if ! has apt-get || { ((EUID != 0)) && ! has sudo; }; then
    echo "error: installing needs apt-get, and root or sudo. Install these, and try again: $*" >&2
    exit 1
  fi
  apt_get update
  apt_is_prepared=1
}

# Each argument is a package, or COMMAND:PACKAGE for one that is not needed where that command exists.
need() {
  local wanted missing=()
  for wanted; do
    if [[ $wanted == *:* ]]; then
      has "${wanted%%:*}" || missing+=("${wanted#*:}")
    elif [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$wanted" 2>/dev/null) != installed ]]; then
      missing+=("$wanted")
    fi
  done
  ((${#missing[@]})) || return 0
  mapfile -t missing < <(printf '%s\n' "${missing[@]}" | sort --unique)
  echo "Installing ${missing[*]}" >&2
  prepare_apt "${missing[@]}"
  apt_get install "${missing[@]}"
}

is_recent_rust() {
  [[ $1 == [0-9]* ]] && printf '%s\n' "$oldest_rust" "$1" | sort --check=quiet --version-sort
}

need_rust() {
  local oldest_rust package
  oldest_rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$repository/Cargo.toml")
  is_recent_rust "$(cargo --version 2>/dev/null | cut -d ' ' -f 2)" && return 0
  if ! has rustup; then
    prepare_apt "Rust $oldest_rust or later"
    # A stable Debian keeps a recent Rust under a second name.
    for package in cargo cargo-web; do
      if is_recent_rust "$(LC_ALL=C apt-cache policy $package | sed -n 's/ *Candidate: //p')"; then
        apt_get install $package ca-certificates
        return 0
      fi
    done
    apt_get install rustup ca-certificates
  fi
  # The user's default toolchain stays as it is.
  export RUSTUP_TOOLCHAIN=$oldest_rust
  cargo --version &>/dev/null || rustup toolchain install "$oldest_rust" --no-self-update >&2
}

need_build_tools() {
  need cc:build-essential
  need_rust
}

# need_python_environment FOLDER REQUIREMENTS
need_python_environment() {
  need python3:python3
  python3 -c 'import ensurepip' 2>/dev/null || need python3-venv
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$2"
}

# Sets TOSAC to the release binary, built if it is out of date, unless that variable already names a program.
need_tosac() {
  [[ -z ${TOSAC:-} ]] || return 0
  need_build_tools
  (cd "$repository" && cargo build --release --locked)
  export TOSAC=${CARGO_TARGET_DIR:-$repository/target}/release/tosac
}

# write_kit_models FOLDER writes the GPU kit's models, without their weights.
write_kit_models() {
  local packing=$repository/benchmarks/gpu_kit/packing tools=$repository/target/gpu-kit-tools
  need_python_environment "$tools" "$packing/requirements.txt"
  "$tools/bin/python" "$packing/write_models.py" "$1"
}

# unpack_debian FOLDER SUITE PACKAGE... makes a folder with packages of any Debian release, and all that they depend on.
# Nothing is installed, and apt's own lists stay as they are.
unpack_debian() (
  folder=$1 suite=$2
  shift 2
  [[ ! -d $folder ]] || return 0
  echo "Unpacking $* from Debian $suite into $folder" >&2
  mkdir -p "$(dirname "$folder")"
  work=$(mktemp --directory "$folder.XXXXXX")
  trap 'rm -r "$work"' EXIT
  mkdir -p "$work"/{lists,archives}/partial
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | awk '/debian/ && !/security/ && !seen++')
  : "${mirror:?apt has no source of Debian packages}"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$work/sources.list"
  cat >"$work/apt.conf" <<END
Dir::Etc { SourceList "$work/sources.list"; SourceParts /dev/null; Preferences /dev/null; PreferencesParts /dev/null; };
Dir::State { Lists "$work/lists"; Status /dev/null; };
Dir::Cache "$work";
APT::Sandbox::User "$(id --user --name)";
Acquire::Retries 3;
#clear APT::Update;
#clear Acquire::IndexTargets::deb::DEP-11;
END
  apt-get --config-file "$work/apt.conf" -qq --error-on=any update >&2
  apt-get --config-file "$work/apt.conf" -qq --no-install-recommends --download-only install "$@" >&2
  for package in "$work"/archives/*.deb; do dpkg --extract "$package" "$work/root"; done
  mv --no-target-directory "$work/root" "$folder"
)

# QEMU is unpacked, not installed, since apt would remove any parts of another version that the machine has.
need_cortex_m_tools() {
  need arm-none-eabi-gcc:gcc-arm-none-eabi
  has qemu-system-arm && return 0
  prepare_apt qemu-system-arm
  mkdir -p "$qemu_folder/bin"
  (
    cd "$qemu_folder" || exit
    LC_ALL=C apt-get install --simulate --no-install-recommends qemu-system-arm | awk '$1 == "Inst" { print $2 }' |
      xargs apt-get --quiet download >&2
    for package in *.deb; do dpkg --extract "$package" . && rm "$package"; done
    printf '#!/usr/bin/env bash\nLD_LIBRARY_PATH=%q exec %q "$@"\n' \
      "$(printf '%s:' "$PWD"/{,usr/}lib/*-linux-*)$PWD/usr/lib" "$PWD/usr/bin/qemu-system-arm" >bin/qemu-system-arm
    chmod +x bin/qemu-system-arm
  )
}

# SwiftShader comes with Chromium, which has many dependencies, so only the driver's two files are unpacked.
need_swiftshader() {
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/tosac-swiftshader
  swiftshader_icd=$folder/usr/lib/chromium/vk_swiftshader_icd.json
  [[ ! -f $swiftshader_icd ]] || return 0
  prepare_apt chromium-common
  mkdir -p "$folder"
  (
    cd "$folder" || exit
    apt-get --quiet download chromium-common >&2
    dpkg --fsys-tarfile chromium-common_*.deb | tar --extract --wildcards '*vk_swiftshader*'
    rm chromium-common_*.deb
  )
}

need_test_tools() {
  need gcc:build-essential g++:build-essential make:build-essential clang:clang cmake:cmake
  need qemu-aarch64:qemu-user x86_64-w64-mingw32-gcc:gcc-mingw-w64-x86-64-win32 node:nodejs
  need wasm-ld:lld wasi-libc "libclang-rt-$(clang -dumpversion | cut -d . -f 1)-dev-wasm32"
  # Relaxed SIMD came with Clang 17.
  (($(clang -dumpversion | cut -d . -f 1) >= 17)) || need clang-19 lld-19 libclang-rt-19-dev-wasm32
  has aarch64-linux-gnu-gcc || need gcc-aarch64-linux-gnu libc6-dev-arm64-cross
  has arm-linux-gnueabihf-gcc || need gcc-arm-linux-gnueabihf libc6-dev-armhf-cross
  need_cortex_m_tools
  need libnewlib-arm-none-eabi libvulkan-dev
  # With micromamba, vulkan-env.sh installs a more recent driver and layer.
  has micromamba || need libvulkan1 mesa-vulkan-drivers vulkan-validationlayers spirv-val:spirv-tools
  need_rust
}
