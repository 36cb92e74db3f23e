/* Running the verbs of cloche computer. What comes from a page or a session is hostile to a
 * terminal. */
#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/cli.h"
#include "model/result.h"
#include "model/units.h"

enum { MAX_COLUMNS = 5, MAX_SHOWN_BYTES = 8192 };

/* How a type of result is shown: the columns of a list, and what is printed of a new one. */
static const struct view {
    const char *type;
    const char *made;
    const char *columns[MAX_COLUMNS + 1];
} views[] = {
    { "Computer", "id", { "id", "name", "state", "reason", "stops_at" } },
    { "Session", "token", { "name", "blind", "epoch", "last_active_at", "label" } },
    { "Tab", "id", { "id", "active", "label", "url", "title" } },
    { "Diagnostics", "id", { "id", "created_at" } },
    { "Location", NULL, { "name", "description" } },
    { "Orphan", NULL, { "id", "kind", "name", "url" } },
    { "Handoff", NULL, { "time", "session", "event", "by", "reason" } },
    { "Download", NULL, { "state", "size_bytes", "path", "url" } },
    { "Artifact", NULL, { "size_bytes", "modified_at", "name" } },
    { "FileEntry", NULL, { "type", "size_bytes", "modified_at", "path" } },
    { "Turn", "id", { "id", "kind", "state", "created_at", "goal" } },
    { "SkillVersion", NULL, { "skill", "version", "state", "source", "description" } },
    { "Skill", NULL, { "name", "enabled", "active_version", "latest_version", "description" } },
    { "Passkey", NULL, { "id", "last_used_at", "rp_id", "user_name" } },
    { "Ceremony", NULL, { "id", "kind", "state", "session", "origin" } },
    { NULL, "token" },
};

static const struct view *view_of(const struct cli *cli)
{
    const struct view *view = views;
    while (view->type && !text_after(ops_find(cli->verb->operation)->result, view->type))
        view++;
    return view;
}

OPTION_SETTER(clear_flag_option)
{
    (void)value;
    return option_store(cli->args, option->key, json_false(), err);
}

OPTION_SETTER(set_local_text)
{
    return option_store(cli->local, option->name, text_to_json(value), err);
}

OPTION_SETTER(set_pixels_option)
{
    int64_t thousandths = 0;
    bool below_zero = *value == '-';
    int r = decimal_parse(value + below_zero, &thousandths);
    return r < 0 ? option_refuse(r, value, "a number such as 120 or -0.5", err)
                 : option_store(cli->args, option->key,
                                json_real((double)thousandths / (below_zero ? -1000 : 1000)), err);
}

int cli_take_operands(struct cli *cli, int count, struct cloche_error *err)
{
    const char *next = cli->verb->operands;
    for (int i = 0; i < count; i++) {
        char key[16] = "";
        next += strspn(next, " [].");
        for (size_t length = 0; isupper(*next) && length + 1 < sizeof(key); next++)
            key[length++] = (char)tolower(*next);
        if (cli_set_operand(cli, key, i, err) < 0)
            return negative(err->code);
    }
    return 0;
}

static void print_value(const json_t *value, int width)
{
    auto_buffer struct buffer text = { 0 };
    char shown[MAX_SHOWN_BYTES];
    if (json_is_string(value))
        buffer_add(&text, json_string_value(value), json_string_length(value));
    else if (json_is_integer(value))
        buffer_add_format(&text, "%lld", (long long)json_integer_value(value));
    else if (json_is_object(value) || json_is_array(value))
        json_write(value, &text);
    else
        buffer_add_text(&text, json_is_true(value) ? "yes" : json_is_false(value) ? "no" : "-");
    text_printable(shown, sizeof(shown), text.data, text.size);
    printf(width ? "%-*s  " : "%-*s\n", width, shown);
}

static void print_lines(const char *text)
{
    for (const char *line = text; line && *line;) {
        size_t length = strcspn(line, "\n"), room = 4 * length + 8;
        auto_free char *shown = malloc(room);
        if (shown)
            text_printable(shown, room, line, length);
        puts(shown ? shown : "");
        line += length + (line[length] != '\0');
    }
}

void cli_print_text(const char *text, bool as_line)
{
    if (isatty(STDOUT_FILENO))
        print_lines(text);
    else
        printf("%s%s", text, as_line ? "\n" : "");
}

static int width_of(const char *const *column)
{
    size_t length = strlen(*column);
    bool is_time =
        text_equal(*column, "time") || (length > 3 && text_equal(*column + length - 3, "_at"));
    return !column[1] ? 0 : is_time ? 27 : 16;
}

static void print_row(const struct cli *cli, const json_t *item)
{
    for (const char *const *column = view_of(cli)->columns; *column && !get_flag(item, "ready");
         column++)
        print_value(get_member(item, *column), width_of(column));
}

