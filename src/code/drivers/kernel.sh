#!/bin/bash
# The driver of a bash context. ../internal.h has the protocol. The code shares this shell, so all
# here must bear its options, functions and variables.
unset CLOCHE_KERNEL
__cloche_mark='' __cloche_code=''
exec {__cloche_in}<&0 {__cloche_out}>&1 {__cloche_err}>&2 </dev/null

__cloche_read() {
    IFS= builtin read -r -d '' -u "$__cloche_in" "$1"
}

__cloche_announce() {
    builtin printf '\036%s%s\n' "$__cloche_mark" "$1" >&"$__cloche_out"
    builtin printf '\036%s%s\n' "$__cloche_mark" "$1" >&"$__cloche_err"
}

__cloche_fail() {
    builtin printf '\036%s{{"error":{"name":"%s","value":"%s"},"interrupted":%s}\n\036%s}\n' \
        "$__cloche_mark" "$@" "$__cloche_mark" >&"$__cloche_out"
}

__cloche_begin() {
    local __cloche_field __cloche_name
    __cloche_undo=() __cloche_interrupted=
    __cloche_read __cloche_mark && __cloche_read __cloche_field && __cloche_read __cloche_code ||
        return
    while __cloche_read __cloche_field || return; [[ $__cloche_field ]]; do
        __cloche_name=${__cloche_field%%=*}
        [[ $__cloche_name == [A-Za-z_]* && $__cloche_name != *[!A-Za-z0-9_]* ]] || continue
        __cloche_undo+=("$__cloche_name${!__cloche_name+=${!__cloche_name}}")
        builtin export "${__cloche_field?}"
    done
}

__cloche_end() {
    local __cloche_field
    for __cloche_field in ${__cloche_undo[@]+"${__cloche_undo[@]}"}; do
        if [[ $__cloche_field == *=* ]]; then
            builtin export "${__cloche_field?}"
        else
            builtin unset -v "$__cloche_field"
        fi
    done
    if [[ $__cloche_interrupted ]]; then
        __cloche_fail Interrupted 'the code was interrupted' true
    elif (($1)); then
        __cloche_fail ExitStatus "$1" false
    fi
    __cloche_announce E
}

# After an interrupt, each command of the code returns from its function instead, and so in the end
# from the code itself.
# shellcheck disable=SC2016
__cloche_unwind='{ [[ ${BASH_SOURCE[*]-} != */dev/fd/* ]] || return 130; } 2>/dev/null'

# The code runs outside any function, in which declare would make its variables local.
builtin trap : INT
while { __cloche_begin; } 2>/dev/null; do
    {
        builtin trap '__cloche_interrupted=1; builtin trap -- "$__cloche_unwind" DEBUG' INT
        __cloche_announce B
    } 2>/dev/null
    # A stray break or continue in the code reaches this loop, and not the one around it.
    # shellcheck disable=SC1091,SC2043
    for __cloche_status in 0; do
        builtin source /dev/fd/199 199<<<"$__cloche_code"
    done
    {
        __cloche_status=$?
        builtin trap : INT
        [[ -z $__cloche_interrupted ]] || builtin trap - DEBUG
        __cloche_end "$__cloche_status"
    } 2>/dev/null
done
