/* A session's artifacts as a zip, made as the tree is read. Its names, sizes and bytes are hostile.
 * libarchive would write the frame too, but loading it takes longer than starting a sandbox. */
#define ZLIB_CONST
#include <time.h>
#include <zlib.h>

#include "computer/internal.h"
#include "files/files.h"

enum { MAX_FILES = 10000, MAX_ZIP_NAME_BYTES = 1024, STEP_BYTES = 64 << 10 };
#define MAX_ZIP_BYTES (4000 * MIB) /* leaves room for the directory within 32 bits */

enum { VERSION = 20, MADE_ON_UNIX = 3 << 8, SIZES_FOLLOW = 1 << 3, NAME_IS_UTF8 = 1 << 11 };

struct zip {
    struct filter filter;
    z_stream deflater;
    struct buffer out;       /* what is ready to give */
    struct buffer directory; /* which comes last */
    size_t given;            /* of out */
    uint64_t passed_bytes;   /* before out */
    size_t files;
    json_t *result;

    struct buffer name; /* of the file in hand, or empty */
    uint64_t start;
    uint64_t stamp;
    uint64_t crc;
};

static void put(struct buffer *out, size_t size, uint64_t value)
{
    for (size_t i = 0; i < size; i++, value >>= 8)
        buffer_add(out, &(uint8_t){ (uint8_t)value }, 1);
}

static uint64_t position(const struct zip *self)
{
    return self->passed_bytes + self->out.size;
}

/* As MS-DOS wrote a time, in UTC. */
static uint64_t stamp_of(const char *text)
{
    int64_t ms = 0;
    struct tm at;
    if (!text || time_parse(text, &ms) < 0 || !gmtime_r(&(time_t){ ms / 1000 }, &at) ||
        at.tm_year < 80 || at.tm_year > 207)
        at = (struct tm){ .tm_year = 80, .tm_mday = 1 };
    return (uint64_t)(at.tm_year - 80) << 25 |
           (uint64_t)((at.tm_mon + 1) << 21 | at.tm_mday << 16 | at.tm_hour << 11 | at.tm_min << 5 |
                      at.tm_sec / 2);
}

static void put_sums(const struct zip *self, struct buffer *out)
{
    put(out, 4, self->crc);
    put(out, 4, self->deflater.total_out);
    put(out, 4, self->deflater.total_in);
}

/* What a file's header shares with its entry in the directory. */
static void put_facts(const struct zip *self, struct buffer *out)
{
    put(out, 2, VERSION);
    put(out, 2,
        SIZES_FOLLOW | (utf8_is_valid(self->name.data, self->name.size) ? NAME_IS_UTF8 : 0));
    put(out, 2, Z_DEFLATED);
    put(out, 4, self->stamp);
    put_sums(self, out);
    put(out, 2, self->name.size);
    put(out, 2, 0);
}

static int refuse_size(struct cloche_error *err)
{
    return error_say(err, -E2BIG,
                     "a zip holds %d files and %s, with names of %d bytes; fetch them one by one",
                     MAX_FILES, size_format(MAX_ZIP_BYTES).text, MAX_ZIP_NAME_BYTES);
}

static int squeeze(struct zip *self, const uint8_t *data, size_t size, int flush,
                   struct cloche_error *err)
{
    self->deflater.next_in = data;
    self->deflater.avail_in = (unsigned)size;
    do {
        self->deflater.next_out = buffer_reserve(&self->out, STEP_BYTES);
        self->deflater.avail_out = STEP_BYTES;
        if (deflate(&self->deflater, flush) == Z_STREAM_ERROR)
            return error_oom(err);
        self->out.size += STEP_BYTES - self->deflater.avail_out;
    } while (self->deflater.avail_out == 0);
    return GREATER(position(self), self->deflater.total_in) > MAX_ZIP_BYTES ? refuse_size(err) : 0;
}

static int end_file(struct zip *self, struct cloche_error *err)
{
    int r = self->name.size ? squeeze(self, NULL, 0, Z_FINISH, err) : 0;
    if (r < 0 || !self->name.size)
        return r;
    buffer_add_text(&self->out, "PK\7\10");
    put_sums(self, &self->out);
    buffer_add_text(&self->directory, "PK\1\2");
    put(&self->directory, 2, MADE_ON_UNIX | VERSION);
    put_facts(self, &self->directory);
    put(&self->directory, 6, 0);
    put(&self->directory, 4, (uint64_t)(S_IFREG | 0644) << 16);
    put(&self->directory, 4, self->start);
    buffer_add(&self->directory, self->name.data, self->name.size);
    buffer_clear(&self->name);
    return 0;
}

