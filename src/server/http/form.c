/* Reading multipart/form-data. */
#include <stdlib.h>

#include "base/text.h"
#include "server/http/internal.h"

enum { WINDOW_BYTES = 128 << 10 };

struct http_form {
    struct MHD_PostProcessor *parser;
    struct http_form_reader reader;
    struct buffer empty_part; /* the names of this part, while it has had no data */
    struct cloche_error error;
};

/* A part's start shows only as an offset of 0, which comes twice if the first has no data. */
static int note_start(struct http_form *self, const char *name, const char *file_name)
{
    auto_buffer struct buffer before = self->empty_part;
    self->empty_part = (struct buffer){ 0 };
    buffer_add_format(&self->empty_part, "%s\n%s", name, file_name ? file_name : "");
    if (!buffer_text(&self->empty_part))
        return error_oom(&self->error);
    return before.size && text_equal((char *)before.data, (char *)self->empty_part.data)
               ? 0
               : self->reader.part(self->reader.context, name, file_name, &self->error);
}

static enum MHD_Result on_data(void *context, enum MHD_ValueKind kind, const char *name,
                               const char *file_name, const char *type, const char *coding,
                               const char *data, uint64_t offset, size_t size)
{
    (void)kind, (void)type, (void)coding;
    struct http_form *self = context;
    if (self->error.code || (offset == 0 && note_start(self, name ? name : "", file_name) < 0))
        return MHD_NO;
    /* A reader that succeeds may have described a failure on its way. */
    self->error.code = 0;
    if (size == 0)
        return MHD_YES;
    self->empty_part.size = 0;
    if (self->reader.data(self->reader.context, (const uint8_t *)data, size, &self->error) < 0)
        return MHD_NO;
    self->error.code = 0;
    return MHD_YES;
}

int http_form_open(struct exchange *exchange, struct http_form_reader reader,
                   struct http_form **out, struct cloche_error *err)
{
    auto_free struct http_form *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    self->reader = reader;
    if (http_header_lists(exchange, "Content-Type", "multipart/form-data"))
        self->parser = MHD_create_post_processor(transaction_of(exchange)->theirs, WINDOW_BYTES,
                                                 on_data, self);
    if (!self->parser)
        return error_invalid(err, "Content-Type",
                             "Content-Type: give multipart/form-data with its boundary");
    *out = take_ptr(&self);
    return 0;
}

static int judge(const struct http_form *self, enum MHD_Result result, struct cloche_error *err)
{
    if (self->error.code)
        *err = self->error;
    else if (result != MHD_YES)
        error_say(err, -EINVAL, "the form is malformed, or was cut short");
    return self->error.code || result != MHD_YES ? negative(err->code) : 0;
}

int http_form_feed(struct http_form *form, const uint8_t *data, size_t size,
                   struct cloche_error *err)
{
    return judge(form, MHD_post_process(form->parser, (const char *)data, size), err);
}

int http_form_end(struct http_form *form, struct cloche_error *err)
{
    return judge(form, MHD_destroy_post_processor(take_ptr(&form->parser)), err);
}

void http_form_free(struct http_form *form)
{
    if (!form)
        return;
    form->error.code = -ECANCELED;
    if (form->parser)
        MHD_destroy_post_processor(form->parser);
    buffer_clear(&form->empty_part);
    free(form);
}
