# shellcheck shell=bash
_cloche() {
    local words partial
    # Bash's own words are split at colons too, and images' names have those.
    read -ra words <<<"${COMP_LINE:0:COMP_POINT}"
    [[ ${COMP_LINE:COMP_POINT-1:1} != ' ' ]] || words+=('')
    partial=${words[-1]}
    mapfile -t COMPREPLY < <("$1" __complete "${words[@]:1}" 2>/dev/null | cut -f1)
    [[ $partial != *:* || $COMP_WORDBREAKS != *:* ]] || COMPREPLY=("${COMPREPLY[@]#"${partial%:*}:"}")
}
complete -o default -F _cloche cloche
