# shellcheck shell=sh disable=SC2154
# What the shell scripts here share. They set $top, the checkout, and then source this file.
# Each function installs only what is missing, and says so first. Only the apt path has been tested.

say() { printf '%s\n' "$*" >&2; }
die() { say "error: $*"; exit 2; }
have() { command -v "$1" >/dev/null 2>&1; }
on_macos() { [ "$(uname -s)" = Darwin ]; }

# System packages

as_root() {
    if [ "$(id -u)" = 0 ]; then
        "$@"
    elif have sudo; then
        sudo "$@"
    else
        die "This needs root, and there is no sudo. Have root install the packages above, then run this again."
    fi
}

is_installed() {
    case $1 in
        bubblewrap) have bwrap ;;
        busybox) have busybox && ! ldd "$(command -v busybox)" >/dev/null 2>&1 ;; # a static one
        chromium) have chromium || have chromium-browser || have google-chrome ;;
        maven) have mvn && have javac ;;
        postgresql) have initdb || ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 ;;
        procps) have ps ;;
        python) python3 -c 'import ensurepip, venv' 2>/dev/null ;;
        ripgrep) have rg ;;
        util-linux) have setpriv && have unshare ;;
        *) have "$1" ;;
    esac
}

package_manager() {
    for manager in apt-get dnf pacman brew; do
        if have $manager; then echo $manager && return; fi
    done
}

package_name() {
    case $1:$2 in
        apt-get:python) echo python3 python3-venv ;;
        apt-get:busybox) echo busybox-static ;;
        apt-get:maven) echo maven default-jdk-headless ;;
        dnf:postgresql) echo postgresql-server ;;
        dnf:python) echo python3 ;;
        dnf:procps | pacman:procps) echo procps-ng ;;
        brew:chromium) if on_macos; then echo homebrew/cask/chromium; else echo chromium; fi ;;
        *) echo "$2" ;;
    esac
}

need_packages() {
    manager=$(package_manager)
    missing=
    for package; do
        is_installed "$package" || missing="$missing $(package_name "$manager" "$package")"
    done
    [ -n "$missing" ] || return 0
    [ -n "$manager" ] || die "There is no apt, dnf, pacman or Homebrew here. Install these, then run this again:$missing"
    say "Installing with $manager:$missing"
    [ "$manager" = apt-get ] || say "(This script has been tested with apt only.)"
    # shellcheck disable=SC2086
    case $manager in
        apt-get)
            as_root apt-get update -qq || say "Some package lists could not be refreshed; going on with the others."
            as_root env DEBIAN_FRONTEND=noninteractive \
                apt-get install -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 $missing
            ;;
        dnf) as_root dnf install -y $missing ;;
        pacman) as_root pacman -S --needed --noconfirm $missing || as_root pacman -Sy --needed --noconfirm $missing ;;
        brew) brew install $missing ;;
    esac
}

# Python, in .venv

# Sets $uv: the machine's, else one that pip installs into .tools/uv.
need_uv() {
    for uv in "$top/.tools/uv/bin/uv" uv; do
        if "$uv" --version >/dev/null 2>&1; then return; fi
    done
    need_packages python
    say "Installing uv into .tools/uv"
    python3 -m venv --clear "$top/.tools/uv"
    "$top/.tools/uv/bin/python" -m pip install --quiet --disable-pip-version-check uv
    uv=$top/.tools/uv/bin/uv
}

# Whether .venv was made for a checkout elsewhere. Its scripts then start that one's Python, or none.
venv_has_moved() {
    [ -f "$top/.venv/bin/activate" ] || return 1
    # shellcheck disable=SC1091,SC3013
    ! (set +eu && . "$top/.venv/bin/activate" && [ "$VIRTUAL_ENV" -ef "$top/.venv" ])
}

remove_moved_venv() {
    venv_has_moved || return 0
    say "Removing .venv, which was made before this checkout was moved or copied"
    rm -rf "$top/.venv"
}

# `need_python constraint` installs what fleet needs; `need_python requirement` all that requirements.txt pins.
need_python() {
    remove_moved_venv
    wanted=$(cat "$top/pyproject.toml" "$top/requirements.txt" | cksum)
    stamp=$top/.venv/installed-$1
    if ! "$top/.venv/bin/python" -c '' 2>/dev/null; then
        need_uv
        say "Making a virtual environment in .venv"
        rm -rf "$top/.venv"
        # A distribution's Python is built with optimisations, and one from pyenv is not: fleet runs a tenth faster.
        python='>=3.11'
        if ! on_macos && /usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            python=/usr/bin/python3
        fi
        "$uv" venv --quiet --no-project --python "$python" "$top/.venv"
    elif [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ]; then
        return
    fi
    need_uv
    say "Installing fleet and its Python packages into .venv, at the versions in requirements.txt"
    (cd "$top" && "$uv" pip install --quiet --python .venv "--$1" requirements.txt --editable .)
    echo "$wanted" >"$stamp"
}

