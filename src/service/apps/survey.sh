#!/bin/bash
# Says what its account has, in lines of a word, a tab and a value. It runs in the login environment.
# WANTED holds programs, and FOLDERS the site's folders of software, one a line.

say() { printf 'found %s\t%s\n' "$@"; }
mapfile -t wanted < <(printf %s "${WANTED:-}")
mapfile -t folders < <(printf %s "${FOLDERS:-}")

for id in $(id -G "$USER"); do say group "$(getent group "$id" | cut -d: -f1)"; done
for program in apptainer singularity "${wanted[@]}"; do
    type -P "$program" >/dev/null && say program "$program"
done

listed() {
    local root
    cat ~/.conda/environments.txt
    for root in ~/{.conda,miniconda3,anaconda3,miniforge3,mambaforge,micromamba} "${CONDA_EXE%/*/*}" "${MAMBA_ROOT_PREFIX:-}"; do
        [[ $root ]] && printf '%s\n' "$root" "$root"/envs/*
    done
    for root in ~/.local/share/virtualenvs ~/.pyenv/versions "${WORKON_HOME:-}" "${CONDA_ENVS_PATH:-}"; do
        [[ $root ]] && printf '%s\n' "$root"/*
    done
}

# Breadth first, so that a large home loses only what lies deepest. Unbuffered, since it may be killed.
searched() {
    for depth in 2 3; do
        timeout 2 stdbuf -oL find -H ~ "${folders[@]}" -maxdepth $depth -name .cache -prune -o \
            \( -name pyvenv.cfg -o -name conda-meta \) -printf '%h\n' -o -name '*.sif' -print
    done
}

# What is only listed comes last, since it may be on a file system that hangs.
declare -A seen
{ searched | sort -u; listed | sort -u; } 2>/dev/null | while IFS= read -r path; do
    [[ ! $path || ${seen[$path]} ]] && continue
    seen[$path]=yes
    if [[ -d $path/conda-meta ]]; then
        say conda "$path"
    elif [[ -f $path/pyvenv.cfg && -r $path/bin/activate ]]; then
        say venv "$path"
    else
        [[ $path == *.sif && -r $path ]] && say image "$path"
        continue
    fi
    for program in "${wanted[@]}"; do
        [[ -x $path/bin/$program ]] && say within "$program"$'\t'"$path"
    done
done
exit 0
