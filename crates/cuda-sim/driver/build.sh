#!/usr/bin/env bash
# Usage: build.sh KERNEL_FOLDER
#
# Builds the simulated driver, and each NAME.cu of the folder for the CPU. Prints the folder that
# holds libcuda.so, then the library of each module, one a line. Results are cached by content.
set -euo pipefail
shopt -s nullglob
export LC_ALL=C

fail() {
  echo "cuda-sim: $*" >&2
  exit 1
}

kernels=$(realpath -m "${1:?usage: build.sh KERNEL_FOLDER}")
driver=$(dirname "$(realpath "$0")")
cache=$(cd "$driver/../../.." && realpath -m "${CARGO_TARGET_DIR:-target}/cuda-sim")

read -ra cxx <<<"${CXX:-$(command -v g++ || echo c++)}"
compiler=$("${cxx[@]}" --version) || fail "cannot run ${cxx[*]}; install g++ or set CXX"
[[ $compiler != *clang* ]] || fail "needs GCC, but ${cxx[*]} is Clang; set CXX to g++"
machine=$("${cxx[@]}" -dumpmachine)

common_flags=(-std=c++20 -fPIC -fvisibility=hidden -Wall)
# Fibers change stacks behind the back of a hardware shadow stack, so they must not ask for one.
driver_flags=(-O2 -Wextra -fcf-protection=none)
kernel_flags=(
  -O1 -fno-strict-aliasing -fno-math-errno -ffp-contract=off -Wno-unknown-pragmas
  # Some releases of addr2line name the wrong file for DWARF 5.
  -gdwarf-4 -g1
  # Without this, libraries with a template of the same name would share its __shared__ arrays.
  -fno-gnu-unique
  -fsanitize=thread,bounds-strict,alignment -fno-sanitize-recover=bounds-strict,alignment
  --param=tsan-instrument-func-entry-exit=0 --param=tsan-distinguish-volatile=1 -fno-plt
)
if [[ $machine == x86_64* ]] && grep -qw fma /proc/cpuinfo; then
  kernel_flags+=(-mfma)
fi

# A digest of the compiler, its flags and the files given.
fingerprint() {
  { echo "$compiler $machine ${kernel_flags[*]}" && cat "$0" "$@"; } | sha256sum | cut -c1-16
}

# build_once FOLDER COMMAND...: unless FOLDER exists, has COMMAND fill $staging and renames that.
build_once() {
  [[ ! -d $1 ]] || return 0
  mkdir -p "$cache"
  (
    flock 9
    [[ ! -d $1 ]] || exit 0
    staging=$(mktemp -d "$cache/staging.XXXXXX")
    trap 'rm -rf "$staging"' EXIT
    "${@:2}" >&2
    mv -T "$staging" "$1"
  ) 9>"$cache/lock"
}

build_driver() {
  # One translation unit parses the standard headers once, and lets the access checks inline.
  printf '#include "%s"\n' "$driver"/*.cpp >"$staging/driver.cpp"
  "${cxx[@]}" "${common_flags[@]}" "${driver_flags[@]}" -shared "$staging/driver.cpp" \
    -Wl,-soname,libcuda.so,-Bsymbolic,-z,nodelete,-z,now -pthread -ldl -o "$staging/libcuda.so"
  # The driver's other name: an empty library whose lookups fall through to the first.
  "${cxx[@]}" -shared -x c++ /dev/null -L"$staging" -Wl,--no-as-needed -lcuda \
    -Wl,-soname,libcuda.so.1,-rpath,\$ORIGIN -o "$staging/libcuda.so.1"
}

build_module() {
  {
    printf '#include "%s"\n' "$driver/kernel/prelude.h" "$1"
    echo 'SIM_MODULE('
    sed -n 's/.*\.entry \([A-Za-z0-9_]*\)(.*/  SIM_KERNEL(\1),/p' "${1%.cu}.ptx"
    echo ')'
  } >"$staging/module.cpp"
  "${cxx[@]}" "${common_flags[@]}" "${kernel_flags[@]}" -c "$staging/module.cpp" \
    -o "$staging/module.o"
  # Linking without -fsanitize leaves the sanitizers' hooks for the driver to supply.
  "${cxx[@]}" -shared "$staging/module.o" -L"$library" -lcuda -Wl,-z,defs -o "$staging/module.so"
  rm "$staging/module.o"
}

library=$cache/driver-$(fingerprint "$driver"/*.{h,cpp} "$driver/kernel/abi.h")
build_once "$library" build_driver
echo "$library"

for source in "$kernels"/*.cu; do
  [[ -f ${source%.cu}.ptx ]] || fail "$source has no PTX beside it; run scripts/ptx"
  digest=$(fingerprint "$driver"/kernel/*.h "$kernels"/*.cuh "$source" "${source%.cu}.ptx")
  module=$cache/$(basename "$source" .cu)-$digest
  build_once "$module" build_module "$source"
  echo "$module/module.so"
done
