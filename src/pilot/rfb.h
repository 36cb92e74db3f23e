/* The server's side of RFB 3.8 (RFC 6143), with no security and only Tight's JPEG. No I/O. */
#pragma once

#include "base/buffer.h"

#define RFB_VERSION "RFB 003.008\n"

enum { RFB_MAX_TEXT_BYTES = 64 << 10, RFB_MAX_ENCODINGS = 256 };

enum rfb_stage { RFB_AT_VERSION, RFB_AT_SECURITY, RFB_AT_INIT, RFB_RUNNING };

struct rfb {
    enum rfb_stage stage;
    uint16_t width, height;
    bool tight;      /* the client can show what is sent */
    bool wants;      /* an update */
    bool wants_all;  /* even if nothing has changed */
    bool utf8_paste; /* the client has been offered the extended clipboard */
};

struct rfb_input {
    enum { RFB_NOTHING, RFB_KEY, RFB_POINTER, RFB_PASTE } kind;
    bool down;
    uint32_t keysym;
    uint8_t buttons;
    uint16_t x, y; /* within the screen */
    char *text;    /* UTF-8, which the caller frees */
};

/* Takes one message from data, and appends any answer to out. Returns the bytes that it used, 0 if
 * more must come first, or a negative errno if the connection must end. */
MUST_CHECK int rfb_receive(struct rfb *rfb, const uint8_t *data, size_t size,
                           struct rfb_input *input, struct buffer *out);

/* Whether data is a JPEG of exactly that size. */
bool rfb_picture_fits(const uint8_t *data, size_t size, int width, int height);
/* An update of the whole screen: that JPEG, or with size 0 plain white. */
void rfb_put_picture(struct rfb *rfb, const uint8_t *data, size_t size, struct buffer *out);
