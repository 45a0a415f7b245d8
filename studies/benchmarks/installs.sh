#!/bin/sh
# Installs a wheel, and then the committed checkout through git, outside the checkout. Each must run
# a program and a river in a plain environment, and the fin beside conda's DOLFINx.
set -eu
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$root/studies" studies
git clone -q "$root" clone
"${PYTHON:-python3.14}" -m venv plain
"$(command -v micromamba || command -v mamba || command -v conda)" env create -qy -p "$scratch/conda" -f clone/environment.yml >/dev/null
plain/bin/pip wheel -q --no-deps -w wheels ./clone

for source in wheels/*.whl "git+file://$root"; do
    for environment in plain conda; do
        "$environment/bin/python" -m pip uninstall -qy retrodict 2>/dev/null
        "$environment/bin/python" -m pip install -q --no-compile "$source"
    done
    plain/bin/python studies/own_executable.py --quick --out out
    plain/bin/python studies/river.py --quick --out out
    PATH="$scratch/conda/bin:$PATH" python studies/thermal_fin.py --quick --out out
    echo "Passed: $source"
done
