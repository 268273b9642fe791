#!/bin/bash
# enter COMMAND...: run it with this environment on the host's own disk. The word {python} stands for its Python.
# enter --leave: remove every environment that no process on this host uses any more. Version 1.
#
# Each user of an environment holds a shared lock on handle 9, so nothing is removed from under a job, and what a
# killed one has left goes at the next start.
here=${0%/*} places=/tmp/rayrig-packages-$UID
name=${here##*/}
fail() { echo "rayrig: error: $HOSTNAME: $1" >&2; exit 125; }
unmount() { fusermount3 -uz "$1" || fusermount -uz "$1"; } 2>/dev/null

sweep() {
    for lock in "$places"/*.use; do
        (
            flock -xn 8 || exit
            for place in "${lock%.use}"-*; do unmount "$place" && rmdir "$place" || rm -rf "$place"; done
        ) 8>>"$lock"
    done 2>/dev/null
}

if [[ $1 == --leave ]]; then
    flock -u 9
    sweep
    exit 0
fi

mkdir -m 700 "$places" 2>/dev/null
[[ -O $places && ! -L $places ]] || fail "$places is not a folder of yours"
exec 9>>"$places/$name.use" 8>>"$places/$name.make"
flock -s -w 3600 9 && flock -w 3600 8 || fail "cannot lock $places/$name.use"

# A mount ends with the job that has made it, so no other job may use it.
place=$places/$name-mounted${SLURM_JOB_ID:-${PBS_JOBID:-${JOB_ID-}}}
if [[ ! -e $place/pyvenv.cfg && -e $here/packages.squashfs && -w /dev/fuse ]] && type -P squashfuse >/dev/null; then
    unmount "$place"
    mkdir -p "$place"
    # It must outlive the signal that ends the job, since that job's last steps still read from it.
    (trap '' TERM INT HUP && squashfuse "$here/packages.squashfs" "$place") </dev/null &>/dev/null 8>&- 9>&-
fi
if [[ ! -e $place/pyvenv.cfg ]] && place=$places/$name-unpacked && [[ ! -e $place/pyvenv.cfg ]]; then
    sweep
    rm -rf "$place" "$place.part"
    if [[ -e $here/packages.squashfs ]]; then
        unsquashfs -no-progress -no-xattrs -d "$place.part" "$here/packages.squashfs" >/dev/null
    else
        mkdir "$place.part" && tar -xf "$here/packages.tar" -C "$place.part"
    fi </dev/null && mv "$place.part" "$place" || {
        rm -rf "$place.part"
        fail "cannot unpack the environment $here into $places"
    }
fi
exec 8>&-

activate() { # in a function, since a package's script may use the same names as we do
    local place script
    for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script"; done </dev/null >&2
}
[[ ! -d $place/conda ]] || { export CONDA_PREFIX=$place/conda PATH=$place/conda/bin:$PATH && activate; }
export PATH=$place/bin:$PATH _RAYRIG_ENTERED=$0 _RAYRIG_PROJECT=${_RAYRIG_PROJECT:-$PWD}
unset PYTHONHOME
for word; do
    shift
    [[ $word != "{python}" ]] || word=$place/bin/python
    set -- "$@" "$word"
done
exec "$@"
