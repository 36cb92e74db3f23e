/* The verbs for templates. */
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/fd.h"
#include "base/text.h"
#include "base/thread.h"
#include "cli/cli.h"
#include "manager/serving.h"

enum { LOG_POLL_US = 100000 };

struct log_reader {
    const struct cli *cli;
    json_t *args; /* of template.status; its offset moves on */
    FILE *out;
    _Atomic bool done;
};

static int print_new_entries(struct log_reader *self, struct cloche_error *err)
{
    for (size_t count = 1; count > 0;) {
        auto_json json_t *build = NULL;
        if (ops_call(&self->cli->call, "template.status", self->args, &build, err) < 0)
            return negative(err->code);
        const json_t *logs = get_member(build, "logs");
        count = json_array_size(logs);
        for (size_t i = 0; i < count; i++)
            if (self->cli->json && self->out == stdout)
                cli_print_json(json_array_get(logs, i));
            else
                fprintf(self->out, "%s\n", get_text(json_array_get(logs, i), "message"));
        if (set_integer(self->args, "offset",
                        get_integer(self->args, "offset", 0) + (int64_t)count) < 0)
            return error_oom(err);
    }
    return 0;
}

static void *follow_log(void *argument)
{
    struct log_reader *self = argument;
    struct cloche_error ignored;
    for (bool last = false; !last; usleep(last ? 0 : LOG_POLL_US)) {
        last = self->done;
        BEST_EFFORT(print_new_entries(self, &ignored));
    }
    return NULL;
}

VERB(verb_template_build)
{
    auto_json json_t *reserved = NULL;
    cli->lasting = true;
    if (cli_set_operand(cli, "template", 0, err) < 0 ||
        set_spec_file(cli, &(struct option){ "recipe" }, cli->operands[1], err) < 0)
        return negative(err->code);
    auto_json json_t *args = json_copy(get_member(cli->local, "recipe"));
    if (json_object_update(args, cli->args) < 0)
        return error_oom(err);
    json_object_del(cli->args, "force");
    if (schema_check(ops_find("template.build")->fields, args, err) < 0 ||
        cli_call(cli, "template.reserve", &reserved, err) < 0)
        return negative(err->code);
    auto_json json_t *which =
        json_pack("{s:O,s:O,s:s*}", "template", get_member(reserved, "template"), "build",
                  get_member(reserved, "id"), "owner", get_text(args, "owner"));
    struct log_reader reader = { cli, which, stderr };
    pthread_t thread;
    int r =
        json_object_update(args, which) < 0 ? -ENOMEM : thread_start(&thread, follow_log, &reader);
    if (r < 0)
        return error_set(err, r, "follow the build");
    auto_json json_t *build = NULL;
    r = ops_call(&cli->call, "template.build", args, &build, err);
    reader.done = true;
    pthread_join(thread, NULL);
    if (r < 0)
        return r;
    if (cli->json)
        cli_print_json(build);
    else if (!get_member(build, "message"))
        puts(get_text(build, "id"));
    return get_member(build, "message") != NULL;
}

static int choose_build(struct cli *cli, struct cloche_error *err)
{
    if (cli->operand_count > 1)
        return cli_set_operand(cli, "build", 1, err);
    auto_json json_t *template = NULL;
    if (cli_call(cli, "template.get", &template, err) < 0)
        return negative(err->code);
    json_t *id = get_member(json_array_get(get_member(template, "builds"), 0), "id");
    return id ? option_store(cli->args, "build", json_incref(id), err)
              : error_say(err, -ENOENT, "the template has no build");
}

VERB(verb_template_logs)
{
    if (cli_set_operand(cli, "template", 0, err) < 0 || choose_build(cli, err) < 0 ||
        cli_connect(cli, err) < 0)
        return negative(err->code);
    return print_new_entries(&(struct log_reader){ cli, cli->args, stdout }, err);
}

static int upload(struct cli *cli, const void *data, size_t size, struct cloche_error *err)
{
    auto_stream struct stream *stream = NULL;
    auto_json json_t *result = NULL;
    if (option_store(cli->args, "hash", json_string(sha256_hex(data, size).text), err) < 0 ||
        cli_open(cli, "template.upload", false, &stream, err) < 0 ||
        stream_write_all(stream, data, size, -1, err) < 0 ||
        stream_conclude(stream, -1, &result, err) < 0)
        return negative(err->code);
    if (cli->json)
        cli_print_json(result);
    else
        puts(get_text(result, "hash"));
    return 0;
}

VERB(verb_template_upload)
{
    auto_close int fd = open(cli->operands[0], O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (fd < 0 || fstat(fd, &status) < 0)
        return error_errno(err, "open '%s'", cli->operands[0]);
    void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED)
        return error_say(err, -EINVAL, "cannot read '%s'; give a tar in a file", cli->operands[0]);
    int r = upload(cli, data, (size_t)status.st_size, err);
    munmap(data, (size_t)status.st_size);
    return r;
}

VERB(verb_template_tag)
{
    auto_json json_t *result = NULL;
    char *colon = strchr(cli->operands[0], ':');
    if (colon)
        *colon = '\0';
    if ((colon && option_store(cli->args, "source", text_to_json(colon + 1), err) < 0) ||
        cli_set_operand(cli, "template", 0, err) < 0 || cli_set_words(cli, "tags", 1, err) < 0 ||
        cli_call(cli, cli->verb->operation, &result, err) < 0)
        return negative(err->code);
    if (cli->json)
        cli_print_json(result);
    return 0;
}

static void print_details(const struct cli *cli, const json_t *template)
{
    (void)cli;
    const json_t *last = json_array_get(get_member(template, "builds"), 0);
    printf("  %19.19sZ  %-10s", get_text(template, "updated_at"), get_text(last, "state"));
    const char *separator = "  ";
    const char *tag = NULL;
    json_t *value = NULL;
    json_object_foreach(get_member(template, "tags"), tag, value) {
        printf("%s%s", separator, tag);
        separator = ",";
    }
}

VERB(verb_template_ls)
{
    return cli_catalog(cli, "UPDATED               LAST BUILD  TAGS", print_details, err);
}
