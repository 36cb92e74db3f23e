/* What every verb does: call an operation, and speak. */
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "cli/cli.h"
#include "wire/files.h"

int cli_connect(struct cli *cli, struct cloche_error *err)
{
    if (cli->call.manager || cli->call.remote)
        return 0;
    snprintf(cli->caller, sizeof(cli->caller), "uid:%u", getuid());
    cli->call.caller = cli->caller;
    if (!get_flag(cli->local, "quiet") && isatty(STDERR_FILENO)) {
        cli->call.progress = progress_draw;
        cli->call.progress_context = cli;
    }
    return ops_connect(&(struct manager_options){ .brief = !cli->lasting }, NULL, NULL, &cli->call,
                       err);
}

int cli_call(struct cli *cli, const char *operation, json_t **out, struct cloche_error *err)
{
    int r = cli_connect(cli, err);
    return r < 0 ? r : ops_call(&cli->call, operation, cli->args, out, err);
}

int cli_list(struct cli *cli, const char *operation, json_t **items, struct cloche_error *err)
{
    auto_json json_t *result = NULL;
    int r = cli_call(cli, operation, &result, err);
    *items = json_incref(get_member(result, "items"));
    if (r == 0 && cli->json)
        cli_print_json(*items);
    return r;
}

int cli_open(struct cli *cli, const char *operation, bool collect, struct stream **out,
             struct cloche_error *err)
{
    int r = cli_connect(cli, err);
    return r < 0 ? r : ops_open(&cli->call, operation, cli->args, collect, out, err);
}

void cli_say(const char *format, ...)
{
    char line[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    fprintf(stderr, "cloche: %s\n", line);
}

void cli_print_json(const json_t *value)
{
    /* Fifteen digits print 0.1 as it was typed. */
    size_t layout = isatty(STDOUT_FILENO) ? JSON_INDENT(2) : JSON_COMPACT;
    json_dumpf(value, stdout, layout | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
    putchar('\n');
}

int cli_set_words(struct cli *cli, const char *key, int first, struct cloche_error *err)
{
    for (int i = first; i < cli->operand_count; i++) {
        if (i == first)
            json_object_del(cli->args, key);
        if (add_item(member_or_new(cli->args, key, json_array), text_to_json(cli->operands[i])) < 0)
            return error_oom(err);
    }
    return 0;
}

int cli_set_operand(struct cli *cli, const char *key, int index, struct cloche_error *err)
{
    return index < cli->operand_count
               ? option_store(cli->args, key, text_to_json(cli->operands[index]), err)
               : 0;
}

void cli_print_bytes(const json_t *object, const char *key, bool exact)
{
    auto_buffer struct buffer bytes = { 0 };
    BEST_EFFORT(get_bytes(object, key, &bytes));
    char shown[4 * FILE_MAX_PATH_BYTES + 1];
    text_printable(shown, sizeof(shown), bytes.data, bytes.size);
    if (exact && bytes.size && !isatty(STDOUT_FILENO))
        fwrite(bytes.data, 1, bytes.size, stdout);
    else
        fputs(shown, stdout);
}

void cli_say_warnings(const struct cli *cli, const json_t *result)
{
    const json_t *warnings = get_member(result, "warnings");
    for (size_t i = 0; i < json_array_size(warnings) && !get_flag(cli->local, "quiet"); i++)
        cli_say("warning: %s", json_string_value(json_array_get(warnings, i)));
    const json_t *main = get_member(result, "main");
    if (main && !get_member(main, "pid") && text_equal(get_text(result, "state"), "running") &&
        !get_flag(cli->local, "quiet"))
        cli_say("warning: the main process did not start: %s", get_text(main, "message"));
}

/* Output is buffered only for as long as more is ready. */
static int next_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    int r = stream_read(stream, event, err);
    if (r == 0 && fflush(stdout) != 0)
        return error_errno(err, "write to stdout");
    return r != 0 ? LESSER(r, 0) : stream_next(stream, event, -1, NO_DEADLINE, err);
}

int cli_print_stream(struct cli *cli, const char *operation, bool endless,
                     void (*print)(const struct cli *cli, const json_t *item),
                     struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    int r = cli_open(cli, operation, false, &stream, err);
    size_t count = 0;
    struct event event;
    while (r == 0 && (r = next_event(stream, &event, err)) == 0 && event.kind != EVENT_END) {
        if (event.kind == EVENT_DATA) {
            /* A source that was asked for by name is the point of the call, and goes to stdout. */
            bool to_stderr =
                event.chunk.source == SOURCE_STDERR && !get_member(cli->args, "sources");
            if (to_stderr)
                fflush(stdout);
            fwrite(event.chunk.data, 1, event.chunk.size, to_stderr ? stderr : stdout);
        } else if (text_equal(get_text(event.json, "event"), "ready")) {
            cli_say("watching; changes from now on are reported");
        } else if (cli->json) {
            fputs(endless ? "" : count++ ? ",\n" : "[", stdout);
            json_dumpf(event.json, stdout, JSON_COMPACT | JSON_REAL_PRECISION(15));
            fputs(endless ? "\n" : "", stdout);
        } else {
            print(cli, event.json);
        }
        if (ferror(stdout))
            return error_errno(err, "write to stdout");
    }
    if (r == 0 && cli->json && !endless)
        puts(count ? "]" : "[]");
    return r;
}
