#!/usr/bin/env bash
# pack.sh BUILD ENVIRONMENT FOLDER: copies the command, the C++ tests and the C++ benchmarks into FOLDER, with every
# library that they need but the drivers. FOLDER/run then works on a machine that has nothing installed.
set -euo pipefail
build=$1 environment=$2 folder=$3

rm -rf "$folder"
mkdir -p "$folder/bin" "$folder/lib/tests"
cp "$build"/bin/{ferrule,ferrule_test,ferrule_host_test,ferrule-bench,ferrule-bench-overheads} "$folder/bin"
cp -rL "$build"/lib/ferrule "$build"/lib/libferrule*.so "$build"/lib/libtiny.so "$folder/lib"
cp "$build"/lib/tests/*.so "$folder/lib/tests"
find "$folder" -type f -exec ldd {} + | awk -v from="$environment/" 'index($3, from) == 1 { print $3 }' |
  xargs realpath -s | sort -u | xargs cp -L -t "$folder/lib"
find "$folder" -type f -exec "$("$environment/bin/gcc" -print-prog-name=strip)" --strip-unneeded {} +
gzip "$folder/lib/ferrule/libonnxruntime.so.1" # It is half of the folder.

cat >"$folder/run" <<'END'
#!/bin/sh
# Runs the tests and then the benchmarks on each device of this machine.
here=$(cd "$(dirname "$0")" && pwd)
export LD_LIBRARY_PATH="$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
runtime=$here/lib/ferrule/libonnxruntime.so.1
[ -f "$runtime" ] || gunzip "$runtime.gz"
status=0
for tests in ferrule_test ferrule_host_test; do "$here/bin/$tests" "$@" || status=1; done
"$here/bin/ferrule-bench" && "$here/bin/ferrule-bench-overheads" && exit $status
END
chmod +x "$folder/run"
du -sh "$folder"
