/* cloche cp and cloche fs. Names from a sandbox are hostile to a terminal. */
#include <stdio.h>

#include "base/text.h"
#include "cli/cli.h"
#include "files/files.h"
#include "model/mounts.h"
#include "model/result.h"
#include "transfer/transfer.h"

/* A path with a colon in it is the caller's own if a slash comes first. */
static struct location read_location(char *operand)
{
    size_t length = strcspn(operand, ":/");
    const char *volume = text_after(operand, VOLUME_PREFIX);
    if (volume && volume[strcspn(volume, ":/")] == ':')
        length += 1 + strcspn(volume, ":");
    if (length == 0 || operand[length] != ':')
        return (struct location){ NULL, operand };
    operand[length] = '\0';
    return (struct location){ operand, operand[length + 1] ? operand + length + 1 : "." };
}

VERB(verb_cp)
{
    struct location from = read_location(cli->operands[0]);
    struct location to = read_location(cli->operands[1]);
    if (text_equal(cli->operands[0], "-") || text_equal(cli->operands[1], "-"))
        return error_say(err, -EINVAL,
                         "cp does not take '-'; use 'cloche fs read' or 'cloche fs write'");
    if (!from.sandbox && !to.sandbox)
        return error_say(err, -EINVAL, "neither '%s' nor '%s' is in a sandbox; write SANDBOX:PATH",
                         from.path, to.path);
    auto_json json_t *result = NULL;
    if (cli_connect(cli, err) < 0 ||
        transfer_copy(&cli->call, from, to, cli->args, &result, err) < 0)
        return negative(err->code);
    if (cli->json)
        cli_print_json(result);
    else if (get_integer(result, "skipped", 0) > 0)
        cli_say("skipped %lld devices, pipes or sockets",
                (long long)get_integer(result, "skipped", 0));
    return 0;
}

static int address(struct cli *cli, int path_index, struct cloche_error *err)
{
    int r = cli_set_operand(cli, "sandbox", 0, err);
    if (r == 0 && path_index >= cli->operand_count)
        return option_store(cli->args, "path", json_string("."), err);
    return r < 0 ? r : cli_set_operand(cli, "path", path_index, err);
}

VERB(verb_fs_read)
{
    int r = cli->json ? verb_fs_each(cli, err) : 0;
    for (int i = 1; !cli->json && r == 0 && i < cli->operand_count; i++)
        if ((r = address(cli, i, err)) == 0)
            r = cli_print_stream(cli, "file.read", true, NULL, err);
    return r;
}

struct upload {
    struct sink sink;
    struct stream *stream;
};

static int send_data(struct sink *sink, const uint8_t *data, size_t size, struct cloche_error *err)
{
    return stream_write_all(CONTAINER_OF(sink, struct upload, sink)->stream, data, size, -1, err);
}

int cli_upload_stdin(struct cli *cli, const char *operation, struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    auto_json json_t *result = NULL;
    uint64_t total = 0;
    if (cli_open(cli, operation, false, &stream, err) < 0 ||
        file_pour(STDIN_FILENO, UINT64_MAX, &(struct upload){ { .data = send_data }, stream }.sink,
                  &total, err) < 0 ||
        stream_conclude(stream, -1, &result, err) < 0)
        return negative(err->code);
    if (cli->json)
        cli_print_json(result);
    return 0;
}

VERB(verb_fs_write)
{
    json_t *parents = json_boolean(!get_flag(cli->local, "no-parents"));
    return address(cli, 1, err) < 0 || option_store(cli->args, "parents", parents, err) < 0
               ? negative(err->code)
               : cli_upload_stdin(cli, "file.write", err);
}

static void print_details(const json_t *entry)
{
    printf("%-9s %04o %s ", get_text(entry, "type"), (unsigned)get_integer(entry, "mode", 0),
           get_flag(entry, "read_only") ? "ro" : "rw");
    cli_print_bytes(entry, "owner", false);
    putchar(':');
    cli_print_bytes(entry, "group", false);
    printf(" %10lld %.19sZ ", (long long)get_integer(entry, "size_bytes", 0),
           get_text(entry, "modified_at"));
}

