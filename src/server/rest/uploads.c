/* Operations whose body is no JSON. A file or a tree goes on as it comes, and counts only once the
 * body has ended as it should. An archive is kept in a nameless file on its way in or out. */
#include "base/fd.h"
#include "base/text.h"
#include "server/rest/internal.h"

static int pass_frame(struct errand *self, const struct frame *frame, struct cloche_error *err)
{
    const struct reader *payload = &frame->payload;
    auto_json json_t *entry = NULL;
    if (self->input_ended)
        return error_say(err, -EINVAL, "a frame follows the end of the input");
    self->input_ended = frame->type == REMOTE_END_INPUT;
    if (frame->type == REMOTE_INPUT)
        return stream_write_all(self->stream, payload->next, payload->left,
                                self->visit->call.cancel_fd, err);
    if (frame->type == RPC_ITEM)
        return json_read_bounded(payload->next, payload->left, &entry, err) < 0
                   ? negative(err->code)
                   : stream_control(self->stream, "entry", entry, err);
    return self->input_ended || frame->type == REMOTE_ALIVE
               ? 0
               : error_say(err, -EINVAL, "a frame is of a type that is not known");
}

static int pass_frames(struct errand *self, const uint8_t *data, size_t size,
                       struct cloche_error *err)
{
    channel_feed(&self->frames, data, size);
    int r = self->frames.in.failed ? error_oom(err) : 0;
    for (struct frame frame; r == 0 && channel_has_frame(&self->frames);)
        r = channel_receive(&self->frames, &frame) < 0
                ? error_say(err, -EINVAL, "a frame is longer than %d bytes", REMOTE_MAX_INPUT_BYTES)
                : pass_frame(self, &frame, err);
    return r;
}

static int spool(struct errand *self, const uint8_t *data, size_t size, struct cloche_error *err)
{
    if (home_count_written(self->visit->server->manager, &self->unchecked_bytes, size, err) < 0)
        return negative(err->code);
    int r = write_all(self->archive_fd, data, size);
    return r < 0 ? error_set(err, r, "keep the archive") : 0;
}

static void take(struct exchange *exchange, const uint8_t *data, size_t size)
{
    struct errand *self = errand_of(exchange);
    struct cloche_error error;
    self->received_bytes += (int64_t)size;
    int r = visit_check_upload(self->visit, self->received_bytes, &error);
    if (r == 0)
        r = visit_recheck(self->visit, &error);
    if (r == 0)
        r = !self->stream ? spool(self, data, size, &error)
            : self->framed
                ? pass_frames(self, data, size, &error)
                : stream_write_all(self->stream, data, size, self->visit->call.cancel_fd, &error);
    if (r == 0)
        return;
    stream_close(take_ptr(&self->stream));
    close_fd(&self->archive_fd);
    visit_refuse(self->visit, &error);
}

static int conclude(struct errand *self, json_t **out, struct cloche_error *err)
{
    struct call *call = &self->visit->call;
    if (!self->stream) {
        call->archive_fd = self->received_bytes > 0 && lseek(self->archive_fd, 0, SEEK_SET) == 0
                               ? self->archive_fd
                               : 0;
        return ops_call(call, self->operation->name, self->args, out, err);
    }
    if (self->framed && !self->input_ended)
        return error_say(err, -EINVAL, "the body ends before the frame that ends the input");
    int r = stream_end_input(self->stream, err);
    return r < 0 ? r : stream_finish(self->stream, call->cancel_fd, out, err);
}

static void end(struct exchange *exchange)
{
    struct errand *self = errand_of(exchange);
    struct cloche_error error;
    auto_json json_t *result = NULL;
    if (conclude(self, &result, &error) < 0)
        visit_refuse(self->visit, &error);
    else
        errand_answer(self, result);
}

static int check_head(const struct errand *self, struct cloche_error *err)
{
    const struct exchange *exchange = self->visit->exchange;
    const char *coding = http_header(exchange, "Content-Encoding");
    if (http_header(exchange, "Content-Range"))
        return error_invalid(err, "Content-Range",
                             "Content-Range: a file is written whole or not at all");
    if (coding && strcasecmp(coding, "identity") != 0)
        return error_invalid(err, "Content-Encoding",
                             "Content-Encoding: send the bytes as they are");
    if (http_header_lists(exchange, "Content-Type", "multipart/form-data"))
        return error_invalid(err, "Content-Type",
                             "Content-Type: send the bytes alone, and not in a form");
    if (self->operation->cargo == CARGO_TREE_IN && !self->framed)
        return error_invalid(err, "Content-Type", "Content-Type: a tree is sent as " FRAMES_TYPE);
    return visit_check_upload(self->visit, exchange->length, err);
}

int upload_begin(struct errand *self, struct cloche_error *err)
{
    struct visit *visit = self->visit;
    self->framed = http_header_lists(visit->exchange, "Content-Type", FRAMES_TYPE);
    int r = check_head(self, err);
    if (r == 0 && self->operation->cargo != CARGO_ARCHIVE_IN)
        r = ops_open(&visit->call, self->operation->name, self->args, false, &self->stream, err);
    else if (r == 0 && (r = ops_check(&visit->call, self->operation->name, self->args, err)) == 0)
        r = self->archive_fd = manager_open_scratch(visit->server->manager, err);
    if (r >= 0)
        http_take_body(visit->exchange, (struct http_body){ take, end, .streams = true });
    return LESSER(r, 0);
}

int archive_reply(struct errand *self, struct cloche_error *err)
{
    struct visit *visit = self->visit;
    auto_json json_t *result = NULL;
    if (home_check_room(visit->server->manager, err) < 0 ||
        (visit->call.archive_fd = self->archive_fd =
             manager_open_scratch(visit->server->manager, err)) < 0 ||
        ops_call(&visit->call, self->operation->name, self->args, &result, err) < 0)
        return negative(err->code);
    json_object_del(result, "items");
    auto_free char *said = json_dumps(result, JSON_COMPACT | JSON_ENSURE_ASCII);
    if (!said)
        return error_oom(err);
    http_reply_file(visit->exchange, 200,
                    get_member(self->args, "bundle") ? BYTES_TYPE : ARCHIVE_TYPE,
                    take_fd(&self->archive_fd));
    http_add_header(visit->exchange, RESULT_HEADER, "%s", said);
    visit_guard_reply(visit);
    return 0;
}
