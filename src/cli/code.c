/* The verbs of the code interpreter. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/signalfd.h>

#include "base/base64.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/text.h"
#include "cli/cli.h"
#include "model/result.h"

#define MAX_CODE_BYTES (4 * MIB)
enum { EXIT_INTERRUPTED = 128 + SIGINT };

static int read_code(struct cli *cli, struct cloche_error *err)
{
    if (cli->operand_count > 1)
        return cli_set_operand(cli, "code", 1, err);
    auto_buffer struct buffer code = { 0 };
    if (isatty(STDIN_FILENO))
        cli_say("reading the code from the terminal; Ctrl-D runs it");
    int r = read_all(STDIN_FILENO, MAX_CODE_BYTES, &code);
    if (r == -EFBIG)
        return error_say(err, -E2BIG, "the code has more than 4 MiB; copy it in as a file");
    return r < 0 ? error_set(err, r, "read the code")
                 : option_store(cli->args, "code", bytes_to_json(code.data, code.size), err);
}

/* The name is ours: nothing of it comes from the sandbox. No file is replaced. */
static int save_image(const char *folder, const char *form, const char *encoded,
                      struct cloche_error *err)
{
    auto_buffer struct buffer image = { 0 };
    if (base64_decode(encoded, strlen(encoded), &image) < 0)
        return error_say(err, -EBADMSG, "an image from the sandbox is not in base64");
    char path[PATH_MAX];
    int r = dir_make_all(AT_FDCWD, folder, 0777);
    r = r < 0 ? r : -EEXIST;
    for (unsigned number = 1; r == -EEXIST; number++)
        if ((r = text_format(path, sizeof(path), "%s/%u.%s", folder, number, form)) == 0)
            r = file_create(AT_FDCWD, path, 0666, image.data, image.size);
    if (r < 0)
        return error_set(err, r, "save an image in '%s'", folder);
    cli_say("saved %s", path);
    return 0;
}

static void print_text(const json_t *text, FILE *file)
{
    size_t size = json_string_length(text);
    if (size == 0)
        return;
    fwrite(json_string_value(text), 1, size, file);
    if (json_string_value(text)[size - 1] != '\n')
        fputc('\n', file);
}

static int print_result(const struct cli *cli, const json_t *result, struct cloche_error *err)
{
    print_text(get_member(result, "text"), stdout);
    const char *form = get_text(result, "png") ? "png" : "jpeg";
    const char *folder = get_text(cli->local, "images");
    if (!get_text(result, form))
        return 0;
    fflush(stdout);
    if (folder)
        return save_image(folder, form, get_text(result, form), err);
    cli_say("that is an image; --images DIR saves it");
    return 0;
}

static void explain(const json_t *execution)
{
    const json_t *error = get_member(execution, "error");
    const json_t *traceback = get_member(error, "traceback");
    const json_t *notes = get_member(execution, "notes");
    const char *message = get_text(execution, "message");
    print_text(traceback, stderr);
    if (message)
        cli_say("%s", message);
    else if (error && !json_string_length(traceback) &&
             !text_equal(get_text(error, "name"), "ExitStatus"))
        fprintf(stderr, "%s: %s\n", get_text(error, "name"), get_text(error, "value"));
    for (size_t i = 0; i < json_array_size(notes); i++) {
        const json_t *note = json_array_get(notes, i);
        if (!text_equal(get_text(note, "kind"), get_text(execution, "reason")))
            cli_say("%s", get_text(note, "message"));
    }
    if (get_integer(execution, "dropped_bytes", 0))
        cli_say("%lld bytes of output are left out",
                (long long)get_integer(execution, "dropped_bytes", 0));
}

static int status_of(const json_t *execution)
{
    const char *reason = get_text(execution, "reason");
    const json_t *error = get_member(execution, "error");
    uint64_t status = 0;
    if (text_equal(reason, "timeout") || text_equal(reason, "interrupted"))
        return text_equal(reason, "timeout") ? EXIT_TIMEOUT : EXIT_INTERRUPTED;
    if (text_equal(get_text(error, "name"), "ExitStatus") &&
        text_to_u64(get_text(error, "value"), UINT8_MAX, &status) == 0 && status)
        return (int)status;
    return (int)get_integer(execution, "exit_code", error != NULL);
}

/* Ctrl-C leaves through the stream's closing, which interrupts the code. */
static int catch_signals(void)
{
    sigset_t caught;
    sigemptyset(&caught);
    sigaddset(&caught, SIGINT);
    sigaddset(&caught, SIGTERM);
    signal(SIGPIPE, SIG_IGN);
    int fd = signalfd(-1, &caught, SFD_CLOEXEC);
    if (fd >= 0)
        sigprocmask(SIG_BLOCK, &caught, NULL);
    return fd;
}

static int print_event(const struct cli *cli, const struct event *event, struct cloche_error *err)
{
    int r = event->kind == EVENT_ITEM ? print_result(cli, event->json, err) : 0;
    if (event->kind == EVENT_DATA)
        fwrite(event->chunk.data, 1, event->chunk.size,
               event->chunk.source == SOURCE_STDERR ? stderr : stdout);
    return r == 0 && (fflush(stdout) != 0 || ferror(stdout)) ? error_errno(err, "write to stdout")
                                                             : r;
}

VERB(verb_code)
{
    auto_stream struct stream *stream = NULL;
    if (cli->json && get_text(cli->local, "images"))
        return error_say(err, -EINVAL, "--json has the images in it; leave out --images");
    if (cli_set_operand(cli, "sandbox", 0, err) < 0 || read_code(cli, err) < 0 ||
        cli_open(cli, "code.run", cli->json, &stream, err) < 0)
        return negative(err->code);
    auto_close int signal_fd = catch_signals();
    struct event event;
    int r = 0;
    while ((r = stream_next(stream, &event, signal_fd, NO_DEADLINE, err)) == 0 &&
           event.kind != EVENT_END && (r = print_event(cli, &event, err)) == 0)
        continue;
    struct signalfd_siginfo caught;
    if (r == -ECANCELED && read_exactly(signal_fd, &caught, sizeof(caught)) == 0)
        return 128 + (int)caught.ssi_signo;
    if (r < 0)
        return r;
    if (cli->json)
        cli_print_json(event.json);
    else
        explain(event.json);
    return status_of(event.json);
}

static void print_context(const json_t *context)
{
    printf("%-16s  %-10s  %5lld  %.19sZ  ", get_text(context, "name"),
           get_text(context, "language"), (long long)get_integer(context, "execution_count", 0),
           get_text(context, "created_at"));
    cli_print_bytes(context, "cwd", false);
    putchar('\n');
}

VERB(verb_context)
{
    const char *operation = cli->verb->operation;
    auto_json json_t *answer = NULL;
    if (cli_set_operand(cli, "sandbox", 0, err) < 0 ||
        cli_set_operand(cli, text_equal(operation, "code.create") ? "name" : "context", 1, err) <
            0 ||
        cli_call(cli, operation, &answer, err) < 0)
        return negative(err->code);
    const json_t *items = get_member(answer, "items");
    if (cli->json)
        cli_print_json(items ? items : answer);
    else if (!items)
        puts(get_text(answer, "name"));
    else
        printf("%-16s  %-10s  %5s  %-20s  %s\n", "NAME", "LANGUAGE", "RUNS", "CREATED", "CWD");
    for (size_t i = 0; !cli->json && i < json_array_size(items); i++)
        print_context(json_array_get(items, i));
    return 0;
}

OPTION_SETTER(set_images_option)
{
    return option_store(cli->local, option->name, json_string(value), err);
}
