#!/usr/bin/env bash
# Installs a wheel, and then the git repository, into new environments outside the checkout.
# Each must compile the bundled model and classify a file, and say how to get Lava.
set -euo pipefail
checkout="$(cd "$(dirname "$0")/.." && pwd)"
scratch="$(mktemp -d)"
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

git clone --quiet "$checkout" clone
"$checkout/.venv/bin/python" -m build --wheel --outdir wheel clone > /dev/null

for source in wheel/*.whl "git+file://$checkout"; do
    "${PYTHON:-python3}" -m venv --clear env
    env/bin/pip install --quiet -c clone/constraints.txt "$source"
    env/bin/python clone/examples/write_shapes.py shapes chair
    env/bin/p2s-compile streamnet-modelnet40 --target loihi2 -o model.p2s --json > /dev/null
    env/bin/p2s run model.p2s shapes/chair.ply --json | grep -q '"label": "chair"'
    if env/bin/p2s run model.p2s shapes/chair.ply --backend lava 2> error.txt; then
        exit 1
    fi
    grep -q "pip install .*lava-nc" error.txt
    echo "ok: $source"
done
