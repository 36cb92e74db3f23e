/* Taking a body as it comes: inflated, and split into its parts. Every byte is hostile. */
#define ZLIB_CONST
#include <zlib.h>

#include "server/dialect/dialect.h"

enum { INFLATED_BYTES = 64 << 10, GZIP_WINDOW = 16 + MAX_WBITS };

struct inflow {
    struct http_form *form;
    bool gzipped;
    bool whole; /* it stands at the end of a gzip member */
    z_stream inflater;
    int64_t plain_bytes;
    int64_t given_bytes;
};

void inflow_free(struct inflow *inflow)
{
    if (!inflow)
        return;
    http_form_free(inflow->form);
    if (inflow->gzipped)
        inflateEnd(&inflow->inflater);
    free(inflow);
}

static int pass_plain(struct parley *self, const uint8_t *data, size_t size,
                      struct cloche_error *err)
{
    struct inflow *inflow = self->inflow;
    inflow->plain_bytes += (int64_t)size;
    if (visit_check_upload(self->visit, inflow->plain_bytes, err) < 0 ||
        visit_recheck(self->visit, err) < 0)
        return negative(err->code);
    return size == 0      ? 0
           : inflow->form ? http_form_feed(inflow->form, data, size, err)
                          : self->intake->data(self, data, size, err);
}

static int pass_gzipped(struct parley *self, const uint8_t *data, size_t size,
                        struct cloche_error *err)
{
    z_stream *inflater = &self->inflow->inflater;
    uint8_t plain[INFLATED_BYTES];
    inflater->next_in = data;
    inflater->avail_in = (uInt)size;
    int r = visit_check_upload(self->visit, self->inflow->given_bytes += (int64_t)size, err);
    while (r == 0 && (inflater->avail_in > 0 || (!self->inflow->whole && !inflater->avail_out))) {
        if (self->inflow->whole)
            inflateReset(inflater);
        inflater->next_out = plain;
        inflater->avail_out = sizeof(plain);
        int status = inflate(inflater, Z_NO_FLUSH);
        if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
            return error_say(err, -EINVAL, "the body is not valid gzip");
        self->inflow->whole = status == Z_STREAM_END;
        r = pass_plain(self, plain, sizeof(plain) - inflater->avail_out, err);
    }
    return r;
}

static void fail(struct parley *self, const struct cloche_error *error)
{
    stream_close(take_ptr(&self->stream));
    visit_refuse(self->visit, error);
}

static void take(struct exchange *exchange, const uint8_t *data, size_t size)
{
    struct parley *self = visit_of(exchange)->work;
    struct cloche_error error;
    if ((self->inflow->gzipped ? pass_gzipped : pass_plain)(self, data, size, &error) < 0)
        fail(self, &error);
}

static void end(struct exchange *exchange)
{
    struct parley *self = visit_of(exchange)->work;
    struct inflow *inflow = self->inflow;
    struct cloche_error error;
    int r = inflow->gzipped && !inflow->whole
                ? error_say(&error, -EINVAL, "the body ends before its gzip stream does")
            : inflow->form ? http_form_end(inflow->form, &error)
                           : 0;
    if (r < 0 || self->intake->end(self, &error) < 0)
        fail(self, &error);
}

static int on_part(void *context, const char *name, const char *file_name, struct cloche_error *err)
{
    struct parley *self = context;
    return self->intake->part(self, name, file_name, err);
}

static int on_data(void *context, const uint8_t *data, size_t size, struct cloche_error *err)
{
    struct parley *self = context;
    return self->intake->data(self, data, size, err);
}

int parley_take_body(struct parley *self, const struct intake *intake, struct cloche_error *err)
{
    struct exchange *exchange = self->visit->exchange;
    const char *coding = http_header(exchange, "Content-Encoding");
    bool gzipped = coding && strcasecmp(coding, "gzip") == 0;
    if (coding && !gzipped && strcasecmp(coding, "identity") != 0)
        return error_invalid(err, "Content-Encoding", "Content-Encoding: only gzip is read");
    self->intake = intake;
    struct inflow *inflow = self->inflow = calloc(1, sizeof(*inflow));
    if (!inflow || (gzipped && inflateInit2(&inflow->inflater, GZIP_WINDOW) != Z_OK))
        return error_oom(err);
    inflow->gzipped = gzipped;
    int r = visit_check_upload(self->visit, exchange->length, err);
    if (r == 0 && intake->part)
        r = http_form_open(exchange, (struct http_form_reader){ on_part, on_data, self },
                           &inflow->form, err);
    if (r == 0)
        http_take_body(exchange, (struct http_body){ take, end, .streams = true });
    return r;
}

int parley_pour(struct parley *self, const uint8_t *data, size_t size, struct cloche_error *err)
{
    return stream_write_all(self->stream, data, size, self->visit->call.cancel_fd, err);
}

json_t *parley_finish(struct parley *self, struct cloche_error *err)
{
    auto_stream struct stream *stream = take_ptr(&self->stream);
    json_t *result = NULL;
    if (stream_conclude(stream, self->visit->call.cancel_fd, &result, err) < 0)
        return NULL;
    if (!(result = parley_keep(self, result)))
        error_oom(err);
    return result;
}