static void print_list(const struct cli *cli, const json_t *items)
{
    for (const char *const *column = view_of(cli)->columns; *column; column++) {
        char heading[32] = "";
        for (size_t i = 0; (*column)[i] && (*column)[i] != '_'; i++)
            heading[i] = (char)toupper((*column)[i]);
        printf(column[1] ? "%-*s  " : "%-*s\n", width_of(column), heading);
    }
    for (size_t i = 0; i < json_array_size(items); i++)
        print_row(cli, json_array_get(items, i));
}

/* What is new is printed alone, so that a script can take it. A change says nothing. */
static void print_result(const struct cli *cli, json_t *result)
{
    const struct operation *operation = ops_find(cli->verb->operation);
    const json_t *items = get_member(result, "items");
    const json_t *link = get_member(result, "desktop") ?: result;
    const char *key = NULL;
    json_t *value = NULL;
    if (cli->json)
        cli_print_json(items ? items : result);
    else if (items && get_flag(cli->local, "quiet"))
        for (size_t i = 0; i < json_array_size(items); i++)
            print_value(get_member(json_array_get(items, i), "id"), 0);
    else if (items)
        print_list(cli, items);
    else if (get_member(link, "url") && get_member(link, "token"))
        print_value(get_member(link, "url"), 0);
    else if (text_equal(operation->name, "control.request"))
        cli_say("the request is recorded; only a server can give the person a link");
    else if (text_equal(operation->name, "skill.version"))
        cli_print_text(get_text(result, "content") ?: "", false);
    else if (operation->creates)
        print_value(get_member(result, view_of(cli)->made), 0);
    else if (route_has_method(operation, "GET"))
        json_object_foreach(result, key, value) {
            printf("%-17s ", key);
            print_value(value, 0);
        }
}

/* Some have a twin for one session, which is all that its token reaches. */
static const char *choose_operation(const struct cli *cli)
{
    char twin[64];
    snprintf(twin, sizeof(twin), "session.%s", cli->verb->operation);
    const struct operation *narrower = get_member(cli->args, "session") ? ops_find(twin) : NULL;
    return narrower ? narrower->name : cli->verb->operation;
}

VERB(verb_computer)
{
    auto_json json_t *result = NULL;
    const char *operation = cli->verb->operation;
    if ((text_equal(operation, "tab.navigate") && !get_member(cli->args, "tab") &&
         option_store(cli->args, "tab", json_string("active"), err) < 0) ||
        cli_take_operands(cli, cli->operand_count, err) < 0)
        return negative(err->code);
    if (get_flag(cli->local, "follow"))
        return cli_print_stream(cli, operation, true, print_row, err);
    int r = cli_call(cli, choose_operation(cli), &result, err);
    if (r == 0)
        print_result(cli, result);
    return r;
}

/* One failure does not keep the others from being tried. */
VERB(verb_computer_each)
{
    auto_json json_t *results = json_array();
    int status = 0;
    for (int i = 0; i < cli->operand_count; i++) {
        json_t *result = NULL;
        if (cli_set_operand(cli, "computer", i, err) < 0 ||
            cli_call(cli, cli->verb->operation, &result, err) < 0) {
            cli_say("%s", err->message);
            status = EXIT_CLOCHE;
        } else if (!cli->json) {
            print_value(get_member(result, "id"), 0);
        }
        add_item(results, result);
    }
    if (cli->json)
        cli_print_json(results);
    return status;
}

static int open_output(const struct cli *cli, struct cloche_error *err)
{
    auto_pool struct pool pool = { 0 };
    const char *path = pool_text(&pool, get_member(cli->local, "output"));
    int fd = path && !text_equal(path, "-")
                 ? open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666)
                 : fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? error_errno(err, "write to %s", path ? path : "stdout") : fd;
}

static int save_screenshot(const struct cli *cli, json_t *screenshot, struct cloche_error *err)
{
    auto_buffer struct buffer image = { 0 };
    const char *encoded = get_text(screenshot, "base64");
    if (!encoded || base64_decode(encoded, strlen(encoded), &image) < 0)
        return error_say(err, -EBUSY,
                         "there is no screenshot to save; if a dialog is open, answer "
                         "it, or observe without --output to read it");
    json_object_del(screenshot, "base64");
    auto_close int fd = open_output(cli, err);
    int r = fd < 0 ? fd : write_all(fd, image.data, image.size);
    return fd >= 0 && r < 0 ? error_set(err, r, "write the screenshot") : r;
}

static void print_page(const json_t *seen)
{
    static const char *const facts[] = { "tab", "url", "title", "dialog" };
    for (size_t i = 0; i < ARRAY_SIZE(facts); i++) {
        if (!get_member(seen, facts[i]))
            continue;
        printf("%s: ", facts[i]);
        print_value(get_member(seen, facts[i]), 0);
    }
    print_lines(get_text(seen, "tree"));
}

