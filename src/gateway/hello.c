/* The server name in a TLS ClientHello, which may be spread over records. A TLS library would give
 * the sandbox far more code to aim at. */
#include <string.h>

#include "gateway/inspector.h"

enum { CLIENT_HELLO = 1, SERVER_NAME = 0, MAX_HELLO_BYTES = 64 << 10 };

struct span {
    const uint8_t *next;
    size_t left;
    bool short_of_bytes;
};

static struct span take(struct span *from, size_t size)
{
    from->short_of_bytes |= size > from->left;
    if (from->short_of_bytes)
        return (struct span){ .short_of_bytes = true };
    struct span taken = { from->next, size };
    from->next += size;
    from->left -= size;
    return taken;
}

static size_t take_number(struct span *from, size_t width)
{
    struct span bytes = take(from, width);
    size_t number = 0;
    for (size_t i = 0; i < bytes.left; i++)
        number = number << 8 | bytes.next[i];
    return number;
}

static struct span take_vector(struct span *from, size_t width)
{
    size_t size = take_number(from, width);
    return take(from, size);
}

/* A server might read a second name where this reads the first, so there may be only one. */
static int read_name(struct span hello, char name[MAX_HOST_NAME + 1])
{
    take(&hello, 2 + 32);   /* version, random */
    take_vector(&hello, 1); /* session */
    take_vector(&hello, 2); /* ciphers */
    take_vector(&hello, 1); /* compression */
    struct span extensions = hello.left ? take_vector(&hello, 2) : (struct span){ 0 };
    while (extensions.left > 0 && !extensions.short_of_bytes) {
        size_t type = take_number(&extensions, 2);
        struct span extension = take_vector(&extensions, 2);
        if (type != SERVER_NAME)
            continue;
        struct span list = take_vector(&extension, 2);
        size_t kind = take_number(&list, 1);
        struct span host = take_vector(&list, 2);
        if (*name || kind != 0 || host.left == 0 || list.left > 0 || extension.left > 0 ||
            authority_host((const char *)host.next, host.left, name) < 0)
            return -EBADMSG;
    }
    return hello.short_of_bytes || hello.left > 0 || extensions.short_of_bytes ? -EBADMSG : 0;
}

int hello_read(const uint8_t *data, size_t size, char name[MAX_HOST_NAME + 1])
{
    *name = '\0';
    auto_buffer struct buffer joined = { 0 };
    for (struct span stream = { data, size }; stream.left > 0;) {
        if (take_number(&stream, 1) != TLS_HANDSHAKE)
            return -EBADMSG;
        take(&stream, 2);
        struct span record = take_vector(&stream, 2);
        if (stream.short_of_bytes)
            break;
        buffer_add(&joined, record.next, record.left);
        struct span message = { joined.data, joined.size };
        if (joined.failed || record.left == 0 || take_number(&message, 1) != CLIENT_HELLO)
            return -EBADMSG;
        struct span hello = take_vector(&message, 3);
        if (!message.short_of_bytes)
            return read_name(hello, name);
    }
    return size > MAX_HELLO_BYTES ? -EBADMSG : -EAGAIN;
}
