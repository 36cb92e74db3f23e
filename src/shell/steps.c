/* Having remote.sh take a step, and telling why one failed. */
#include <signal.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "shell/shell.h"

enum { STEP_TIMEOUT_MS = 20000, MAX_SWEEPS = 100, SAID_BYTES = 400 };
#define MAX_TEXT_BYTES (16 * MIB)

void step_send(struct transport *transport, struct step step)
{
    transport_put(transport, step.name);
    for (size_t i = 0; i < STEP_VALUES; i++)
        transport_put(transport, step.values[i]);
}

/* A utility ends its complaint with the cause, in words that the C libraries agree on. */
static int find_cause(const char *said)
{
    static const int codes[] = { ENOENT, EACCES, EPERM,   EROFS,     ENOSPC, EDQUOT,
                                 EEXIST, EISDIR, ENOTDIR, ENOTEMPTY, EFBIG };
    size_t length = strlen(said);
    for (size_t i = 0; i < ARRAY_SIZE(codes); i++) {
        const char *words = strerror(codes[i]);
        if (length > strlen(words) && text_equal(said + length - strlen(words), words))
            return -codes[i];
    }
    return 0;
}

/* A failure that init could have had gets the type that it would have. */
static int explain(const char *doing, const char *status, struct buffer *text,
                   struct cloche_error *err)
{
    char said[SAID_BYTES];
    text_one_line(said, sizeof(said), text->data, text->size);
    int code = text_equal(status, "127") || !buffer_text(text) ? 0 : find_cause(buffer_text(text));
    error_say(err, code ? code : -EIO, "%s: a command on the machine exited with status %.8s%s%s",
              doing, status, *said ? ": " : "", said);
    return code ? code : negative(error_retype(err, "guest_command_failed"));
}

int step_await(struct transport *transport, struct listener *listener, const char *doing,
               int64_t deadline, struct cloche_error *err)
{
    struct token mark = { 0 };
    auto_buffer struct buffer text = { 0 };
    for (struct token token;;) {
        int r = transport_next(transport, &token, -1, deadline, err);
        bool failing = mark.letter == 'Z';
        if (r == 0 && !token.letter && listener && listener->sink && !failing)
            r = listener->sink->data(listener->sink, token.data, token.size, err);
        else if (r == 0 && !token.letter)
            buffer_add(&text, token.data, token.size);
        else if (r == 0 && failing)
            return explain(doing, mark.line, &text, err);
        else if (r == 0 && listener && listener->hear && token.letter != 'Z')
            r = buffer_text(&text) ? listener->hear(listener, mark.letter, mark.line, &text, err)
                                   : error_oom(err);
        if (r < 0 || token.letter == 'K')
            return r;
        if (text.size > MAX_TEXT_BYTES)
            return error_say(err, -EBADMSG, "%s: the machine's answer is too long", doing);
        if (token.letter) {
            mark = token;
            text.size = 0;
        }
    }
}

struct keeping {
    struct listener listener;
    struct buffer *out;
};

static int keep(struct listener *listener, char letter, const char *line, struct buffer *text,
                struct cloche_error *err)
{
    (void)line;
    struct buffer *out = CONTAINER_OF(listener, struct keeping, listener)->out;
    if (!letter)
        buffer_add(out, text->data, text->size);
    return out->failed ? error_oom(err) : 0;
}

int step_take(struct transport *transport, struct step step, struct buffer *out,
              struct cloche_error *err)
{
    struct keeping keeping = { { keep }, out };
    step_send(transport, step);
    return step_await(transport, out ? &keeping.listener : NULL, "cannot use the machine",
                      deadline_after(STEP_TIMEOUT_MS), err);
}

int step_sweep(struct transport *transport, const char *nonce, int signal, struct cloche_error *err)
{
    char number[16];
    snprintf(number, sizeof(number), "%d", signal);
    for (int sweeps = 1;; sweeps++) {
        auto_buffer struct buffer dots = { 0 };
        int r = step_take(transport, (struct step){ "sweep", { nonce ? nonce : "*", number } },
                          &dots, err);
        if (r < 0 || signal != SIGKILL || dots.size == 0 || sweeps == MAX_SWEEPS)
            return r < 0 ? r : (int)dots.size;
    }
}
