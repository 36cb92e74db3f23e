/* RFB's messages. A viewer is hostile. */
#include "pilot/rfb.h"

#include <string.h>
#include <zlib.h>

#include "base/text.h"
#include "wire/codec.h"

enum { SET_PIXEL_FORMAT, SET_ENCODINGS = 2, UPDATE_REQUEST, KEY_EVENT, POINTER_EVENT, CUT_TEXT };
enum { SERVER_UPDATE, SERVER_CUT_TEXT = 3 };
enum { SECURITY_NONE = 1, ENCODING_TIGHT = 7, TIGHT_FILL = 0x80, TIGHT_JPEG = 0x90 };
enum { MAX_TIGHT_BYTES = (1 << 22) - 1 };

/* The plain clipboard has only Latin-1. */
#define ENCODING_EXTENDED_CLIPBOARD 0xc0a1e5ceU
enum {
    CLIP_TEXT = 1,
    CLIP_CAPS = 1 << 24,
    CLIP_REQUEST = 1 << 25,
    CLIP_NOTIFY = 1 << 27,
    CLIP_PROVIDE = 1 << 28,
};

static uint32_t read_number(struct reader *reader, size_t size)
{
    const uint8_t *bytes = read_bytes(reader, size);
    uint32_t value = 0;
    for (size_t i = 0; bytes && i < size; i++)
        value = value << 8 | bytes[i];
    return value;
}

static void put_number(struct buffer *out, uint32_t value, size_t size)
{
    while (size-- > 0)
        put_u8(out, (uint8_t)(value >> (8 * size)));
}

static void put_server_init(const struct rfb *rfb, struct buffer *out)
{
    static const uint8_t true_colour[16] = { 32, 24, 0, 1, 0, 255, 0, 255, 0, 255, 16, 8, 0 };
    static const char name[] = "Cloche";
    put_number(out, rfb->width, 2);
    put_number(out, rfb->height, 2);
    buffer_add(out, true_colour, sizeof(true_colour));
    put_number(out, sizeof(name) - 1, 4);
    buffer_add_text(out, name);
}

static int shake_hands(struct rfb *rfb, struct reader *reader, struct buffer *out)
{
    const uint8_t *said =
        read_bytes(reader, rfb->stage == RFB_AT_VERSION ? strlen(RFB_VERSION) : 1);
    if (!said)
        return 0;
    if (rfb->stage == RFB_AT_VERSION) {
        if (memcmp(said, RFB_VERSION, strlen(RFB_VERSION)) != 0)
            return -EPROTO;
        buffer_add(out, (uint8_t[]){ 1, SECURITY_NONE }, 2);
    } else if (rfb->stage == RFB_AT_SECURITY) {
        if (*said != SECURITY_NONE)
            return -EPROTO;
        put_number(out, 0, 4);
    } else {
        put_server_init(rfb, out);
    }
    rfb->stage++;
    return 0;
}

static void put_clipboard(struct buffer *out, uint32_t flags)
{
    put_number(out, (uint32_t)SERVER_CUT_TEXT << 24, 4);
    put_number(out, flags & CLIP_CAPS ? -8U : -4U, 4);
    put_number(out, flags | CLIP_TEXT, 4);
    if (flags & CLIP_CAPS)
        put_number(out, 0, 4); /* send no text unasked */
}

static int set_encodings(struct rfb *rfb, struct reader *reader, struct buffer *out)
{
    size_t count = read_number(reader, 3) & 0xffff;
    if (count > RFB_MAX_ENCODINGS)
        return -E2BIG;
    struct reader list = { read_bytes(reader, 4 * count), 4 * count };
    if (reader->failed)
        return 0;
    rfb->tight = false;
    while (list.left > 0) {
        uint32_t encoding = read_number(&list, 4);
        rfb->tight |= encoding == ENCODING_TIGHT;
        if (encoding == ENCODING_EXTENDED_CLIPBOARD && !rfb->utf8_paste) {
            rfb->utf8_paste = true;
            put_clipboard(out, CLIP_CAPS | CLIP_REQUEST | CLIP_NOTIFY | CLIP_PROVIDE);
        }
    }
    return 0;
}

static int paste(struct rfb_input *input, const void *text, size_t size)
{
    size = size ? strnlen(text, size) : 0;
    if (size == 0)
        return 0;
    if (!utf8_is_valid(text, size))
        return -EPROTO;
    input->kind = RFB_PASTE;
    input->text = strndup(text, size);
    return input->text ? 0 : -ENOMEM;
}

static int paste_latin1(struct rfb_input *input, struct reader *body)
{
    auto_buffer struct buffer text = { 0 };
    while (body->left > 0) {
        uint8_t byte = read_u8(body);
        if (byte >= 0x80)
            put_u8(&text, 0xc0 | byte >> 6);
        put_u8(&text, byte < 0x80 ? byte : byte & 0xbf);
    }
    return text.failed ? -ENOMEM : paste(input, text.data, text.size);
}

