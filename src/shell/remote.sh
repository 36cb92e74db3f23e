# shellcheck shell=sh
# What runs on the machine. It is the same for every call, and comes in CLOCHE_SCRIPT; $1 is a
# nonce, and $2 the job. Users' text comes on stdin, a value to a line, and stays in variables.
#
# The answer is output with marks in it: \036, the nonce, a letter, and the rest of a line.
# Names start with _c, since a command's own variables are set beside them.

_cnonce=$1
_cmark=$(printf '\036')$1

_csay() { printf '%s%s\n' "$_cmark" "$1"; }

# Reads a value into each variable that is named. A backslash starts an escape of printf's.
_ctake() {
    for _cname; do
        IFS= read -r _cvalue || exit 1
        case $_cvalue in
        *\\*) _cvalue=$(printf '%bx' "$_cvalue") && _cvalue=${_cvalue%x} ;;
        esac
        eval "$_cname=\$_cvalue"
    done
}

# shellcheck disable=SC2016
_cagain='eval "$CLOCHE_SCRIPT"'
_csetsid=$(command -v setsid)

# Commands.

_crefuse() {
    _csay "F$1"
    exit 1
}

# shellcheck disable=SC2154
_cjob_become() {
    exec 2>&4 4>&-
    _ctake _ccwd _cprogram _ccount
    while [ $((_ccount -= 1)) -ge 0 ]; do
        _ctake _cpair
        command export "${_cpair?}" 2>/dev/null
    done
    _ctake _ccount
    _cwords=
    while [ $((_ccount -= 1)) -ge 0 ]; do
        _ctake "_c$_ccount"
        _cwords="$_cwords \"\$_c$_ccount\""
    done
    eval "set -- $_cwords"
    [ -z "$_cdetached" ] || exec </dev/null
    cd -P -- "$_ccwd" 2>/dev/null || _crefuse cwd
    case $_cprogram in
    */*)
        [ -e "$_cprogram" ] || _crefuse missing
        { [ -f "$_cprogram" ] && [ -x "$_cprogram" ]; } || _crefuse denied
        ;;
    *) command -v -- "$_cprogram" >/dev/null || _crefuse missing ;;
    esac
    export CLOCHE_FOLDER="$_cfolder" CLOCHE_COMMAND="$_cnonce"
    echo $$ 2>/dev/null >"$_cfolder/$_cnonce.pid"
    unset CLOCHE_SCRIPT
    _csay "P$$"
    exec "$@"
}

# Not in the background, where a shell ignores SIGINT for good. What it says of a death is dropped.
_cjob_run() {
    exec 4>&2 2>/dev/null
    ${_csetsid:+"$_csetsid"} sh -c "$_cagain" cloche "$_cnonce" become "$_cfolder" "$_cdetached"
    _csay "X$?"
    _csay Y >&4
    rm -f "$_cfolder/$_cnonce.pid"
}

_cjob_keep() {
    echo $$ >"$_cfolder/$_cnonce.keeper"
    rm -f "$_cfolder/$_cnonce.request"
    _cdetached=yes _cjob_run
}

# The second setsid finds itself a leader, and so forks.
_cjob_detach() {
    _clog=$_cfolder/$_cnonce
    cat >"$_clog.request" || exit
    set -- sh -c "$_cagain" cloche "$_cnonce" keep "$_cfolder"
    if [ -n "$_csetsid" ]; then
        "$_csetsid" "$_csetsid" "$@" <"$_clog.request" >>"$_clog.O" 2>>"$_clog.E"
    else
        nohup "$@" <"$_clog.request" >>"$_clog.O" 2>>"$_clog.E" &
    fi
    _csay K
}

# Sends what the log $1 holds past the offset $2, and sets _csize.
# shellcheck disable=SC2154
_cpour() {
    _csize=$(stat -c %s "$_cfolder/$_cwho.$1") || _csize=$2
    [ "$_csize" -gt "$2" ] || return 0
    _csay "$1"
    tail -c +$(($2 + 1)) "$_cfolder/$_cwho.$1" | head -c $((_csize - $2))
    _cquiet=0
}

# shellcheck disable=SC2154
_cjob_follow() {
    _ctake _cwho _cout _cerr
    _cquiet=0 _calive=yes
    while [ -n "$_calive" ]; do
        if read -r _ckeeper 2>/dev/null <"$_cfolder/$_cwho.keeper"; then
            kill -0 "$_ckeeper" 2>/dev/null || _calive=
        elif [ "$_cquiet" -gt 20 ]; then
            _calive=
        fi
        _cpour O "$_cout" && _cout=$_csize
        _cpour E "$_cerr" && _cerr=$_csize
        _csay H || exit
        if [ $((_cquiet += 1)) -gt 40 ]; then sleep 1; else sleep 0.05 2>/dev/null || sleep 1; fi
    done
    _csay K
}

# Steps. Each takes up to five values, and its failure is reported with what it printed.

_cstep_settle() {
    mkdir -p -- "$3" "$1" || return
    _cfolder=${TMPDIR:-/tmp}/$2
    mkdir -m 700 -- "$_cfolder" "$_cfolder/contexts" && printf %s "$_cfolder"
}

# Twice, since a job that has just ended may be removing a file of its own.
_cstep_leave() { rm -rf -- "$_cfolder" 2>/dev/null || rm -rf -- "$_cfolder"; }

_cstep_signal() { { [ -n "$3" ] && kill "-$1" "-$2"; } 2>/dev/null || kill "-$1" "$2" 2>/dev/null || :; }

# The processes of the command with the nonce $1, or with * all of the sandbox's: those that still
# have its variable, and those that it started as. With -F, busybox would stop at the first NUL.
_cfind() {
    _ctag=CLOCHE_COMMAND=$1
    [ "$1" != '*' ] || _ctag="CLOCHE_FOLDER=.*/${_cfolder##*/}"
    # shellcheck disable=SC2086
    grep -l -s -e "$_ctag" /proc/[0-9]*/environ | cut -d / -f 3 | cat - "$_cfolder"/$1.pid 2>/dev/null | sort -u
}

# Sends them the signal $2, with their groups, and prints a dot for each that there was.
_cstep_sweep() {
    for _cpid in $(_cfind "$1"); do
        if kill "-$2" "-$_cpid" 2>/dev/null || kill "-$2" "$_cpid" 2>/dev/null; then printf .; fi
    done
    # Their pids may soon be others'. Busybox's rm fails if a job removes its own file meanwhile.
    # shellcheck disable=SC2086
    [ "$2" != 9 ] || rm -f "$_cfolder"/$1.pid 2>/dev/null || :
}

_cstep_measure() {
    for _cfile in /proc/stat /proc/meminfo /proc/vmstat /proc/net/dev /sys/fs/cgroup/memory.current \
        /sys/fs/cgroup/memory.max /sys/fs/cgroup/cpu.stat; do
        _csay S
        cat "$_cfile" 2>/dev/null
    done
    _csay S
    nproc 2>/dev/null || grep -c ^processor /proc/cpuinfo
    _csay S
    for _cpid in $(_cfind '*'); do
        grep -s ^VmRSS: "/proc/$_cpid/status" || :
    done
}

# What stat cannot say of a file comes first. One that has gone meanwhile is left out.
_cjob_describe() {
    for _cfile; do
        if [ -h "$_cfile" ]; then
            _csay L
            printf '%s\n' "$_cfile"
            _csay T
            readlink -- "$_cfile"
        elif [ ! -w "$_cfile" ]; then
            _csay R
            printf '%s\n' "$_cfile"
        fi
    done
    stat -c "${_cmark}E
%f/%s/%u/%g/%Y/%U/%G/%n" -- "$@"
}

# Goes down from $1 by the names in $2, and says how many it has taken.
_cstep_reach() {
    _cpath=$1/. _crest=$2 _ccount=0
    while [ -n "$_crest" ] && [ -d "$_cpath" ] && [ ! -h "$_cpath" ]; do
        [ -x "$_cpath" ] || { echo "$_cpath: Permission denied" >&2 && return 1; }
        _cpath=${_cpath%/.}/${_crest%%/*}
        case $_crest in */*) _crest=${_crest#*/} ;; *) _crest= ;; esac
        _ccount=$((_ccount + 1))
    done
    _csay "N$_ccount"
    if [ -e "$_cpath" ] || [ -h "$_cpath" ]; then _cjob_describe "$_cpath"; fi
}

# A folder further down that may not be read is passed over, unless all is wanted.
_cstep_list() {
    cd -P -- "$1" || return
    [ -r . ] || { echo "$1: Permission denied" >&2 && return 1; }
    command -v find >/dev/null || { echo "find: not found" >&2 && return 127; }
    find . -mindepth 1 -maxdepth "$2" -exec sh -c "$_cagain" cloche "$_cnonce" describe {} + || [ -z "$3" ]
}

_cstep_read() {
    if [ "$2" = 1 ] && [ -z "$3" ]; then
        cat <"$1"
    elif [ "$2" = 1 ]; then
        head -c "$3" <"$1"
    elif [ -z "$3" ]; then
        tail -c "+$2" <"$1"
    else
        { tail -c "+$2" | head -c "$3"; } <"$1"
    fi
}

# Takes the next $1 bytes of stdin. Nothing follows them until this has answered.
_cstep_add() {
    umask 077
    if [ "$1" = 0 ]; then true; else head -c "$1"; fi >>"$_cdraft"
}

_cstep_copy() { umask 077 && cat <"$1" >"$_cdraft"; }

# Takes: the path, its mode, its owner, whether that is only the old file's, and its time.
_cstep_commit() {
    [ -z "$4" ] || [ -w "$1" ] || { echo "$1: Permission denied" >&2 && return 1; }
    [ ! -d "$1" ] || { echo "$1: Is a directory" >&2 && return 1; }
    [ -z "$3" ] || chown -- "$3" "$_cdraft" || [ -n "$4" ] || return
    [ -z "$5" ] || touch -d "@$5" -- "$_cdraft" || return
    chmod "$2" "$_cdraft" && mv -f -- "$_cdraft" "$1"
}

_cstep_mkdir() {
    mkdir -m "$2" -- "$1" || return
    [ -z "$3" ] || chown -- "$3" "$1" || { rmdir -- "$1" && return 1; }
}

_cstep_link() { ln -s -- "$2" "$1"; }

_cstep_remove() { rm -rf -- "$1"; }

# mv would put it into a folder that a symlink there leads to.
_cstep_rename() { { [ ! -h "$2" ] || rm -f -- "$2"; } && mv -f -- "$1" "$2"; }

_cstep_chmod() {
    if [ -n "$3" ]; then
        find "$1" -depth ! -type l -exec chmod "$2" {} +
    else
        chmod "$2" "$1"
    fi
}

_cstep_chown() { chown -h ${3:+-R} -- "$2" "$1"; }

# A draft is named in this shell, so that it goes however the call ends.
# shellcheck disable=SC2154
_cjob_serve() {
    export LC_ALL=C
    _cdraft=
    trap '[ -z "$_cdraft" ] || rm -f -- "$_cdraft"' EXIT
    trap 'exit 1' HUP INT PIPE TERM
    exec 3>&1
    while _ctake _cstep _c1 _c2 _c3 _c4 _c5; do
        if [ "$_cstep" = draft ]; then
            _cdraft=$_c1
        elif _csaid=$({ "_cstep_$_cstep" "$_c1" "$_c2" "$_c3" "$_c4" "$_c5"; } 2>&1 >&3); then
            [ "$_cstep" != commit ] || _cdraft=
        else
            _csay "Z$?"
            printf %s "$_csaid"
            _csay K
            # What follows may be a file's bytes, or the steps that were to go on from this one.
            [ "$_cstep" = mkdir ] || exit 1
            continue
        fi
        _csay K
    done
}

_cjob=$2
shift 2
case $_cjob in
describe) _cjob_describe "$@" ;;
become | keep) _cfolder=$1 _cdetached=$2 && "_cjob_$_cjob" ;;
*)
    if [ -t 0 ] || [ -t 1 ]; then _csay Gterminal && exit 1; fi
    _csay G >&2
    _csay G
    _ctake _cfolder
    _cdetached=
    "_cjob_$_cjob"
    ;;
esac