/* Only regular files go in: a link would lead whoever unpacks it elsewhere. */
static int begin_file(struct zip *self, const json_t *entry, struct cloche_error *err)
{
    if (!text_equal(get_text(entry, "type"), "file"))
        return 0;
    char *name = get_bytes(entry, "path", &self->name) < 0 ? NULL : buffer_text(&self->name);
    if (!name || !*name || strlen(name) != self->name.size || !tree_path_is_plain(name))
        return error_say(err, -EBADMSG, "'" ARTIFACTS_FOLDER "' is not a folder of plain names");
    if (++self->files > MAX_FILES || self->name.size > MAX_ZIP_NAME_BYTES ||
        (uint64_t)get_integer(entry, "size_bytes", 0) > MAX_ZIP_BYTES)
        return refuse_size(err);
    /* On Windows these would name a folder above, or a drive. */
    for (char *letter = name; *letter; letter++)
        if (*letter == '\\' || (*letter == ':' && letter == name + 1) || (uint8_t)*letter < ' ')
            *letter = '_';
    deflateReset(&self->deflater);
    self->crc = 0;
    self->start = position(self);
    self->stamp = stamp_of(get_text(entry, "modified_at"));
    buffer_add_text(&self->out, "PK\3\4");
    put_facts(self, &self->out);
    buffer_add(&self->out, name, self->name.size);
    return 0;
}

static int end_zip(struct zip *self, struct cloche_error *err)
{
    uint64_t start = position(self);
    buffer_add(&self->out, self->directory.data, self->directory.size);
    buffer_add_text(&self->out, "PK\5\6");
    put(&self->out, 4, 0);
    put(&self->out, 2, self->files);
    put(&self->out, 2, self->files);
    put(&self->out, 4, self->directory.size);
    put(&self->out, 4, start);
    put(&self->out, 2, 0);
    self->result = json_pack("{s:I}", "size_bytes", (json_int_t)position(self));
    return self->result && !self->directory.failed ? 0 : error_oom(err);
}

static int take(struct zip *self, const struct event *event, struct cloche_error *err)
{
    const struct chunk *chunk = &event->chunk;
    if (event->kind != EVENT_DATA)
        return end_file(self, err) < 0    ? negative(err->code)
               : event->kind == EVENT_END ? end_zip(self, err)
                                          : begin_file(self, event->json, err);
    if (!self->name.size)
        return error_say(err, -EBADMSG, "the computer sent data that belongs to no file");
    if (chunk->size)
        self->crc = crc32_z(self->crc, chunk->data, chunk->size);
    return squeeze(self, chunk->data, chunk->size, Z_NO_FLUSH, err);
}

static int read_event(struct stream *stream, struct event *event, struct cloche_error *err)
{
    struct zip *self = CONTAINER_OF(stream, struct zip, filter.stream);
    if (self->given == self->out.size) {
        self->passed_bytes += self->given;
        self->given = self->out.size = 0;
    }
    while (self->out.size == 0 && !self->result) {
        int r = stream_read(self->filter.inner, event, err);
        if (r == -ENOENT && self->files == 0 && error_is(err, "not_found"))
            *event = (struct event){ EVENT_END };
        else if (r <= 0)
            return r;
        if (take(self, event, err) < 0)
            return negative(err->code);
        if (self->out.failed)
            return error_oom(err);
    }
    size_t size = LESSER(self->out.size - self->given, STEP_BYTES);
    *event = size ? (struct event){ EVENT_DATA,
                                    { .offset = self->passed_bytes + self->given,
                                      .data = self->out.data + self->given,
                                      .size = size } }
                  : (struct event){ EVENT_END, .json = self->result };
    self->given += size;
    return 1;
}

static void close_stream(struct stream *stream)
{
    struct zip *self = CONTAINER_OF(stream, struct zip, filter.stream);
    stream_close(self->filter.inner);
    deflateEnd(&self->deflater);
    buffer_clear(&self->out);
    buffer_clear(&self->directory);
    buffer_clear(&self->name);
    json_decref(self->result);
    free(self);
}

int artifacts_zip(const struct call *call, const json_t *args, struct stream **out,
                  struct cloche_error *err)
{
    static const struct stream_methods methods = { read_event, filter_readiness,
                                                   .close = close_stream };
    struct zip *self = calloc(1, sizeof(*self));
    if (!self)
        return error_oom(err);
    self->filter.stream.methods = &methods;
    auto_stream struct stream *stream = &self->filter.stream;
    auto_json json_t *tree = json_copy((json_t *)args);
    if (set_text(tree, "path", ARTIFACTS_FOLDER) < 0 ||
        deflateInit2(&self->deflater, Z_BEST_SPEED, Z_DEFLATED, -MAX_WBITS, MAX_MEM_LEVEL,
                     Z_DEFAULT_STRATEGY) != Z_OK)
        return error_oom(err);
    int r = session_open_file(call, "file.read_tree", tree, &self->filter.inner, err);
    if (r == 0)
        *out = take_ptr(&stream);
    return r;
}
