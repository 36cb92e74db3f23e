/* Base64, here because loading OpenSSL for it would cost more than starting a sandbox. */
#include "base/base64.h"

static int digit_value(char digit)
{
    if (digit >= 'A' && digit <= 'Z')
        return digit - 'A';
    if (digit >= 'a' && digit <= 'z')
        return digit - 'a' + 26;
    if (digit >= '0' && digit <= '9')
        return digit - '0' + 52;
    return digit == '+' ? 62 : digit == '/' ? 63 : -1;
}

void base64_encode(const void *data, size_t size, struct buffer *out)
{
    static const uint8_t digits[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const uint8_t *bytes = data;
    for (size_t at = 0; at < size; at += 3) {
        size_t count = LESSER(size - at, 3);
        uint32_t group = 0;
        for (size_t i = 0; i < count; i++)
            group |= (uint32_t)bytes[at + i] << (16 - 8 * i);
        uint8_t quad[4];
        for (size_t i = 0; i < 4; i++)
            quad[i] = i <= count ? digits[group >> (18 - 6 * i) & 0x3f] : '=';
        buffer_add(out, quad, sizeof(quad));
    }
}

int base64_decode(const char *text, size_t length, struct buffer *out)
{
    if (length % 4 != 0)
        return -EINVAL;
    for (size_t at = 0; at < length; at += 4) {
        size_t digits = 4;
        while (at + 4 == length && digits > 2 && text[at + digits - 1] == '=')
            digits--;
        uint32_t group = 0;
        for (size_t i = 0; i < digits; i++) {
            int value = digit_value(text[at + i]);
            if (value < 0)
                return -EINVAL;
            group |= (uint32_t)value << (18 - 6 * i);
        }
        uint8_t bytes[] = { (uint8_t)(group >> 16), (uint8_t)(group >> 8), (uint8_t)group };
        buffer_add(out, bytes, digits - 1);
    }
    return out->failed ? -ENOMEM : 0;
}
