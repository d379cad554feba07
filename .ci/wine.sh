# shellcheck shell=bash
# Sets up cargo to build for Windows, and to run what it builds under wine. Source it from the workspace's root.
source .ci/conda.sh

WINDOWS=x86_64-pc-windows-gnu
wine=/usr/lib/wine/wine64
gcc=x86_64-w64-mingw32-gcc
if [[ ! -x $wine ]] || ! command -v $gcc >/dev/null; then
  .ci/apt wine64 gcc-mingw-w64-x86-64-win32
fi
use_cross_rust

# conda-forge has no std for this target, so cargo builds it. That leaves out the two start-up objects.
export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_unwind,test CARGO_BUILD_TARGET=$WINDOWS
libs=$(rustc --print target-libdir --target $WINDOWS)
mkdir -p "$libs"
for name in rsbegin rsend; do
  [[ -f $libs/$name.o ]] || rustc --target $WINDOWS --emit obj -o "$libs/$name.o" \
    "$(rustc --print sysroot)/lib/rustlib/src/rust/library/rtstartup/$name.rs"
done

export WINEPREFIX=$tools/wine WINEDEBUG=-all WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=$wine
[[ -d $WINEPREFIX ]] || $wine wineboot --init

# std takes its random numbers from a library that wine 8 lacks.
primitives=$WINEPREFIX/drive_c/windows/system32/bcryptprimitives.dll
[[ -f $primitives ]] || $gcc -shared -x c - -o "$primitives" -ladvapi32 <<'C'
#include <windows.h>
#include <ntsecapi.h>
__declspec(dllexport) BOOL WINAPI ProcessPrng(PBYTE bytes, SIZE_T count) { return RtlGenRandom(bytes, count); }
C
