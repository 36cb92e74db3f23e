/* What a driver and the host say to each other. The driver is as hostile as the code that it runs:
 * it can say anything of its own run, and no more than that. */
#include <limits.h>
#include <stdio.h>

#include "base/text.h"
#include "code/internal.h"

enum { MARK_BYTES = 1 + MARK_DIGITS, MAX_PRELUDE_BYTES = 600 };

int request_encode(const char *mark, int64_t number, const json_t *args, struct buffer *out)
{
    const char *code = get_text(args, "code");
    buffer_add_format(out, "%s%c%lld%c", mark, '\0', (long long)number, '\0');
    buffer_add(out, code ? code : "", code ? strlen(code) + 1 : 1);
    const char *name = NULL;
    json_t *value = NULL;
    int r = 0;
    json_object_foreach(code ? get_member(args, "env") : NULL, name, value) {
        buffer_add_format(out, "%s=", name);
        r |= bytes_from_json(value, out);
        buffer_add(out, "", 1);
    }
    buffer_add(out, "", 1);
    return r < 0 || out->failed ? -ENOMEM : 0;
}

void decoder_clear(struct decoder *decoder)
{
    buffer_clear(&decoder->lanes[0].held);
    buffer_clear(&decoder->lanes[1].held);
    buffer_clear(&decoder->message);
    buffer_clear(&decoder->prelude);
}

void decoder_reset(struct decoder *decoder, const char *mark, enum stage stage)
{
    decoder_clear(decoder);
    *decoder = (struct decoder){ .lanes = { { .stage = stage }, { .stage = stage } } };
    snprintf(decoder->mark, sizeof(decoder->mark), "\x1e%s", mark);
}

int decoder_feed(struct decoder *decoder, const struct chunk *chunk)
{
    struct lane *lane = &decoder->lanes[chunk->source == SOURCE_STDERR];
    buffer_drop_front(&lane->held, lane->used);
    lane->used = 0;
    buffer_add(&lane->held, chunk->data, chunk->size);
    return lane->held.failed ? -ENOMEM : 0;
}

bool decoder_has_begun(const struct decoder *decoder)
{
    return decoder->lanes[0].stage != STAGE_BEFORE || decoder->lanes[1].stage != STAGE_BEFORE;
}

bool decoder_has_ended(const struct decoder *decoder)
{
    return decoder->lanes[0].stage == STAGE_AFTER && decoder->lanes[1].stage == STAGE_AFTER;
}

/* How much comes before a mark, or before what more bytes could make a mark or a character. */
static size_t count_plain(const struct decoder *decoder, const uint8_t *data, size_t size,
                          bool last)
{
    const uint8_t *found = memmem(data, size, decoder->mark, MARK_BYTES);
    if (found || last)
        return found ? (size_t)(found - data) : size;
    for (size_t tail = LESSER(size, MARK_BYTES - 1); tail > 0; tail--)
        if (memcmp(data + size - tail, decoder->mark, tail) == 0)
            return size - tail;
    return size - utf8_unfinished(data, size);
}

static enum finding end_message(struct decoder *decoder, json_t **message)
{
    struct cloche_error ignored;
    bool good =
        !decoder->overflowed && !decoder->message.failed &&
        json_read_bounded(decoder->message.data, decoder->message.size, message, &ignored) == 0;
    buffer_clear(&decoder->message);
    decoder->overflowed = false;
    return good ? FOUND_MESSAGE : FOUND_BAD_MESSAGE;
}

static enum finding obey(struct decoder *decoder, struct lane *lane, const uint8_t *line,
                         size_t size, json_t **message)
{
    if (*line == 'B' || *line == 'E') {
        lane->stage = *line == 'B' ? STAGE_WITHIN : STAGE_AFTER;
    } else if (*line == '{' || *line == '+') {
        if (*line == '{') {
            decoder->message.size = 0;
            decoder->overflowed = false;
        }
        decoder->overflowed |= size - 1 > MAX_MESSAGE_BYTES - decoder->message.size;
        if (!decoder->overflowed)
            buffer_add(&decoder->message, line + 1, size - 1);
    } else if (*line == '}') {
        return end_message(decoder, message);
    }
    return FOUND_NOTHING;
}

static void keep_prelude(struct buffer *prelude, const uint8_t *data, size_t size)
{
    size_t kept = LESSER(size, MAX_PRELUDE_BYTES);
    buffer_add(prelude, data + size - kept, kept);
    buffer_drop_front(prelude, prelude->size - LESSER(prelude->size, MAX_PRELUDE_BYTES));
}

static enum finding scan(struct decoder *decoder, enum source source, bool last,
                         struct chunk *output, json_t **message)
{
    struct lane *lane = &decoder->lanes[source];
    enum finding found = FOUND_NOTHING;
    while (found == FOUND_NOTHING && lane->used < lane->held.size) {
        const uint8_t *data = lane->held.data + lane->used;
        size_t size = lane->held.size - lane->used;
        size_t plain = count_plain(decoder, data, size, last);
        const uint8_t *end = plain ? NULL : memchr(data, '\n', LESSER(size, PIPE_BUF));
        if (!plain && !end && size < PIPE_BUF)
            break;
        if (end) {
            lane->used += (size_t)(end - data) + 1;
            found =
                obey(decoder, lane, data + MARK_BYTES, (size_t)(end - data) - MARK_BYTES, message);
            continue;
        }
        plain = plain ? plain : MARK_BYTES; /* a line too long to be the driver's */
        lane->used += plain;
        *output = (struct chunk){ .source = source, .data = data, .size = plain };
        if (lane->stage == STAGE_WITHIN)
            found = FOUND_OUTPUT;
        else if (lane->stage == STAGE_BEFORE && source == SOURCE_STDERR)
            keep_prelude(&decoder->prelude, data, plain);
    }
    return found;
}

enum finding decoder_next(struct decoder *decoder, bool last, struct chunk *output,
                          json_t **message)
{
    enum finding found = scan(decoder, SOURCE_STDOUT, last, output, message);
    return found != FOUND_NOTHING ? found : scan(decoder, SOURCE_STDERR, last, output, message);
}

json_t *message_result(const json_t *message)
{
    static const char *const texts[] = { "text", "html", "markdown", "svg",        "png",
                                         "jpeg", "pdf",  "latex",    "javascript", NULL };
    static const char *const objects[] = { "data", "chart", "extra", NULL };
    json_t *given = get_member(message, "result");
    if (!json_is_object(given))
        return NULL;
    json_t *result = json_pack("{s:b}", "main", get_flag(given, "main"));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(given, key, value)
        if ((text_index(texts, key) >= 0 && json_is_string(value)) ||
            (text_index(objects, key) >= 0 && json_is_object(value)) || text_equal(key, "json"))
            json_object_set(result, key, value);
    return result;
}

json_t *message_error(const json_t *message)
{
    static const char *const parts[] = { "name", "value", "traceback" };
    const json_t *given = get_member(message, "error");
    json_t *error = given ? json_object() : NULL;
    for (size_t i = 0; error && i < ARRAY_SIZE(parts); i++) {
        json_t *part = get_member(given, parts[i]);
        set_member(error, parts[i], json_is_string(part) ? json_incref(part) : json_string(""));
    }
    return error;
}