static int paste_extended(struct rfb_input *input, struct reader *body, struct buffer *out)
{
    uint32_t flags = read_number(body, 4);
    if (!(flags & CLIP_TEXT) || (flags & CLIP_CAPS))
        return 0;
    if (flags & CLIP_NOTIFY)
        put_clipboard(out, CLIP_REQUEST);
    if (!(flags & CLIP_PROVIDE))
        return 0;
    /* A length, the text and a NUL. The stream is flushed, and need not be finished. */
    uint8_t plain[4 + RFB_MAX_TEXT_BYTES + 1];
    z_stream stream = { .next_in = (Bytef *)body->next,
                        .avail_in = (uInt)body->left,
                        .next_out = plain,
                        .avail_out = sizeof(plain) };
    if (inflateInit(&stream) != Z_OK)
        return -ENOMEM;
    int status = inflate(&stream, Z_SYNC_FLUSH);
    inflateEnd(&stream);
    struct reader inflated = { plain, sizeof(plain) - stream.avail_out };
    size_t size = read_number(&inflated, 4);
    const uint8_t *text = read_bytes(&inflated, size);
    if (inflated.failed || (status != Z_OK && status != Z_STREAM_END))
        return -EPROTO;
    return paste(input, text, size);
}

static int cut_text(const struct rfb *rfb, struct reader *reader, struct rfb_input *input,
                    struct buffer *out)
{
    read_bytes(reader, 3);
    uint32_t size = read_number(reader, 4);
    bool extended = rfb->utf8_paste && size > INT32_MAX;
    if (extended)
        size = -size;
    if (size > RFB_MAX_TEXT_BYTES)
        return -E2BIG;
    struct reader body = { read_bytes(reader, size), size };
    if (reader->failed)
        return 0;
    return extended ? paste_extended(input, &body, out) : paste_latin1(input, &body);
}

static int take_message(struct rfb *rfb, struct reader *reader, struct rfb_input *input,
                        struct buffer *out)
{
    const uint8_t *body = NULL;
    switch (read_u8(reader)) {
    case SET_PIXEL_FORMAT: /* a JPEG has its own */
        read_bytes(reader, 19);
        return 0;
    case SET_ENCODINGS:
        return set_encodings(rfb, reader, out);
    case UPDATE_REQUEST:
        if (!(body = read_bytes(reader, 9)))
            return 0;
        rfb->wants = true;
        rfb->wants_all |= !body[0];
        return rfb->tight ? 0 : -EOPNOTSUPP;
    case KEY_EVENT:
        input->kind = RFB_KEY;
        input->down = read_number(reader, 3) >> 16;
        input->keysym = read_number(reader, 4);
        return 0;
    case POINTER_EVENT:
        input->kind = RFB_POINTER;
        input->buttons = read_u8(reader);
        input->x = (uint16_t)read_number(reader, 2);
        input->y = (uint16_t)read_number(reader, 2);
        input->x = LESSER(input->x, (uint16_t)(rfb->width - 1));
        input->y = LESSER(input->y, (uint16_t)(rfb->height - 1));
        return 0;
    case CUT_TEXT:
        return cut_text(rfb, reader, input, out);
    default:
        return -EPROTO;
    }
}

int rfb_receive(struct rfb *rfb, const uint8_t *data, size_t size, struct rfb_input *input,
                struct buffer *out)
{
    struct reader reader = { data, size };
    struct rfb_input taken = { 0 };
    int r = rfb->stage == RFB_RUNNING ? take_message(rfb, &reader, &taken, out)
                                      : shake_hands(rfb, &reader, out);
    if (r < 0 || reader.failed)
        return r;
    *input = taken;
    return (int)(size - reader.left);
}

bool rfb_picture_fits(const uint8_t *data, size_t size, int width, int height)
{
    enum { START_OF_IMAGE = 0xffd8, START_OF_FRAME = 0xffc0, LAST_START_OF_FRAME = 0xffc2 };
    struct reader reader = { data, size };
    if (size > MAX_TIGHT_BYTES || read_number(&reader, 2) != START_OF_IMAGE)
        return false;
    while (!reader.failed) {
        uint32_t marker = read_number(&reader, 2);
        size_t length = read_number(&reader, 2);
        if (marker >= START_OF_FRAME && marker <= LAST_START_OF_FRAME)
            return (int)(read_number(&reader, 3) & 0xffff) == height &&
                   (int)read_number(&reader, 2) == width;
        read_bytes(&reader, length - 2);
    }
    return false;
}

void rfb_put_picture(struct rfb *rfb, const uint8_t *data, size_t size, struct buffer *out)
{
    rfb->wants = rfb->wants_all = false;
    put_number(out, SERVER_UPDATE, 2);
    put_number(out, 1, 2); /* rectangle */
    put_number(out, 0, 4); /* its corner */
    put_number(out, rfb->width, 2);
    put_number(out, rfb->height, 2);
    put_number(out, ENCODING_TIGHT, 4);
    put_u8(out, size ? TIGHT_JPEG : TIGHT_FILL);
    if (size == 0) {
        put_number(out, 0xffffff, 3);
        return;
    }
    /* Seven bits, seven more and then eight, the lowest first. */
    put_u8(out, (uint8_t)((size & 0x7f) | (size >> 7 ? 0x80 : 0)));
    if (size >> 7)
        put_u8(out, (uint8_t)((size >> 7 & 0x7f) | (size >> 14 ? 0x80 : 0)));
    if (size >> 14)
        put_u8(out, (uint8_t)(size >> 14));
    buffer_add(out, data, size);
}
