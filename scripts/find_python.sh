#!/bin/sh
# Print the path of a Python interpreter of version $1 (for example 3.14), or nothing.
version=$1

for candidate in "python$version" python3 python \
  "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python \
  "$(uv python find --no-project --system --offline "$version" 2>/dev/null)"; do
  # A pyenv shim exists even if its version is not installed, so each candidate is run.
  if "$candidate" --version 2>/dev/null | grep -q "^Python $version\."; then
    exec "$candidate" -c 'import sys; print(sys.executable)'
  fi
done
