# shellcheck shell=sh
# Runs sh with exact bytes both ways, over a server whose commands have no stdin and print lines of
# text. CLOCHE_LINK names a folder to make, and CLOCHE_INPUT is the start of the input, in base64.
#
# Later commands write more to the pipe "in", and a line to "end" when there is no more. Each line
# of output is a number, a colon and base64. The line "ready" says that the pipes are there.

_clink=${CLOCHE_LINK?} _cinput=${CLOCHE_INPUT?}
unset CLOCHE_LINK CLOCHE_INPUT
for _ctool in base64 dd mkfifo; do
    command -v "$_ctool" >/dev/null || { echo "the image has no $_ctool" >&2 && exit 127; }
done

# dd reads once, so nothing waits for a buffer to fill.
_cpump() {
    _ccount=0
    while _cpiece=$(dd bs=65536 count=1 2>/dev/null | base64 -w 0) && [ -n "$_cpiece" ]; do
        echo "$((_ccount += 1)):$_cpiece" || return
    done
}

# An interrupt often comes just now. So does a writer, which would make a file where a pipe was.
_cleave() {
    trap '' HUP INT PIPE TERM
    echo >&5
    mv "$_clink" "$_clink.gone"
    rm -rf "$_clink.gone"
}

trap '_cleave 2>/dev/null' EXIT
trap '_cleave 2>/dev/null; exit 1' HUP INT PIPE TERM
mkdir -m 700 "$_clink" && mkfifo "$_clink/in" "$_clink/end" || exit
exec 3>&1 5<>"$_clink/end"
{ printf %s "$_cinput" | base64 -d && echo ready >&3 && read -r _ <&5; } >"$_clink/in" &
# Held here too, so that a writer fails only once all is over.
exec 6<"$_clink/in"
{ sh <&6 2>&1 >&4 3>&- 4>&- 5>&- 6<&- | _cpump >&2 4>&-; } 4>&1 | _cpump
