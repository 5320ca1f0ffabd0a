# Sourced by the scripts beside it.

# Each argument is PACKAGE[,PACKAGE...]:PROGRAM. Installs the packages of each missing program.
need_debian_packages() {
    local wanted missing=() as_root=()
    for wanted in "$@"; do
        if ! PATH="$PATH:/usr/sbin" command -v "${wanted##*:}" >/dev/null; then
            IFS=, read -ra wanted <<<"${wanted%:*}"
            missing+=("${wanted[@]}")
        fi
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo --non-interactive)
    if ! "${as_root[@]}" apt-get update --quiet=2 ||
        ! "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install --yes --quiet=2 --no-install-recommends "${missing[@]}"; then
        echo "Install these Debian packages, then run this again: ${missing[*]}" >&2
        exit 1
    fi
}

# FOLDER, then arguments for pip. Does nothing if the same was installed there before.
make_environment() {
    local folder=$1 python=${PYTHON:-python3} recipe
    shift
    recipe=$(echo "$PWD $*" | cat - pyproject.toml constraints.txt | sha256sum)
    [[ $(cat "$folder/recipe" 2>/dev/null) != "$recipe" ]] || return 0
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "Python 3.11 or later is needed. If $python is not the one, set PYTHON." >&2
        exit 1
    fi
    echo "Installing into $folder."
    "$python" -m venv "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check --constraint constraints.txt "$@"
    echo "$recipe" >"$folder/recipe"
}
