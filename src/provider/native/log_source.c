/* The log that a keeper writes, read with or without it. */
#include "provider/log_stream.h"
#include "provider/native/native.h"

struct kept_log {
    struct log_source source;
    struct target target;
    int folder_fd;
    struct journal_reader reader;
    struct channel waiting;
};

static struct kept_log *self_of(struct log_source *source)
{
    return CONTAINER_OF(source, struct kept_log, source);
}

static int seek(struct log_source *source, uint64_t position)
{
    struct kept_log *self = self_of(source);
    journal_reader_close(&self->reader);
    int r = journal_seek(&self->reader, self->folder_fd, JOURNAL_LOG, position);
    source->position = self->reader.position;
    return r;
}

static int read_entry(struct log_source *source, struct journal_entry *out)
{
    int r = journal_read(&self_of(source)->reader, out);
    source->position = self_of(source)->reader.position;
    return r;
}

/* Following ends when the keeper does. */
static enum log_news await(struct log_source *source)
{
    struct kept_log *self = self_of(source);
    struct frame frame = { 0 };
    struct cloche_error ignored;
    auto_json json_t *args = json_pack("{s:I}", "position", (json_int_t)source->position);
    int r = self->waiting.fd >= 0
                ? 0
                : keeper_ask(&self->target, "await_log", args, &self->waiting, &ignored);
    source->wait_fd = self->waiting.fd;
    if (r == 0 && (r = channel_receive(&self->waiting, &frame)) == 0)
        return LOG_NOT_YET;
    channel_close(&self->waiting);
    return r > 0 && frame.type == RPC_REPLY ? LOG_LOOK_AGAIN : LOG_OVER;
}

static void close_source(struct log_source *source)
{
    struct kept_log *self = self_of(source);
    journal_reader_close(&self->reader);
    close_fd(&self->folder_fd);
    channel_close(&self->waiting);
    free(self);
}

int log_stream_open(const struct target *target, const json_t *args, struct stream **out,
                    struct cloche_error *err)
{
    struct kept_log *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    *self = (struct kept_log){ { seek, read_entry, await, close_source, .wait_fd = -1 },
                               *target,
                               folder_open(target),
                               .waiting.fd = -1 };
    struct cloche_error ignored;
    int r = log_stream_take(&self->source, args, out, err);
    if (r == 0)
        BEST_EFFORT(keeper_call(target, "touch", NULL, NULL, &ignored));
    return r;
}
