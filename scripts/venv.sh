# Sourced by the other scripts, which set $root to the checkout first.
# shellcheck shell=sh disable=SC2154

venv=$root/.venv
python=${PYTHON:-python3}

fail() {
    printf '%s\n' "$1" >&2
    exit 1
}

# make_venv FOLDER: leaves a working environment alone, and replaces a half-made one.
make_venv() {
    "$1/bin/python" -m pip --version >/dev/null 2>&1 && return
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
        fail "Refetch needs Python 3.11 or later, and '$python' is older or missing. Install one, and name it if need be: PYTHON=python3.12 $0"
    "$python" -c 'import ensurepip, venv' 2>/dev/null ||
        fail "'$python' cannot make virtual environments. On Debian or Ubuntu: apt-get install python3-venv"
    "$python" -m venv --clear "$1" >&2
}

# install_project [EXTRAS]: installs the relay and the client into .venv, editable and at the pinned versions.
install_project() {
    stamp=$venv/.installed${1:+-$1}
    # The path counts too: an editable install points at the folder that it was made in.
    wanted="$(cat "$root/pyproject.toml" "$root/client/pyproject.toml" "$root/constraints.txt" | cksum) $root"
    [ -x "$venv/bin/python" ] && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
    make_venv "$venv"
    printf 'Installing dependencies into %s\n' "$venv" >&2
    (cd "$root" && "$venv/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint constraints.txt --editable ".${1:+[$1]}" --editable ./client >&2) ||
        fail "pip could not install the dependencies, for the reason above. Once that is fixed, run $0 again."
    # Written last, so that an interrupted install is repeated.
    printf '%s\n' "$wanted" >"$stamp"
}

# install_client_js: installs the TypeScript client's tools, at the locked versions. Without Node.js 20 it does nothing.
install_client_js() {
    command -v npm >/dev/null && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)' 2>/dev/null || return 0
    stamp=$root/client-js/node_modules/.installed
    wanted=$(cksum <"$root/client-js/package-lock.json")
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
    printf 'Installing dependencies into %s\n' "$root/client-js/node_modules" >&2
    (cd "$root/client-js" && npm ci --include=dev --ignore-scripts --no-audit --no-fund --loglevel=error >&2) ||
        fail "npm could not install the dependencies, for the reason above. Once that is fixed, run $0 again."
    printf '%s\n' "$wanted" >"$stamp"
}
