/* The verbs that run, list and reach a sandbox's commands. */
#include <signal.h>
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"
#include "model/units.h"

static int execute(struct cli *cli, struct cloche_error *err)
{
    int r = cli_set_operand(cli, "sandbox", 0, err);
    if (r < 0 || !get_flag(cli->local, "detach"))
        return r < 0 ? r : foreground_run(cli, "command.exec", err);
    auto_json json_t *command = NULL;
    r = cli_call(cli, "command.start", &command, err);
    if (r < 0)
        return r;
    if (cli->json)
        cli_print_json(command);
    else if (get_text(command, "message"))
        cli_say("%s", get_text(command, "message"));
    else
        puts(get_text(command, "id"));
    return (int)get_integer(command, "exit_code", 0);
}

VERB(verb_exec)
{
    int r = cli_set_words(cli, "argv", 1, err);
    return r < 0 ? r : execute(cli, err);
}

int cli_default_to_shell(struct cli *cli, struct cloche_error *err)
{
    if (get_member(cli->args, "script"))
        return 0;
    int r = option_store(cli->args, "open_stdin", json_true(), err);
    return r == 0 && isatty(STDIN_FILENO) && isatty(STDOUT_FILENO)
               ? option_store(cli->args, "tty", json_true(), err)
               : r;
}

VERB(verb_shell)
{
    return cli_set_operand(cli, "script", 1, err) < 0 || cli_default_to_shell(cli, err) < 0
               ? negative(err->code)
               : execute(cli, err);
}

static void print_command(const json_t *command)
{
    char pid[16] = "-";
    char state[48] = "running";
    if (get_member(command, "pid"))
        snprintf(pid, sizeof(pid), "%d", (int)get_integer(command, "pid", 0));
    if (get_text(command, "reason"))
        snprintf(state, sizeof(state), "%s (%d)", get_text(command, "reason"),
                 (int)get_integer(command, "exit_code", 0));
    printf("%-12s  %7s  %-21s  %.19sZ  %s", get_text(command, "id"), pid, state,
           get_text(command, "started_at"), get_flag(command, "main") ? "[main] " : "");
    auto_buffer struct buffer words = { 0 };
    const json_t *argv = get_member(command, "argv");
    for (size_t i = 0; i < json_array_size(argv); i++) {
        buffer_add_text(&words, i ? " " : "");
        BEST_EFFORT(bytes_from_json(json_array_get(argv, i), &words));
    }
    BEST_EFFORT(bytes_from_json(get_member(command, "script"), &words));
    char shown[100];
    text_printable(shown, sizeof(shown), words.data, words.size);
    puts(*shown ? shown : "(shell)");
}

VERB(verb_ps)
{
    auto_json json_t *list = NULL;
    if (cli_set_operand(cli, "sandbox", 0, err) < 0 ||
        cli_call(cli, "command.list", &list, err) < 0)
        return negative(err->code);
    const json_t *commands = get_member(list, "items");
    if (cli->json) {
        cli_print_json(commands);
        return 0;
    }
    printf("%-12s  %7s  %-21s  %-20s  %s\n", "ID", "PID", "STATE", "STARTED", "COMMAND");
    for (size_t i = 0; i < json_array_size(commands); i++)
        print_command(json_array_get(commands, i));
    return 0;
}

static int address(struct cli *cli, struct cloche_error *err)
{
    int r = cli_set_operand(cli, "sandbox", 0, err);
    return r < 0 ? r : cli_set_operand(cli, "command", 1, err);
}

VERB(verb_attach)
{
    int r = address(cli, err);
    return r < 0 ? r : foreground_run(cli, "command.attach", err);
}

VERB(verb_signal)
{
    int signal = SIGTERM;
    if (cli->operand_count > 2 && signal_parse(cli->operands[2], &signal) < 0)
        return option_refuse(-EINVAL, cli->operands[2], "a signal such as TERM, SIGINT or 9", err);
    auto_json json_t *done = NULL;
    if (address(cli, err) < 0 || option_store(cli->args, "signal", json_integer(signal), err) < 0 ||
        cli_call(cli, "command.signal", &done, err) < 0)
        return negative(err->code);
    if (cli->json)
        cli_print_json(done);
    return 0;
}