VERB(verb_computer_observe)
{
    auto_json json_t *seen = NULL;
    bool saves = get_member(cli->local, "output");
    const char *ending = strrchr(get_text(cli->local, "output") ?: "", '.');
    bool is_jpeg = ending && text_has_word(".jpg .jpeg .JPG .JPEG", " ", ending);
    const char *format = !saves && !cli->json                              ? "none"
                         : is_jpeg && !get_member(cli->args, "screenshot") ? "jpeg"
                                                                           : NULL;
    if ((format && option_store(cli->args, "screenshot", json_string(format), err) < 0) ||
        cli_take_operands(cli, 2, err) < 0 || cli_call(cli, cli->verb->operation, &seen, err) < 0 ||
        (saves && save_screenshot(cli, get_member(seen, "screenshot"), err) < 0))
        return negative(err->code);
    if (text_equal(get_text(cli->local, "output"), "-"))
        return 0;
    if (cli->json)
        cli_print_json(seen);
    else
        print_page(seen);
    return 0;
}

/* The output is opened only once there is something for it. */
VERB(verb_computer_read)
{
    if (cli->json && !get_member(cli->local, "output"))
        return verb_computer(cli, err);
    auto_stream struct stream *stream = NULL;
    struct event event;
    if (cli_take_operands(cli, cli->operand_count, err) < 0 ||
        cli_open(cli, cli->verb->operation, false, &stream, err) < 0 ||
        stream_next(stream, &event, -1, NO_DEADLINE, err) < 0)
        return negative(err->code);
    auto_close int fd = open_output(cli, err);
    int r = LESSER(fd, 0);
    while (r == 0 && event.kind != EVENT_END) {
        r = event.kind == EVENT_DATA ? write_all(fd, event.chunk.data, event.chunk.size) : 0;
        r = r < 0 ? error_set(err, r, "write the output")
                  : stream_next(stream, &event, -1, NO_DEADLINE, err);
    }
    if (r == 0 && cli->json)
        cli_print_json(event.json);
    return r;
}

VERB(verb_computer_write)
{
    bool has_parents = schema_find(ops_find(cli->verb->operation)->fields, "parents");
    if (cli_take_operands(cli, 3, err) < 0 ||
        (has_parents && option_store(cli->args, "parents",
                                     json_boolean(!get_flag(cli->local, "no-parents")), err) < 0))
        return negative(err->code);
    return cli_upload_stdin(cli, cli->verb->operation, err);
}

/* A server takes a session's input only with the request. */
static int gather_stdin(struct cli *cli, struct cloche_error *err)
{
    enum { STEP_BYTES = 64 << 10 };
    int64_t most = schema_find(ops_find(cli->verb->operation)->fields, "stdin")->max;
    auto_buffer struct buffer input = { 0 };
    for (ssize_t got = 1; got > 0; input.size += (size_t)got) {
        uint8_t *room = buffer_reserve(&input, STEP_BYTES);
        if ((got = room ? read_some(STDIN_FILENO, room, STEP_BYTES) : -ENOMEM) < 0)
            return error_set(err, (int)got, "read stdin");
        if ((int64_t)input.size + got > most)
            return error_say(err, -E2BIG,
                             "through a server, a session's command takes %s of stdin; send more "
                             "with 'cloche computer fs write'",
                             size_format((uint64_t)most).text);
    }
    json_object_del(cli->args, "open_stdin");
    return option_store(cli->args, "stdin", bytes_to_json(input.data, input.size), err);
}

static int execute(struct cli *cli, struct cloche_error *err)
{
    if (cli_connect(cli, err) < 0 ||
        (cli->call.remote && get_flag(cli->args, "open_stdin") && !get_flag(cli->args, "tty") &&
         !isatty(STDIN_FILENO) && gather_stdin(cli, err) < 0))
        return negative(err->code);
    return foreground_run(cli, cli->verb->operation, err);
}

VERB(verb_computer_exec)
{
    int first = 2 + text_equal(cli->operands[2], "--");
    if (first == cli->operand_count || (first == 2 && *cli->operands[2] == '-'))
        return error_say(err, -EINVAL, "give flags first and a command last, as in: %s",
                         cli->verb->example);
    return cli_take_operands(cli, 2, err) < 0 || cli_set_words(cli, "argv", first, err) < 0
               ? negative(err->code)
               : execute(cli, err);
}

VERB(verb_computer_shell)
{
    return cli_take_operands(cli, cli->operand_count, err) < 0 || cli_default_to_shell(cli, err) < 0
               ? negative(err->code)
               : execute(cli, err);
}
