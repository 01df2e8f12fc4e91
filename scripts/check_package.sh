#!/usr/bin/env bash
# Usage: check_package.sh wheel|all PYTHON...
# Install the wheel outside the checkout with each interpreter, and train from another folder. `all`
# does the same for the source distribution and the git repository, and resolves other platforms.
set -euo pipefail
extent=$1
shift
uv=${UV:-uv}
repository=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export JAX_COMPILATION_CACHE_DIR=$work/cache

"$uv" build -q --out-dir "$work/dist"
cd "$work"
for python in "$@"; do
  "$uv" venv -q --clear -p "$python" env
  sources=(dist/*.whl)
  if [ "$extent" = all ] && [ "$python" = "$1" ]; then
    sources+=(dist/*.tar.gz "git+file://$repository")
  fi
  for source in "${sources[@]}"; do
    echo "$(env/bin/python -V): $source"
    "$uv" pip install -q -p env --reinstall-package rlkit-jax "$source"
    rm -rf run
    env/bin/rlkit train a2c CartPole-v1 --steps 2000 --episodes 2 --out run
  done
  env/bin/python - <<'PYTHON'
import importlib.resources, importlib.util
assert importlib.resources.files("rlkit").joinpath("py.typed").is_file()
heavy = "torch tensorflow matplotlib pandas mujoco pygame tensorboardX imageio ale_py".split()
found = [name for name in heavy if importlib.util.find_spec(name)]
assert not found, f"the base install brought {found}"
PYTHON
done

[ "$extent" = all ] || exit 0
for platform in aarch64-apple-darwin x86_64-pc-windows-msvc; do
  for version in 3.11 3.14; do
    echo "resolving wheels for $platform on Python $version"
    MACOSX_DEPLOYMENT_TARGET=14.0 "$uv" pip compile -q -p env/bin/python --only-binary :all: \
      --python-platform $platform --python-version $version "$repository/pyproject.toml" >/dev/null
  done
done
