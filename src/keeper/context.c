/* Named shell contexts. Each call gets a new shell, which loads the context from a file in the
 * sandbox and saves it as it exits. So no timeout, exit or stray read of stdin can wedge one, and
 * the script is only ever an argument. */
#include "base/text.h"
#include "keeper/command.h"

/* Takes: the context, the script, whether to stay where it starts, the names of its variables, and
 * then NAME=VALUE for each that this call sets. The shell provider sets CLOCHE_FOLDER. */
static const char wrapper[] =
    "__cloche_file=${CLOCHE_FOLDER:-" GUEST_FOLDER "}/contexts/$1.$USER\n"
    "__cloche_script=$2 __cloche_names=$4\n"
    "[ -z \"$3\" ] || __cloche_cwd=$PWD\n"
    "[ -O \"$__cloche_file\" ] && . \"$__cloche_file\" 2>/dev/null\n"
    "[ -z \"$3\" ] || cd \"$__cloche_cwd\"\n"
    "shift 4; [ $# = 0 ] || export \"$@\"; set --\n"
    "__cloche_print() {\n"
    "  IFS=' \t\n'\n"
    "  if [ -n \"$BASH_VERSION\" ]; then\n"
    "    for __cloche_name in $(compgen -v); do\n"
    "      case $__cloche_name in\n"
    "      __cloche*|BASH*|COMP_*|DIRSTACK|EPOCH*|EUID|FUNCNAME|GROUPS|HISTCMD|LINENO|OPT*) ;;\n"
    "      PIPESTATUS|PPID|RANDOM|SECONDS|SHELLOPTS|SHLVL|SRANDOM|UID|_) ;;\n"
    "      *) declare -p \"$__cloche_name\" ;;\n"
    "      esac\n"
    "    done\n"
    "    unset -f __cloche_print __cloche_save; declare -f\n"
    "  fi\n"
    "  for __cloche_name in $__cloche_names; do\n"
    "    eval \"[ \\\"\\${$__cloche_name+x}\\\" ]\" || echo \"unset $__cloche_name\"\n"
    "  done\n"
    "  if [ -z \"$BASH_VERSION\" ]; then\n"
    "    unset __cloche_file __cloche_script __cloche_names __cloche_name __cloche_cwd \\\n"
    "      __cloche_status EPOCHREALTIME EPOCHSECONDS FUNCNAME LINENO PPID RANDOM SHLVL _\n"
    "    set; export -p\n"
    "  fi\n"
    "  echo 'cd \"$PWD\" || PWD=$(pwd)'\n"
    "}\n"
    "__cloche_save() {\n"
    "  set +aeux\n"
    "  (__cloche_name=$(umask); umask 077; exec >|\"$__cloche_file\"\n"
    "   echo \"umask $__cloche_name\"; __cloche_print)\n"
    "}\n"
    "trap '{ __cloche_save; } 2>/dev/null' EXIT\n"
    "eval \"$__cloche_script\"\n"
    /* Again here, in case the script has set a trap of its own. */
    "{ __cloche_status=$?; __cloche_save; } 2>/dev/null\n"
    "exit $__cloche_status\n";

static bool is_shell_name(const char *name)
{
    static const char allowed[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_0123456789";
    return !strchr("0123456789", *name) && !name[strspn(name, allowed)];
}

json_t *context_argv(const json_t *shell, const json_t *args, json_t *env)
{
    auto_buffer struct buffer names = { 0 };
    const char *name = NULL;
    json_t *value = NULL;
    json_object_foreach(env, name, value)
        if (is_shell_name(name))
            buffer_add_format(&names, "%s ", name);
    auto_json json_t *argv = json_pack("[O,s,s,O,O,O,s,s]", shell, "-c", wrapper, shell,
                                       get_member(args, "context"), get_member(args, "script"),
                                       get_member(args, "cwd") ? "stay" : "", buffer_text(&names));
    json_object_foreach(get_member(args, "env"), name, value) {
        auto_buffer struct buffer variable = { 0 };
        buffer_add_format(&variable, "%s=", name);
        if (is_shell_name(name) &&
            (bytes_from_json(value, &variable) < 0 ||
             add_item(argv, bytes_to_json(variable.data, variable.size)) < 0))
            return NULL;
    }
    return take_ptr(&argv);
}
