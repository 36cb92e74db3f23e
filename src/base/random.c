/* Random values from the kernel. */
#include "base/random.h"

#include <sys/random.h>

int random_bytes(void *out, size_t size)
{
    for (size_t filled = 0; filled < size;) {
        ssize_t got = getrandom((uint8_t *)out + filled, size - filled, 0);
        if (got < 0 && errno != EINTR)
            return -errno;
        filled += got < 0 ? 0 : (size_t)got;
    }
    return 0;
}

int random_hex(char *out, size_t size)
{
    int r = random_bytes(out, size - 1);
    if (r < 0)
        return r;
    for (size_t i = 0; i < size - 1; i++)
        out[i] = "0123456789abcdef"[out[i] & 0xf];
    out[size - 1] = '\0';
    return 0;
}

uint32_t random_below(uint32_t bound)
{
    uint32_t value = 0;
    return random_bytes(&value, sizeof(value)) < 0 ? 0 : value % bound;
}
