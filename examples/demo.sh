#!/bin/sh
# Runs real programs in sandboxes, and shows a limit and the isolation at work.
# shellcheck disable=SC2016 # the scripts are for the sandbox's shell
set -eu
cd "$(dirname "$0")/.."
PATH=$PWD/build/bin:$PATH
work=$(mktemp -d /var/tmp/cloche-demo.XXXXXX)
trap 'rm -rf "$work"' EXIT
export CLOCHE_HOME="$work/home"

# show TITLE STATUS COMMAND...: runs the command, which must end with that status.
show() {
    printf '\n== %s\n' "$1"
    expected=$2
    shift 2
    printf '$ %s\n' "$*"
    status=0
    "$@" 2>&1 || status=$?
    [ "$status" = 0 ] || echo "(exit $status)"
    [ "$status" = "$expected" ] || { echo "expected exit $expected" >&2 && exit 1; }
}

show "What this machine supports" 0 cloche doctor
show "Python, on a folder that it can only read" 0 \
    cloche run --timeout 5s -v ./src:/src:ro -v ./examples:/examples:ro host \
    python3 /examples/analyse.py
show "C, compiled and run inside" 0 cloche run host sh -c \
    'echo "int puts(const char *); int main(void) { puts(\"hello from C\"); }" | gcc -xc - && ./a.out'

# An ordinary user may have no cgroup to limit memory with; the report above says how to get one.
if cloche run --memory 64m host true 2>/dev/null; then
    show "A memory limit says what happened" 137 \
        cloche run --memory 64m host python3 -c 'b"x" * (200 << 20)'
fi
show "So does a timeout, and the output is kept" 124 \
    cloche run --timeout 500ms host sh -c 'echo working; sleep 60'

echo "a secret" >"$work/secret"
show "The host's files and processes are not there" 0 cloche run host sh -c \
    'cat "$0"; echo processes: $(cat /proc/[0-9]*/comm)' "$work/secret"
show "The network has rules, and a denial says which flag is missing" 2 \
    cloche run --allow yes.test host getent hosts no.test
show "An API key stays outside; the sandbox gets a placeholder" 0 \
    env API_KEY=the-real-key cloche run --secret API_KEY@api.test host printenv API_KEY
show "A sandbox can wreck itself" 0 cloche run host sh -c 'rm -r /etc/passwd /tmp; ls -d /etc/pa*'
show "The next one is whole" 0 cloche run host ls -d /etc/passwd /tmp

mkdir "$work/project" && echo "first draft" >"$work/project/notes"
show "An agent edits a copy-on-write workspace" 0 \
    cloche run --name agent --workspace "$work/project" host sh -c 'echo better >notes'
show "Its work can be reviewed" 0 cloche diff --patch agent
show "And kept" 0 cloche apply agent
show "A snapshot holds its disk" 0 cloche snapshot create agent edited
show "Any number of sandboxes can start from that" 0 cloche run --rm snapshot:edited cat notes
cloche rm agent >/dev/null && cloche snapshot rm edited >/dev/null
show "Nothing is left behind" 0 cloche doctor --leaks
sleep 0.2 # for the last keeper to finish