# mini-swe-agent, in a virtual environment of its own. A job cannot write there, so a first import leaves the bytecode.
need_mini() {
    venv=$top/.tools/mini
    if cmp -s "$top/scripts/mini-requirements.txt" "$venv/installed" && "$venv/bin/python" -c '' 2>/dev/null; then return; fi
    need_uv
    say "Installing mini-swe-agent into .tools/mini"
    rm -rf "$venv"
    "$uv" venv --quiet --no-project --relocatable --python "$top/.venv/bin/python" "$venv"
    "$uv" pip sync --quiet --python "$venv" "$top/scripts/mini-requirements.txt"
    "$top/scripts/offline" env LITELLM_LOCAL_MODEL_COST_MAP=True \
        "$venv/bin/python" -c 'import minisweagent.run.mini, minisweagent.models.litellm_model' >/dev/null
    cp "$top/scripts/mini-requirements.txt" "$venv/installed"
}

# Programs from conda-forge, each in a folder of .tools

# `install_tool NAME PACKAGE VERSION` installs into .tools/NAME. Without micromamba, Homebrew's NAME will do.
install_tool() {
    rm -rf "$top/.tools/$1"
    if have micromamba; then
        say "Installing conda-forge's $2 into .tools/$1, with micromamba"
        micromamba create --quiet --yes --prefix "$top/.tools/$1" --override-channels --channel conda-forge "$2=$3"
    elif have brew; then
        say "Installing with brew: $1"
        brew install "$1"
    else
        need_uv
        say "Installing conda-forge's $2 into .tools/$1, with py-rattler"
        "$uv" run --quiet --no-project --isolated --with py-rattler==0.30.0 \
            python "$top/scripts/conda_install.py" "$top/.tools/$1" "$2 $3.*"
    fi
    hash -r
}

# The machine's own would not be on the tests' PATH, unless it is Homebrew's.
need_actionlint() {
    if "$top/.tools/actionlint/bin/actionlint" -version >/dev/null 2>&1; then return; fi
    if have brew && brew list actionlint >/dev/null 2>&1; then return; fi
    install_tool actionlint actionlint 1.7.12
}

# Debian 12's is too old. It stays off the tests' PATH: they call it with settings and storage of their own.
need_podman() {
    "$top/.tools/podman/bin/conmon" --version >/dev/null 2>&1 || install_tool podman podman 5.8
}

# Node, in .tools/node unless the machine's will do, and npm packages, in .tools/npm

node_will_do() {
    have npm && node -e '
        const [major, minor] = process.versions.node.split(".").map(Number);
        process.exit(major > 22 || (major === 22 && minor >= 19) ? 0 : 1)' 2>/dev/null
}

need_node() {
    PATH=$top/.tools/node/bin:$PATH
    if node_will_do; then return; fi
    install_tool node nodejs 24
    node_will_do || die "Node 22.19 or later, with npm, is still not on PATH. Install it, then run this again."
}

# The lines of scripts/npm-packages.txt that hold $1.
pinned() { grep -v '^#' "$top/scripts/npm-packages.txt" | grep -F -- "$1"; }

# Takes a folder of .tools, then NAME@VERSION words. Install scripts may start the program that they install, so they
# run offline.
need_npm_packages() {
    need_node
    folder=.tools/$1
    prefix=$top/$folder
    shift
    missing=
    for pin; do
        if [ -e "$prefix/unfinished" ] ||
            ! grep -qsF "\"version\": \"${pin##*@}\"" "$prefix/node_modules/${pin%@*}/package.json"; then
            missing="$missing $pin"
        fi
    done
    [ -n "$missing" ] || return 0
    say "Installing into $folder:$missing"
    mkdir -p "$prefix"
    : >"$prefix/unfinished"
    remove_moved_venv # scripts/offline refuses one
    # shellcheck disable=SC2086
    npm install --prefix "$prefix" --save-exact --ignore-scripts --no-audit --no-fund --no-update-notifier \
        --loglevel error $missing >&2
    # shellcheck disable=SC2086
    "$top/scripts/offline" npm rebuild --prefix "$prefix" --offline --loglevel error $missing >&2
    rm "$prefix/unfinished"
}

# What any fleet needs.
need_runtime() {
    if on_macos; then
        say "fleet has not been tested on macOS."
        have brew || PATH=$PATH:/opt/homebrew/bin:/usr/local/bin
        have brew || die "Install Homebrew, which also brings git and Python, then run this again."
        need_packages tmux git
        need_npm_packages npm "$(pinned sandbox-runtime)"
    else
        need_packages tmux git bubblewrap
    fi
}
