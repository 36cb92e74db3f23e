/* File work, between the host and init. Every byte from init is hostile. */
#include "wire/files.h"

#include <string.h>

/* The year 9999, the last that RFC 3339 can write. */
#define LAST_MS INT64_C(253402300799999)
enum { MAX_NAME_BYTES = 255 };

static void put_span(struct buffer *out, struct span span)
{
    put_u32(out, (uint32_t)span.size);
    buffer_add(out, span.data, span.size);
}

static struct span read_span(struct reader *reader)
{
    size_t size = read_u32(reader);
    const uint8_t *data = read_bytes(reader, size);
    return (struct span){ data, data ? size : 0 };
}

static const char *take_string(struct span *list)
{
    const char *start = (const char *)list->data;
    size_t length = list->size ? strnlen(start, list->size) : 0;
    if (length == list->size)
        return NULL;
    *list = (struct span){ list->data + length + 1, list->size - length - 1 };
    return start;
}

bool xattr_next(struct span *list, const char **name, const char **value)
{
    return (*name = take_string(list)) && (*value = take_string(list));
}

void file_request_encode(const struct file_request *request, struct buffer *out)
{
    put_u32(out, request->verb);
    const char *const texts[] = { request->user, request->root,  request->cwd,
                                  request->path, request->other, request->owner };
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        put_text(out, texts[i]);
    put_u32(out, request->flags);
    put_u32(out, request->mode);
    put_u64(out, request->offset);
    put_u64(out, request->length);
    put_span(out, request->old_text);
    put_span(out, request->new_text);
    if (request->flags & FILE_LATER_FLAGS)
        put_u8(out, 0);
}

int file_request_decode(struct reader *reader, struct file_request *out)
{
    out->verb = read_below(reader, FILE_VERB_COUNT);
    const char **const texts[] = { &out->user, &out->root,  &out->cwd,
                                   &out->path, &out->other, &out->owner };
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        *texts[i] = read_text(reader, FILE_MAX_PATH_BYTES);
    out->flags = read_u32(reader);
    out->mode = read_below(reader, 010000);
    out->offset = read_u64(reader);
    out->length = read_u64(reader);
    out->old_text = read_span(reader);
    out->new_text = read_span(reader);
    if (out->flags & FILE_LATER_FLAGS)
        read_u8(reader);
    return read_end(reader);
}

void file_entry_encode(const struct file_entry *entry, struct buffer *out)
{
    put_text(out, entry->path);
    put_text(out, entry->target);
    put_text(out, entry->owner);
    put_text(out, entry->group);
    put_u32(out, entry->type);
    put_u32(out, entry->change);
    put_u32(out, entry->mode);
    put_u32(out, entry->uid);
    put_u32(out, entry->gid);
    put_u8(out, entry->read_only);
    put_u64(out, entry->size);
    put_u64(out, (uint64_t)entry->modified_ms);
    put_u64(out, (uint64_t)entry->created_ms);
    if (!entry->detailed)
        return;
    put_span(out, entry->xattrs);
    put_text(out, entry->resolved);
    put_u32(out, entry->resolved_type);
    put_u32(out, entry->resolved_mode);
}

/* JSON's integers are signed. */
static uint64_t read_amount(struct reader *reader)
{
    return read_u64(reader) & INT64_MAX;
}

static int64_t read_time(struct reader *reader)
{
    int64_t ms = (int64_t)read_u64(reader);
    return LESSER(GREATER(ms, 0), LAST_MS);
}

int file_entry_decode(struct reader *reader, struct file_entry *out)
{
    out->path = read_text(reader, FILE_MAX_PATH_BYTES);
    out->target = read_text(reader, FILE_MAX_PATH_BYTES);
    out->owner = read_text(reader, MAX_NAME_BYTES);
    out->group = read_text(reader, MAX_NAME_BYTES);
    out->type = read_below(reader, TYPE_COUNT);
    out->change = read_below(reader, CHANGE_COUNT);
    out->mode = read_below(reader, 010000);
    out->uid = read_u32(reader);
    out->gid = read_u32(reader);
    out->read_only = read_u8(reader);
    out->size = read_amount(reader);
    out->modified_ms = read_time(reader);
    out->created_ms = read_time(reader);
    out->detailed = reader->left > 0;
    if (out->detailed) {
        out->xattrs = read_span(reader);
        out->resolved = read_text(reader, FILE_MAX_PATH_BYTES);
        out->resolved_type = read_below(reader, TYPE_COUNT);
        out->resolved_mode = read_below(reader, 010000);
    }
    return read_end(reader);
}

void file_totals_encode(const struct file_totals *totals, struct buffer *out)
{
    put_u64(out, totals->bytes);
    put_u64(out, totals->count);
    put_u64(out, totals->skipped);
}

int file_report_decode(struct frame *frame, enum file_verb verb, struct file_report *out)
{
    struct reader *reader = &frame->payload;
    bool gives_data = verb == FILE_READ || verb == FILE_PACK || verb == FILE_CONNECT;
    bool gives_entries = verb == FILE_STAT || verb == FILE_LIST || verb == FILE_FIND ||
                         verb == FILE_WATCH || verb == FILE_PACK;
    out->type = frame->type;
    if (frame->type == FILE_ENTRY && gives_entries)
        return file_entry_decode(reader, &out->entry);
    if (frame->type == FILE_DATA && gives_data) {
        out->data.size = reader->left;
        out->data.data = read_bytes(reader, reader->left);
    } else if (frame->type == FILE_DONE) {
        out->totals.bytes = read_amount(reader);
        out->totals.count = read_amount(reader);
        out->totals.skipped = read_amount(reader);
    } else if (frame->type == GUEST_FAILED) {
        read_below(reader, FAILURE_COUNT);
        guest_error_decode(reader, &out->error);
    } else {
        return -EBADMSG;
    }
    return read_end(reader);
}
