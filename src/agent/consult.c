/* Getting one reply out of the model, through rate limits, broken streams and a full context. */
#include "agent/internal.h"
#include "base/clock.h"
#include "base/fd.h"
#include "base/random.h"

enum { MAX_ATTEMPTS = 7, FIRST_PAUSE_MS = 250 };

/* Makes the next attempt differ, or gives the time to wait before it; -1 if none would do. */
static int64_t mend(struct run *self, const struct reply *reply, int attempt)
{
    int64_t before = context_tokens(self->messages);
    if (reply->fault == FAULT_TOO_LONG) {
        self->room_tokens = before * 2 / 3;
        context_fit(self->messages, self->room_tokens);
        return context_tokens(self->messages) < before ? 0 : -1;
    }
    if (reply->fault == FAULT_IMAGES) {
        self->vision = false;
        context_keep_images(self->messages, 0);
        return context_tokens(self->messages) < before ? 0 : -1;
    }
    uint32_t pause_ms = (uint32_t)FIRST_PAUSE_MS << (attempt - 1);
    return reply->fault == FAULT_FINAL ? -1
           : reply->retry_after_ms     ? reply->retry_after_ms
                                       : pause_ms + random_below(pause_ms / 4);
}

/* A server that counts nothing must not escape the budget. */
static void guess_usage(const struct run *self, struct reply *reply)
{
    reply->input_tokens = context_tokens(self->messages) + context_tokens(self->tools);
    reply->output_tokens = (int64_t)reply_size(reply) / 3 + 1;
}

int run_consult(struct run *self, struct reply *reply, struct cloche_error *err)
{
    struct prompt prompt = { buffer_text(&self->instructions), self->tools, self->messages,
                             self->model->output_tokens };
    context_fit(self->messages, self->room_tokens);
    for (int attempt = 1;; attempt++) {
        reply_clear(reply);
        int r = model_ask(self->model, &prompt, self->call.cancel_fd, reply, err);
        if (r == 0 && !reply->input_tokens && !reply->output_tokens)
            guess_usage(self, reply);
        self->input_tokens += reply->input_tokens;
        self->output_tokens += reply->output_tokens;
        if (r == 0 || r == -ECANCELED)
            return r;
        int64_t pause_ms = attempt < MAX_ATTEMPTS ? mend(self, reply, attempt) : -1;
        if (pause_ms < 0)
            return negative(error_retype(err, reply->fault == FAULT_TOO_LONG ? "context_exceeded"
                                                                             : "model_error"));
        json_t *details =
            json_pack("{s:i,s:I,s:o}", "attempt", attempt, "pause_ms", (json_int_t)pause_ms,
                      "message", conceal_text(self->hidden, err->message));
        if (assignment_record(self->work, "retry", details, NULL, err) < 0)
            return negative(err->code);
        if (fd_wait(self->call.cancel_fd, POLLIN, -1, clock_now_ms() + pause_ms) != -ETIMEDOUT)
            return error_say(err, -ECANCELED, "the turn is ending");
    }
}
