#!/usr/bin/env bash
# Compiles here, then runs the program in Intel's pinned stack: Python 3.10 and the `lava` extra.
# That stack is several gigabytes, so its environment is kept between runs.
set -euo pipefail
checkout="$(cd "$(dirname "$0")/.." && pwd)"
current="$checkout/.venv/bin"
pinned="${PINNED_VENV:-$checkout/build/pinned}/bin"
model="${MODEL:-streamnet-modelnet40}"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$checkout" clone
[ -x "$pinned/pip" ] || "${PYTHON310:-python3.10}" -m venv "$(dirname "$pinned")"
"$pinned/pip" install --quiet "./clone[lava]"
"$pinned/pip" check
"$pinned/pip" list 2> /dev/null | grep -E '^(lava-..|numpy|torch) '

"$current/python" clone/examples/write_shapes.py shapes chair table
"$current/p2s-compile" "$model" -o model.p2s --json > /dev/null
"$current/p2s" run model.p2s shapes | cut -d '(' -f 1 > wanted.txt
for backend in fast lava; do
    "$pinned/p2s" run model.p2s shapes --backend "$backend" | cut -d '(' -f 1 | diff wanted.txt -
done
"$pinned/p2s" verify model.p2s shapes
"$pinned/p2s" profile model.p2s shapes --json > /dev/null

# Compiling needs a newer torch than Intel's, and must say so.
if "$pinned/p2s-compile" "$model" 2> error.txt; then
    exit 1
fi
grep -q '^error: .*bring the .p2s file' error.txt
echo "ok: $(tr '\n' ' ' < wanted.txt)"