static void print_entry(const struct cli *cli, const json_t *entry)
{
    bool listing = text_equal(cli->verb->name, "fs ls") && !get_flag(cli->args, "recursive") &&
                   cli->operand_count <= 2;
    bool detailed = get_flag(cli->local, "long") || text_equal(cli->verb->name, "fs stat");
    if (get_text(entry, "event"))
        printf("%s ", get_text(entry, "event"));
    if (detailed)
        print_details(entry);
    cli_print_bytes(entry, listing ? "name" : "path", true);
    if (detailed && get_member(entry, "target")) {
        fputs(" -> ", stdout);
        cli_print_bytes(entry, "target", false);
    }
    putchar('\n');
}

VERB(verb_fs_ls)
{
    int r = address(cli, 1, err);
    return r < 0 ? r : cli_print_stream(cli, "file.list", false, print_entry, err);
}

/* A pattern alone is searched for from the folders that it starts with. */
static int split_pattern(struct cli *cli, struct cloche_error *err)
{
    const char *pattern = cli->operands[1];
    size_t start = strcspn(pattern, "*?[\\");
    while (start > 0 && pattern[start - 1] != '/')
        start--;
    auto_buffer struct buffer rest = { 0 };
    buffer_add_format(&rest, "%s%s", start ? "./" : "", pattern + start);
    int r = option_store(cli->args, "path",
                         start ? bytes_to_json(pattern, start) : json_string("."), err);
    return r < 0 ? r : option_store(cli->args, "pattern", bytes_to_json(rest.data, rest.size), err);
}

VERB(verb_fs_find)
{
    int r = address(cli, 1, err);
    if (r == 0)
        r = cli->operand_count == 2 ? split_pattern(cli, err)
                                    : cli_set_operand(cli, "pattern", 2, err);
    return r < 0 ? r : cli_print_stream(cli, "file.find", false, print_entry, err);
}

VERB(verb_fs_watch)
{
    int r = address(cli, 1, err);
    return r < 0 ? r : cli_print_stream(cli, "file.watch", true, print_entry, err);
}

/* For several paths it is a folder, or each would take the place of the last. */
static int set_destination(struct cli *cli, int index, struct cloche_error *err)
{
    auto_buffer struct buffer to = { 0 };
    buffer_add_format(&to, "%s%s", cli->operands[index],
                      index > 2 && *cli->operands[index] ? "/" : "");
    return option_store(cli->args, "to", bytes_to_json(to.data, to.size), err);
}

/* Takes the operands that are not paths, and narrows *first and *end to those that are. */
static int read_other_operands(struct cli *cli, int *first, int *end, struct cloche_error *err)
{
    const char *op = text_after(cli->verb->operation, "file.");
    if (text_equal(op, "chmod"))
        return set_mode_option(cli, &(struct option){ .key = "mode" }, cli->operands[(*first)++],
                               err);
    if (text_equal(op, "chown"))
        return cli_set_operand(cli, "owner", (*first)++, err);
    if (text_has_word("copy move", " ", op))
        return set_destination(cli, --*end, err);
    if (!text_equal(op, "replace"))
        return 0;
    int r = cli_set_operand(cli, "new", --*end, err);
    return r < 0 ? r : cli_set_operand(cli, "old", --*end, err);
}

static void print_outcome(const struct cli *cli, const json_t *result)
{
    if (get_member(result, "exists")) {
        puts(get_flag(result, "exists") ? "true" : "false");
    } else if (get_member(result, "type")) {
        print_entry(cli, result);
    } else if (get_member(result, "replacements")) {
        cli_print_bytes(result, "path", false);
        printf(": %lld replaced\n", (long long)get_integer(result, "replacements", 0));
    }
}

/* One failure does not keep the other paths from being tried. */
VERB(verb_fs_each)
{
    int first = 1;
    int end = cli->operand_count;
    int status = read_other_operands(cli, &first, &end, err);
    auto_json json_t *results = json_array();
    for (int i = first; status >= 0 && i < end; i++) {
        json_t *result = NULL;
        if (address(cli, i, err) < 0 || cli_call(cli, cli->verb->operation, &result, err) < 0) {
            cli_say("%s", err->message);
            result = json_pack("{s:O?,s:o}", "path", get_member(cli->args, "path"), "error",
                               ops_error_to_json(err));
            status = EXIT_CLOCHE;
        }
        if (status == 0 && get_member(result, "exists") && !get_flag(result, "exists"))
            status = 1;
        if (!cli->json)
            print_outcome(cli, result);
        add_item(results, result);
    }
    if (status >= 0 && cli->json)
        cli_print_json(end - first == 1 ? json_array_get(results, 0) : results);
    return status;
}
